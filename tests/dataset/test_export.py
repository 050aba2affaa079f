"""Arrow streams and exports, each read back by its own library."""

import json
import signal
import tempfile
from pathlib import Path

import duckdb
import h5py
import ml_dtypes
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import latentry
from any_data import exact, saved, schemas
from latentry.schemas import ClassLabel, DictOf, ListOf, Nullable, Tensor, TupleOf
from latentry.schemas.features import DType
from latentry.tfrecord.leaves import numpy_dtype
from support import SCALE, background, by_id, encode, photo_folder, wait_for

FORMATS = ["parquet", "npy", "safetensors", "hdf5"]
DESCRIPTIONS = ["_lineage.json", "README.md"]


def widened(array):
    """The float32 with the bits of a bfloat16, made without the cast that exports use."""
    if array.dtype != ml_dtypes.bfloat16:
        return array
    return np.asarray(np.asarray(array).view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def from_arrow(array):
    """Python values, but for numbers, which are their type and bits."""
    if pa.types.is_struct(array.type):
        fields = zip(array.type.names, map(from_arrow, array.flatten()), strict=True)
        members = dict(fields)
        values = [{name: members[name][n] for name in members} for n in range(len(array))]
    elif pa.types.is_nested(array.type):
        values = [from_arrow(each.values) if each.is_valid else None for each in array]
    elif pa.types.is_primitive(array.type):
        present = iter(array.drop_null().to_numpy(zero_copy_only=False))
        values = [exact(next(present)) if each.is_valid else None for each in array]
    else:
        values = array.to_pylist()
    return [value if each.is_valid else None for value, each in zip(values, array, strict=True)]


def as_arrow_shows(feature, value):
    if value is None:
        return None
    match feature:
        case Nullable():
            return as_arrow_shows(feature.item, value)
        case ListOf():
            return [as_arrow_shows(feature.item, each) for each in value]
        case DictOf():
            return {name: as_arrow_shows(f, value[name]) for name, f in feature.fields.items()}
        case TupleOf():
            pairs = enumerate(zip(feature.items, value, strict=True))
            return {f"item_{n}": as_arrow_shows(*pair) for n, pair in pairs}
        case Tensor() if value.ndim:
            return [as_arrow_shows(feature, each) for each in value]
        case Tensor():
            return exact(widened(value))
    return exact(value)


def without_float16(value):
    if isinstance(value, dict):
        return {name: without_float16(each) for name, each in value.items()}
    if isinstance(value, tuple) and value[0] == "float16":
        return exact(np.frombuffer(value[2], np.float16).astype(np.float32)[0])
    return list(map(without_float16, value)) if isinstance(value, list) else value


def columns_of(table):
    return {name: from_arrow(table[name].combine_chunks()) for name in table.column_names}


@settings(max_examples=40 * SCALE)
@given(schemas, st.integers(0, 2**16), st.sampled_from(FORMATS))
@pytest.mark.extended
def test_any_schema_reaches_arrow_and_every_format(schema, seed, format_name):
    with tempfile.TemporaryDirectory() as store:
        rows, latents = saved(schema, seed, store)
        shown = [as_arrow_shows(schema.features, row) for row in rows]
        if not isinstance(schema.features, DictOf | TupleOf):
            shown = [{"value": row} for row in shown]
        expected = {name: [row[name] for row in shown] for name in shown[0]}
        assert columns_of(latents["train"].to_arrow().read_all()) == without_float16(expected)
        try:
            folder = latents.export(f"{store}/out", format_name)
        except latentry.DataError as error:
            assert (format_name, "NUL" in str(error)) == ("hdf5", True)  # noqa: PT017
            return
        files = json.loads((folder / "_lineage.json").read_text())["files"]["train"]
        assert {key.partition("/")[0] for key in files} == set(expected)
        for key, file in files.items():
            name, *path = key.split("/")
            column = expected[name]
            for member in path:
                column = [row[member] for row in column]
            if file.endswith(".parquet"):
                assert columns_of(pq.read_table(folder / file))[key] == column
            else:
                array = read_array(folder / file, key)
                feature = None if array.dtype == object else Tensor(dtype="int8")
                assert [as_arrow_shows(feature, row) for row in array] == column


def read_array(file, key):
    if file.suffix == ".npy":
        return np.load(file)
    if file.suffix == ".safetensors":
        return safetensors.numpy.load_file(file)[key]
    with h5py.File(file) as opened:
        return opened[key].asstr()[:] if opened[key].dtype == object else opened[key][:]


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_type_is_read_back_bit_for_bit(format_name, cli, monkeypatch):
    monkeypatch.setattr("latentry.tfrecord.shards.BLOCK_ROWS", 3)
    monkeypatch.setattr("latentry.dataset.export.writers._ROW_GROUP_BYTES", 1000)
    random, columns = np.random.default_rng(0), {}
    for name in DType.__args__:
        dtype = numpy_dtype(name)
        bits = random.integers(2 if name == "bool" else 256, size=(20, 2, 64 * dtype.itemsize))
        columns[name] = bits.astype("u1").view(dtype)
    ids = [f"é/{n}" for n in range(20)]
    latentry.save({"id": ids, **columns}, name="all", quiet=True)
    printed = cli("export", "all", "out", "--format", format_name)

    keeps_bfloat16 = format_name == "safetensors"
    assert ("bfloat16 to float32" in printed.err) != keeps_bfloat16
    files = json.loads(Path("out/_lineage.json").read_text())["files"]["train"]
    for name, values in columns.items():
        if format_name == "parquet":
            lists = pq.read_table("out/train.parquet")[name].combine_chunks()
            found = lists.flatten().flatten().to_numpy(zero_copy_only=False).reshape(values.shape)
        else:
            found = read_array(Path("out", files[name]), name)
        assert exact(found) == exact(values if keeps_bfloat16 else widened(values))
    if format_name == "hdf5":
        assert read_array(Path("out/train.h5"), "id").tolist() == ids
    else:
        assert pq.read_table(Path("out", files["id"]))["id"].to_pylist() == ids


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_dataframe_libraries_read_a_stream_and_an_export(monkeypatch, dtype):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets

    photo_folder()
    latents = encode(dtype=dtype)[0]
    train, folder = latents["train"], latents.export("out")
    expected = {row["id"]: row["latent"].tolist() for row in train}
    from_parquet = datasets.Dataset.from_parquet(str(folder / "train.parquet"), cache_dir="hf")
    assert from_parquet.features["label"].names == ["cat", "dog"]
    for frame in (
        train.to_arrow().read_pandas(),
        pl.from_arrow(train.to_arrow()),
        duckdb.from_arrow(train.to_arrow()).df(),
        duckdb.read_parquet("out/train.parquet").df(),
        datasets.Dataset(train.to_arrow().read_all()),
        from_parquet,
    ):
        assert dict(zip(frame["id"], map(list, frame["latent"]), strict=True)) == expected


def test_an_arrow_stream_holds_a_block_at_a_time(monkeypatch):
    monkeypatch.setattr("latentry.tfrecord.shards.BLOCK_ROWS", 8)
    train = latentry.save({"x": np.arange(20)}, name="rows")["train"]
    assert [batch.num_rows for batch in train.to_arrow()] == [8, 8, 4]


def test_an_export_carries_its_lineage_even_if_a_file_is_moved(cli):
    photo_folder()
    latents = encode(notes="First try.")[0]
    for name in FORMATS:
        assert cli("export", "photos", name, "--format", name, "--json").json["splits"] == {
            "train": 8,
            "val": 4,
        }
    with safetensors.safe_open("safetensors/val.safetensors", "np") as file:
        texts = [file.metadata()["latentry"]]
    with h5py.File("hdf5/val.h5") as file:
        texts.append(file.attrs["latentry"])
    for name in ("parquet/val.parquet", "npy/val.ids.parquet"):
        texts.append(pq.read_schema(name).metadata[b"latentry"])
    for text in texts + [Path(name, "_lineage.json").read_text() for name in FORMATS]:
        manifest = json.loads(text)
        [release] = manifest["releases"]
        assert (manifest["format_version"], release["version"]) == (1, "1.0.0")
        assert release["lineage"]["checkpoint"]["digest"] == latents.lineage.checkpoint.digest
        assert "First try." in release["release_notes"]["1.0.0"]
    ids = pq.read_table("npy/val.ids.parquet")["id"].to_pylist()
    assert exact(list(np.load("npy/val.latent.npy"))) == exact([by_id(latents)[n] for n in ids])


def test_a_column_name_stays_inside_the_folder():
    names = ["..", "a.b", "a%2Eb", "C:\\x"]
    latents = latentry.save({name: np.arange(3) + n for n, name in enumerate(names)}, name="odd")
    for format_name in ("npy", "safetensors", "hdf5"):
        folder = latents.export(f"out/{format_name}", format_name)
        files = json.loads((folder / "_lineage.json").read_text())["files"]["train"]
        assert [read_array(folder / files[name], name)[0] for name in names] == [0, 1, 2, 3]
        assert {file.name for file in folder.iterdir()} == {*files.values(), *DESCRIPTIONS}


def test_an_export_never_replaces_files_and_names_what_is_wrong(cli):
    schema = {"x": Tensor(dtype="int64"), "label": ClassLabel(names=["a"])}
    latentry.save([{"x": 1, "label": "a"}], name="rows", schema=schema)
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("kept")
    assert "already contains data" in cli("export", "rows", "mine", code=2).err
    assert [file.read_text() for file in Path("mine").iterdir()] == ["kept"]
    assert "hdf5" in cli("export", "rows", "a", "--format", "h5", code=2).err
    assert "no split 'val'" in cli("export", "rows", "a", "--split", "val", code=2).err
    assert "Unknown column 'y'" in cli("export", "rows", "a", "--column", "y", code=2).err
    assert "looks like hdf5" in cli("export", "rows", "a.h5", code=2).err
    inside = Path(latentry.load("rows").path, "out")
    assert "never changes" in cli("export", "rows", inside, code=2).err
    cli("export", "rows", "a", "--column", "label", "--format", "npy")
    assert {file.name for file in Path("a").iterdir()} == {"train.label.npy", *DESCRIPTIONS}


STALLING_EXPORT = """
import pathlib, time, latentry
from latentry.dataset.export.writers import Npy
Npy.write = lambda *_: (pathlib.Path("stalled").touch(), time.sleep(600))
latentry.load("rows").export("exports/out", "npy")
"""


def test_a_killed_export_is_absent_and_the_next_one_clears_it():
    latents = latentry.save({"x": np.arange(9)}, name="rows")
    with background("-c", STALLING_EXPORT) as process:
        wait_for(Path("stalled").exists)
        with pytest.raises(latentry.LatentryError, match="Another process"):
            latents.export("exports/out", "npy")
        process.send_signal(signal.SIGKILL)
        process.wait()
    assert not Path("exports/out").exists()
    assert np.load(latents.export("exports/out", "npy") / "train.x.npy").tolist() == [*range(9)]
    assert [each.name for each in Path("exports").iterdir()] == ["out"]
