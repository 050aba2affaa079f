"""What a set of millions does, at the size of a test: spill, join in parts, and look rows up."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import latentry
from latentry.dataset import index
from latentry.pipeline.raw_images import columns_digest
from latentry.support import arrow_ops, spill
from latentry.support.digests import digest_bytes
from support import ROOT, encode, flip_bit, photo_folder, put

texts = st.lists(st.none() | st.text("ab é", max_size=3), max_size=30)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrow_ops, "BLOCK_ROWS", 4)
    monkeypatch.setattr(spill, "SPILL_BYTES", 20)
    monkeypatch.setattr("latentry.store.documents.ROW_GROUP_ROWS", 3)
    monkeypatch.setattr(index, "_LARGE_ROWS", 0)


def in_chunks(values):
    whole = pa.array(["before", *values], pa.string())
    return pa.chunked_array([whole[1:4], whole[4:4], whole[4:]])


@pytest.mark.usefixtures("small_blocks")
@given(texts, texts)
def test_joins_in_parts_equal_arrows_own(values, among):
    positions = arrow_ops.positions_in(in_chunks(values), in_chunks(among))
    expected = pc.index_in(in_chunks(values), in_chunks(among))
    assert positions.tolist() == expected.fill_null(-1).to_pylist()
    table = pa.table({"key": in_chunks(among), "row": range(len(among))})
    assert arrow_ops.take_rows(table, positions) == table.take(expected)
    assert arrow_ops.first_of_each(table, "key")["key"].to_pylist() == list(dict.fromkeys(among))
    assert arrow_ops.without(table, "key", in_chunks(values))["key"].to_pylist() == [
        key for key in among if key not in values
    ]


@given(st.lists(st.none() | st.text("a', \\\"é\n\x7f", max_size=4), min_size=1, max_size=3))
def test_a_columns_digest_is_that_of_its_python_repr(values):
    expected = digest_bytes(repr(values).encode("ascii", "backslashreplace"))
    assert columns_digest(pa.table({"id": in_chunks(values)}), "id") == expected


def test_a_spilled_table_takes_no_memory_of_its_own(monkeypatch):
    monkeypatch.setattr(spill, "SPILL_BYTES", 1 << 20)
    before = pa.total_allocated_bytes()
    table = spill.concat_spilling(pa.table({"n": pa.repeat(n, 100_000)}) for n in range(50))
    assert pa.total_allocated_bytes() - before < 1 << 20 < table.nbytes
    assert table["n"][-1].as_py() == 49


@pytest.mark.parametrize("shards", ["sorted", "append"])
@pytest.mark.extended
def test_a_spilled_index_gives_the_same_release(request, shards):
    def history(store):
        shutil.rmtree("photos", ignore_errors=True)
        photo_folder(count=24)
        options = {"store": store, "shards": shards, "flip": True, "max_rejected": 0.1}
        encode(**options)
        put("photos/train/cat/copy.png", 5)
        put("photos/train/cat/0.png", 50)
        Path("photos/val/cat/bad.png").write_text("junk")
        latents = encode(**options)[0]
        metadata = latents._metadata
        return metadata.fingerprint, metadata.shards, metadata.release_notes, latents.report.lists

    expected = history("plain")
    request.getfixturevalue("small_blocks")
    assert history("spilled") == expected


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("shards", ["sorted", "append"])
@pytest.mark.extended
def test_a_row_is_found_by_id_without_loading_the_index(monkeypatch, shards):
    photo_folder(count=24)
    encode(shards=shards)
    put("photos/train/cat/new.png", 50)
    rows = list(encode(shards=shards)[0]["train"])
    with monkeypatch.context() as patch:
        patch.setattr(index, "read_index_files", None)
        train = latentry.load("photos")["train"]
        for row in rows:
            np.testing.assert_equal(train.get(row["id"]), row)
        assert train[2:].get(rows[2]["id"])["id"] == rows[2]["id"]
        for view, id_ in ((train, "val/cat/2.png"), (train, "none"), (train[2:], rows[0]["id"])):
            with pytest.raises(KeyError, match="has no row"):
                view.get(id_)
    for row in rows * 3:  # and with it, once that is quicker
        np.testing.assert_equal(train.get(row["id"]), row)
    assert not train._view.parts[0].source.is_sparse


@pytest.mark.usefixtures("small_blocks")
def test_a_lookup_reads_an_old_index_and_refuses_a_damaged_one():
    old = latentry.load(ROOT / "tests/format_1/store/releases/photos/1.0.0")
    assert old["val"].get("val/dog/5.png")["age"] == 5
    photo_folder()
    latents = encode()[0]
    first = latents["train"][0]["id"]
    flip_bit(latents.path / "index.parquet", 90)
    with pytest.raises(latentry.DamagedError, match=r"index\.parquet"):
        latentry.load("photos")["train"].get(first)


@pytest.mark.parametrize("length", [10, pytest.param(1 << 20, marks=pytest.mark.slow)])
def test_captions_that_need_64_bit_offsets(monkeypatch, length):
    count = 2200 if length > 10 else 20  # the slow case has over 2 GiB
    if length == 10:
        monkeypatch.setattr("latentry.sources.metadata.columns.LARGE_BYTES", 10)
    for number in range(count):
        put(f"photos/{number}.png", number, 4)
        Path(f"photos/{number}.txt").write_text(str(number).ljust(length, "x"))
    encode(size=4)
    put("photos/new.png", count, 4)
    train = encode(size=4)[0]["train"]
    assert len(train) == count + 1
    assert train.get("7.png")["caption"] == "7".ljust(length, "x")
