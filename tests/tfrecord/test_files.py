"""`convert` and `inspect`, and what damaged files do to every reader."""

import gzip
import io
import os
import shutil
import struct
import tracemalloc
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import latentry
from latentry.store.fs import Disk, locate
from latentry.tfrecord import foreign, framing
from latentry.tfrecord.codec import Codec
from latentry.tfrecord.inspection import inspect_records
from latentry.tfrecord.shred import unshred
from latentry.tfrecord.spans import MalformedError, Spans
from support import SCALE, flip_bit

ROWS = [
    {"code": "007", "n": 1, "x": 0.1234567890123},
    {"code": "Café", "n": 2000, "x": 1700000000.25},
]
CSV = "code,n,x\n007,1,0.1234567890123\nCafé,2000,1700000000.25\n"


def converted(cli, file, *options):
    cli("convert", file, "--name", "table", *options)
    return list(latentry.load("table")["train"])


def test_convert_each_format(cli):
    pq.write_table(pa.Table.from_pylist(ROWS), "a.parquet")
    Path("a.jsonl").write_text("\n".join(map(str, ROWS)).replace("'", '"'))
    np.savez_compressed("a.npz", **{key: [row[key] for row in ROWS] for key in ROWS[0]})
    for file in ("a.parquet", "a.jsonl", "a.npz"):
        assert converted(cli, file) == ROWS
    np.savez("pickled.npz", x=np.array([{}]))
    assert "pickled objects" in cli("convert", "pickled.npz", "--name", "a", code=1).err


@pytest.mark.parametrize(
    "data",
    [
        CSV.encode(),
        CSV.encode("utf-8-sig"),
        CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CSV.replace(",", ";").replace(".", ",").replace("2000", "2.000").encode(),
        ("Export of March,,\n,,\n" + CSV.replace("\n", "\n,,\n\n")).encode(),
        ("sep=,\n" + CSV.replace(",", ", ").replace("\n", ",\n")).encode(),
    ],
)
def test_convert_csv_as_people_save_it(cli, data):
    Path("a.csv").write_bytes(data)
    assert converted(cli, "a.csv") == ROWS


def test_an_ambiguous_number_is_asked_about(cli):
    Path("a.csv").write_text("id;price\na;1.234\n")
    assert "decimals or thousands" in cli("convert", "a.csv", "--name", "a", code=2).err
    assert converted(cli, "a.csv", "--decimal", ",") == [{"id": "a", "price": 1234}]


@pytest.fixture
def shards(monkeypatch):
    """Three shards of four equal records."""
    monkeypatch.setattr("latentry.tfrecord.shards.SHARD_BYTES", 4 * 29)
    saved = latentry.save(
        {"x": np.arange(12, dtype="float32").repeat(4).reshape(12, 4)}, name="data"
    )
    files = sorted(saved.path.glob("*.tfrecord*"))
    assert [file.stat().st_size for file in files] == [4 * (29 + 16)] * 3
    return files


def cut(file, size):
    file.write_bytes(file.read_bytes()[:-size])


@pytest.mark.parametrize(
    ("damage", "where"),
    [
        (lambda file: flip_bit(file, file.stat().st_size // 2 + 30), "record 2"),
        (lambda file: flip_bit(file, 9), "record 0"),
        (lambda file: cut(file, 3), "record 3"),
        (lambda file: cut(file, file.stat().st_size // 4), "record 3"),
        (Path.unlink, ""),
    ],
)
def test_damage_names_the_shard_and_the_record(cli, shards, damage, where):
    damage(shards[1])
    with pytest.raises(latentry.DamagedError, match=f"{shards[1].name}.*{where}"):
        latentry.load("data")["train"].to_numpy()
    with pytest.raises(latentry.DamagedError, match=f"{shards[1].name}.*{where}"):
        latentry.load("data")["train"].to_tf(4)
    error = cli("inspect", shards[1].parent, code=1).err
    assert shards[1].name in error
    assert where in error


def test_to_tf_hashes_only_the_shards_that_were_touched_since_the_release(shards, monkeypatch):
    hashed, digest = [], Disk.digest
    monkeypatch.setattr(Disk, "digest", lambda file: hashed.append(file.name) or digest(file))
    latentry.load("data")["train"].to_tf(4)
    assert hashed == []

    times = shards[1].stat()
    shards[1].write_bytes(shards[0].read_bytes())  # TensorFlow would find nothing wrong with it
    os.utime(shards[1], ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(latentry.DamagedError, match=shards[1].name):
        latentry.load("data")["train"].to_tf(4)
    assert hashed == [shards[1].name]


def test_to_tf_hashes_a_copy_outside_the_store(shards):
    copy = Path(shutil.copytree(shards[0].parent, "copy"))
    shutil.copyfile(shards[0], copy / shards[1].name)
    with pytest.raises(latentry.DamagedError, match=shards[1].name):
        latentry.load(copy)["train"].to_tf(4)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_inspect_finds_compression_by_content(cli, shards, compress):
    Path("no_suffix").write_bytes(compress(shards[0].read_bytes()))
    found = cli("inspect", "no_suffix", "--json").json
    assert (found["records"], found["features"]["x"]["type"], found["features"]["x"]["shape"]) == (
        4,
        "float",
        [4],
    )


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_cut_compressed_file_is_damaged(cli, shards, compress):
    Path("cut").write_bytes(compress(shards[0].read_bytes())[:-9])
    assert "cut is damaged at record" in cli("inspect", "cut", code=1).err


def test_a_record_whose_length_looks_like_gzip(cli):
    Path("plain").write_bytes(bytes(framing.frame([bytes(0x088B1F)]).data))
    assert cli("inspect", "plain", "--json").json["compression"] is None


@pytest.mark.parametrize(
    ("name", "records", "features", "lists"),
    [
        ("tfx_penguin.gz", 100, 5, 0),
        ("tfx_sequence.gz", 4500, 2, 1),
        ("torchdata_example.tfrecord", 4, 3, 0),
        ("torchdata_sequence_example.tfrecord", 4, 3, 3),
        ("pose_env_test_data.tfrecord", 100, 4, 0),
    ],
)
def test_inspect_public_files(cli, real_data, name, records, features, lists):
    found = cli("inspect", real_data / "formats/tfrecord" / name, "--json").json
    assert (found["records"], len(found["features"]), len(found["feature_lists"])) == (
        records,
        features,
        lists,
    )


@pytest.mark.parametrize("claimed", [2**29, 2**62])
def test_a_false_length_allocates_nothing(claimed):
    stream = io.BufferedReader(io.BytesIO(framing.header(claimed) + b"short"))
    tracemalloc.start()
    with pytest.raises(latentry.DamagedError, match="record 0"):
        list(foreign.read_records(stream, "file"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


def mutations(data, count):
    random = np.random.default_rng(len(data))
    for _ in range(count * SCALE):
        mutated = bytearray(data)
        for _ in range(random.integers(1, 4)):
            at = random.integers(len(mutated) + 1)
            choices = [b"", b"\xff" * 9, random.bytes(1), random.bytes(1), struct.pack("<Q", 2**40)]
            mutated[at : at + random.choice([0, 1, 1, 1, 9])] = choices[random.integers(5)]
        yield bytes(mutated)


@pytest.mark.parametrize("compression", ["none", "zlib"])
@pytest.mark.extended
def test_fuzzed_records_raise_only_our_errors(compression):
    rows = [
        {
            "t": ["a", "é"],
            "r": [[0.5], []],
            "m": np.ones((n, n), "int8"),
            "s": [{"a": n, "b": None}],
        }
        for n in (2, 3)
    ]
    codec = Codec(latentry.save(rows, name="a", compression=compression).schema)
    refused = 0
    for data in mutations(bytes(codec.encode(rows)[0]), 1500):
        spans = Spans(np.array([0]), np.array([len(data)]))
        try:
            unshred(codec.schema, codec.decode(np.frombuffer(data, "u1"), spans, codec.leaves))
        except MalformedError:
            refused += 1
        Path("sound_frame").write_bytes(bytes(framing.frame([data]).data))
        assert inspect_records(locate("sound_frame"))["records"] == 1
    assert refused > 500


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.npz", "a.parquet", "a.gz"])
def test_fuzzed_files_raise_only_our_errors(name):
    Path("a.csv").write_text(CSV)
    Path("a.jsonl").write_text('{"a": [1, 2.5], "b": {"c": "x"}}\n{"a": [], "b": null}\n')
    Path("a.gz").write_bytes(gzip.compress(framing.frame([b"abc", b""]).data, mtime=0))
    np.savez("a.npz", x=np.arange(3))
    pq.write_table(pa.Table.from_pylist(ROWS), "a.parquet")
    outcomes = []
    for number, data in enumerate(mutations(Path(name).read_bytes(), 60)):
        Path(name).write_bytes(data)
        with suppress(latentry.LatentryError):
            outcomes.append(
                inspect_records(locate(name))
                if name == "a.gz"
                else latentry.save(name, name=f"a{number}")
            )
    assert len(outcomes) < 60 * SCALE


@pytest.mark.parametrize(
    "text",
    [
        "name,price\n1,tea,2\n2,jam,3\n3,ham,4\n",  # as R writes it
        "name\ntea,2\njam,3\nham,4\n",
        ",Prices\nname,price\ntea,2\njam,3\n",
    ],
)
def test_a_row_of_data_is_never_taken_for_the_header(cli, text):
    Path("a.csv").write_text(text)
    assert "line 1, may be a title" in cli("convert", "a.csv", "--name", "a", code=2).err


def test_a_quoted_comma_may_be_a_list_or_a_number(cli):
    Path("a.csv").write_text('x,y\n"3,10",12e3\n')
    assert "numbers or text" in cli("convert", "a.csv", "--name", "a", code=2).err
    assert converted(cli, "a.csv", "--decimal", ".") == [{"x": "3,10", "y": 12000}]
    assert converted(cli, "a.csv", "--decimal", ",") == [{"x": 3.1, "y": 12000}]
    Path("a.csv").write_text("x,y\na,12e3\n")
    assert converted(cli, "a.csv") == [{"x": "a", "y": 12000}]


def test_inspect_prints_a_table_of_the_features(cli):
    latents = latentry.save({"x": np.arange(6).reshape(3, 2)}, name="rows")
    lines = cli("inspect", latents.path).out.splitlines()
    assert lines[0].startswith("3 records in 1 file")
    assert ["x", "int64", "[2]", "3"] in [line.split()[:4] for line in lines]
