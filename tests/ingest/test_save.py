"""`save`: what it takes, what it infers, and what it refuses."""

import pickle
import runpy
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from enum import Enum, IntEnum
from multiprocessing import get_context
from operator import itemgetter
from pathlib import Path
from typing import Literal

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel

import latentry
from latentry import DataError, SpecError, schemas
from latentry.schemas import ClassLabel, ListOf, Nullable, Schema, Tensor, Text
from support import ROOT, python

INT, FLOAT = Tensor(dtype="int64"), Tensor(dtype="float64")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def save(data=None, **options):
    return latentry.save(data, name="data", **options)


def test_bfloat16_batches(tfds):
    ran = example("save_bfloat16_batches")
    saved, given = ran["saved"], np.concatenate(list(ran["dataset"].as_numpy_iterator()))
    found = saved["train"].to_numpy()
    assert (found.shape, found.dtype, found.tobytes()) == (
        (10, 256, 128),
        given.dtype,
        given.tobytes(),
    )
    info = tfds.builder_from_directory(saved.path).info
    assert (info.description, info.release_notes) == (
        saved.description,
        {"1.0.0": "First release."},
    )
    with pytest.raises(SpecError, match=r"batched=True.*batched=False"):
        save(ran["dataset"])
    assert [len(row) for row in save(ran["dataset"], batched=False)["train"]] == [4, 4, 2]
    with pytest.raises(SpecError, match="such as image_latent"):
        latentry.save((1 / 0 for _ in "never run"), name="image latent")


def test_invoices_keep_their_label_names(tfds):
    ran = example("save_invoices")
    for saved in (ran["saved"], save(ran["table"])):
        assert saved.schema.columns["ner_tags"].item.names == ("O", "B-TOTAL", "I-TOTAL")
        for row, given in zip(saved["train"], ran["table"].to_pylist(), strict=True):
            assert {**row, "bboxes": [box.tolist() for box in row["bboxes"]]} == given
    assert tfds.builder_from_directory(saved.path).info.features["ner_tags"].names[1] == "B-TOTAL"


def test_tuples_are_ready_for_fit():
    ran = example("save_tuples")
    specs = ran["saved"]["train"].to_tf().element_spec
    assert [(each.shape, each.dtype.name) for each in specs] == [([100], "int32"), ([], "float32")]
    tokens, scores = ran["saved"]["train"].to_numpy()
    assert (tokens == ran["tokens"]).all()
    assert (scores == ran["scores"]).all()
    assert np.isfinite(ran["history"].history["loss"]).all()


def test_hdf5_rows_and_columns():
    ran = example("save_hdf5_rows")
    assert (ran["saved"]["train"].to_numpy()["image"] == [r["image"] for r in ran["rows"]()]).all()
    with pytest.raises(SpecError, match=r"Unknown column 'img'.*image"):
        ran["saved"]["train"].select("img")
    with pytest.raises(SpecError, match=r"Unknown column 'img'.*image"):
        save(ran["rows"](), columns=["img"])


def test_float64_arrays():
    ran = example("save_arrays")
    first = next(ran["saved"]["train"].batches(64))
    assert first["sensors"].tobytes() == ran["arrays"]["sensors"][:64].tobytes()


def test_io_manager_with_partitions():
    example("dagster_io_manager")
    rows = list(latentry.load("daily_means")["train"])
    assert rows == [
        {"day": day, "mean": np.mean([1.5, 2.25, 0.1])} for day in ("2026-01-01", "2026-01-02")
    ]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_every_16_bit_pattern(dtype, tfds):
    patterns = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(4, -1)
    saved = save(patterns)
    stock = tfds.builder_from_directory(saved.path).as_dataset(split="train").batch(4)
    for found in (saved["train"].to_numpy(), next(iter(stock))["value"].numpy()):
        assert (found.dtype, found.tobytes()) == (dtype, patterns.tobytes())


def test_metadata_is_readable_by_plain_parse_example():
    import tensorflow as tf

    saved = save([{"n": 7, "score": np.float32(0.5), "city": "Köln", "time": 1700000000.25}])
    kinds = {"n": tf.int64, "score": tf.float32, "city": tf.string}
    [record] = tf.data.TFRecordDataset(list(map(str, saved.path.glob("*.tfrecord-*"))))
    parsed = tf.io.parse_example(
        record, {k: tf.io.FixedLenFeature((), t) for k, t in kinds.items()}
    )
    assert {k: v.numpy() for k, v in parsed.items()} == {
        "n": 7,
        "score": 0.5,
        "city": "Köln".encode(),
    }


def test_inference_looks_beyond_the_first_row():
    rows = [
        {"tags": [], "x": 1, "parts": [], "note": None},
        {"tags": ["a"], "x": 0.1234567890123, "parts": [{"n": 1}], "note": "b"},
    ]
    saved = save(rows)
    expected = {"tags": ListOf(item=Text()), "x": FLOAT, "parts": ListOf(item={"n": INT})}
    assert saved.schema == Schema(features={**expected, "note": Nullable(item=Text())})
    assert list(saved["train"]) == rows


@pytest.mark.parametrize("late", [{"x": 0.5}, {"x": None}, {"x": 1, "y": "new"}, {}])
def test_a_late_conflict_shows_a_schema_that_works(late):
    rows = [{"x": n} for n in range(1200)] + [late]
    with pytest.raises(DataError, match="Row 1200") as refusal:
        save(iter(rows))
    assert not list(Path(".latentry").glob("[rw]*/*"))
    offered = eval(str(refusal.value).rpartition("schema=")[2], vars(schemas))
    assert save(rows, schema=offered)["train"][1200]["x"] == late.get("x")


@pytest.mark.parametrize(
    ("feature", "value"),
    [
        (Tensor(dtype="int8"), 200),
        (Tensor(dtype="uint64"), -1),
        (INT, 1.5),
        (INT, True),
        (INT, "1"),
        (FLOAT, 2**60 + 1),
        (Tensor(dtype="float16"), 70000.0),
        (Tensor(dtype="float32", shape=(1,)), np.array([0.1])),
        (Tensor(dtype="float64", shape=(2,)), [2**60 + 1, 0.5]),
        (Tensor(dtype="int64", shape=(2,)), [1, 2, 3]),
        (ListOf(item=Text()), "abc"),
        (ClassLabel(names=("a",)), "b"),
        (ClassLabel(names=("a",)), 1),
    ],
)
def test_nothing_is_rounded_or_bent(feature, value):
    rows = [{"in": [{"x": None}] * 2}, {"in": [{"x": value}]}]
    with pytest.raises(DataError, match=r"Row 1, field in/x: expected .*, found"):
        save(rows, schema={"in": ListOf(item={"x": Nullable(item=feature)})})


def test_declared_lengths_and_pydantic_classes():
    lists = {"words": ListOf(item=Text()), "boxes": Tensor(dtype="int32", shape=(None, 4))}
    rows = [{"words": [], "boxes": []}, {"words": ["a", "b"], "boxes": [[0, 0, 1, 1]]}]
    with pytest.raises(DataError, match=r"Row 1.*equal lengths, found 2 of words, 1 of boxes"):
        save(rows, schema=Schema(features=lists, equal_lengths=[("words", "boxes")]))

    class Pet(BaseModel):
        kind: Literal["cat", "dog"]
        weight: float | None

    assert save([Pet(kind="dog", weight=None)], schema=Pet)["train"][0] == {
        "kind": 1,
        "weight": None,
    }


def nest(depth):
    return [nest(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (list, "no rows"),
        (lambda: {"a": np.zeros((0, 2))}, "no rows"),
        (dict, "no columns"),
        (lambda: [{}], "no columns"),
        (lambda: {"a": [1, 2], "b": [1]}, "a has 2, b has 1"),
        (lambda: [{"a": 1j}], "a is complex"),
        (lambda: [nest(17)], "more than 16 deep"),
        (lambda: [nest(500)], "more than 16 deep"),
        (lambda: [np.broadcast_to(0.0, 2**28)], "1 GiB"),
        (lambda: np.broadcast_to(0.0, (2, 2**28)), "1 GiB"),
        (lambda: [{"a/b": 1, "a": {"b": 2}}], "both be stored"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(latentry.LatentryError, match=message):
        save(data())


def test_tables_keep_types_and_gaps():
    frame = pd.DataFrame(
        {
            "x": np.array([np.nan, 1], "float32"),
            "n": pd.array([None, 3], "Int16"),
            "kind": pd.Categorical(["b", "a"]),
            "vector": [np.ones(2, "float16")] * 2,
        },
        index=pd.Index(["p", "q"], name="id"),
    )
    row = save(frame)["train"].get("p")
    assert (np.isnan(row["x"]), row["n"], row["kind"], row["vector"].dtype) == (
        True,
        None,
        1,
        "float16",
    )
    table = pa.table(
        {"s": [None, {"a": [1, None]}], "v": pa.array([[1, 2]] * 2, pa.list_(pa.uint8(), 2))}
    )
    saved = save(table)
    assert saved.schema.columns["v"] == Tensor(dtype="uint8", shape=(2,))
    assert [each["s"] for each in saved["train"]] == table["s"].to_pylist()


def test_an_arrow_tensor_keeps_the_order_of_its_axes():
    def saved(array):
        table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(array)})
        return save(table)["train"].to_numpy()["x"]

    array = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)
    assert np.array_equal(saved(array), array)
    assert np.array_equal(saved(array.swapaxes(1, 3)), array.swapaxes(1, 3))
    with pytest.raises(DataError, match="ascontiguousarray"):
        saved(array.transpose(0, 2, 3, 1))


@pytest.mark.extended
def test_a_reused_buffer_and_bounded_memory():
    def rows(buffer=np.zeros(2**16)):  # noqa: B008
        for number in range(800):
            buffer[:] = number
            yield buffer

    tracemalloc.start()
    saved = save(rows())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [row[0] for row in saved["train"]] == list(range(800))
    assert peak < 800 * 2**19 / 3


def test_readers_across_shards(monkeypatch):
    monkeypatch.setattr("latentry.tfrecord.shards.SHARD_BYTES", 500)
    saved = save(
        splits={
            "train": {"id": np.arange(100), "x": np.arange(100.0)},
            "test": [{"id": 0, "x": 0.0}],
        }
    )
    train = saved["train"]

    def ids(batches):
        return [int(each) for batch in batches for each in batch["id"]]

    assert len(list(saved.path.glob("*train.tfrecord*"))) > 3
    assert train[-1] == train.get(99) == {"id": 99, "x": 99}
    assert train.select("x")[5] == {"x": 5}
    for read in (train.batches, train.to_tf):
        shuffled = ids(read(7, shuffle=True, seed=1))
        assert shuffled == ids(read(7, shuffle=True, seed=1)) != ids(read(7, shuffle=True, seed=2))
        assert sorted(shuffled) == ids(read(7)) == list(range(100))
        assert len(ids(read(7, drop_remainder=True))) == 98
    shares = [train.shard(rank, 3) for rank in range(3)]
    assert [n for share in shares for n in ids(share.to_tf(8))] == list(range(100))
    assert pickle.loads(pickle.dumps(shares[1]))[0]["id"] == 33
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(itemgetter(17), train).result()["x"] == 17


GOLDEN = bytes.fromhex(
    "a0000000000000002a5572250a9d010a110a0164120c0a0a0a08000000000000e03f0a0d0a0166120812060a"
    "040000803f0a0d0a016812080a060a04003c003c0a130a016e120e1a0c0a0afeffffffffffffffff010a070a"
    "016f12020a000a1d0a14722f7261676765645f666c61745f76616c75657312051a030a01010a200a16722f72"
    "61676765645f726f775f6c656e677468735f3012061a040a0201000a0b0a017412060a040a02c3a9f2718258"
)


def test_golden_bytes_in_any_process():
    lists = "'r': [[1], []], 'o': None, 'h': np.ones(2, 'float16')"
    row = f"{{'t': 'é', 'n': -2, 'f': np.float32(1), 'd': 0.5, {lists}}}"
    python("-c", f"import latentry, numpy as np; latentry.save([{row}], name='a')")
    assert Path(".latentry/releases/a/1.0.0/a-train.tfrecord-00000-of-00001").read_bytes() == GOLDEN


def pets(*names):
    return pd.DataFrame({"pet": pd.Categorical(names)})


def test_splits_and_chunks_that_number_their_classes_differently():
    def names(saved, split):
        return [saved.schema.columns["pet"].names[row["pet"]] for row in saved[split]]

    splits = {"train": pets("cat", "dog"), "test": pets("dog", "emu")}
    assert names(latentry.save(splits=splits, name="a"), "test") == ["dog", "emu"]
    chunks = latentry.save([pets("cat", "dog"), pets("dog")], name="b")
    assert names(chunks, "train") == ["cat", "dog", "dog"]
    schema = {"pet": ClassLabel(names=["dog", "cat"])}
    assert names(latentry.save(pets("cat"), name="c", schema=schema), "train") == ["cat"]
    with pytest.raises(DataError, match=r"Row 2, field pet.*emu"):
        latentry.save([pets("cat", "dog"), pets("emu")], name="d")


def test_enums_are_stored_by_their_values():
    class Row(BaseModel):
        colour: Enum("Colour", {"RED": "red", "BLUE": "blue"})
        size: IntEnum("Size", {"SMALL": 10})
        level: Literal[1, 2]

    rows = [Row(colour="blue", size=10, level=2)]
    assert latentry.save(rows, name="a")["train"][0] == {"colour": "blue", "size": 10, "level": 2}
    declared = latentry.save(rows, name="b", schema=Row)
    assert declared["train"][0] == {"colour": 1, "size": 10, "level": 2}
    assert declared.schema.columns["colour"].names == ("red", "blue")


@pytest.mark.parametrize(
    ("data", "first"),
    [
        (pd.DataFrame({"x": [5]}, index=["a"]), {"index": "a", "x": 5}),
        (pd.DataFrame({"id": ["a"]}).set_index("id", drop=False), {"id": "a"}),
        (pd.DataFrame({"x": [4, 5]})[1:], {"x": 5}),
        (pd.Series([5], name="x"), {"x": 5}),
        (pa.chunked_array([[5]]), {"value": 5}),
        ({"x": pd.Series([5, 6], index=[1, 0]), "y": pa.array(["a", "b"])}, {"x": 5, "y": "a"}),
    ],
)
def test_indexes_and_single_columns(data, first):
    assert latentry.save(data, name="a")["train"][0] == first


def test_a_complex_column_is_refused():
    with pytest.raises(DataError, match="x has the type complex128"):
        latentry.save(pd.DataFrame({"x": [1j]}), name="a")
