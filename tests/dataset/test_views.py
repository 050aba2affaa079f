"""`take`, `filter` and `join`, and damage through every reader."""

import pickle
from pathlib import Path

import duckdb
import numpy as np
import pytest

import latentry
from support import encode, flip_bit, numbered, numbers, photo_folder, put


def table(name, **columns):
    return latentry.save(columns, name=name, quiet=True)["train"]


def is_below_30(row):
    return row["x"] < 30


def test_views_combine_as_numpy_indexing_does():
    view, expected = numbered(40), np.arange(40)
    for step, index in [
        (lambda v: v[3:], slice(3, None)),
        (lambda v: v.take([30, -1, 2, 2, 0, 17, 8]), [30, -1, 2, 2, 0, 17, 8]),
        (lambda v: v.filter(np.arange(7) != 4), np.arange(7) != 4),
        (lambda v: v[1:], slice(1, None)),
        (lambda v: v.filter(is_below_30), slice(1, None)),
        (lambda v: v.take([]), slice(0)),
    ]:
        view, expected = pickle.loads(pickle.dumps(step(view))), expected[index]
        assert view.to_numpy()["x"].tolist() == expected.tolist()
        assert [row["x"] for row in view] == expected.tolist()
        assert view.to_arrow().read_all()["x"].to_pylist() == expected.tolist()
        assert numbers(view.to_tf(3)) == numbers(view.batches(3))


def test_a_mask_and_positions_are_not_taken_for_each_other():
    train = numbered(3)
    with pytest.raises(latentry.SpecError, match="for a mask use filter"):
        train.take([True, False, True])
    with pytest.raises(latentry.SpecError, match="For the first rows use a slice"):
        train.take(2)
    with pytest.raises(latentry.SpecError, match="For row positions use take"):
        train.filter([1, 0, 1])
    with pytest.raises(latentry.SpecError, match="needs 3 booleans"):
        train.filter([True, False])
    with pytest.raises(IndexError, match="no row 3"):
        train.take([0, 3])


def test_a_join_matches_by_id_and_reports_the_rest(caplog):
    left = table("left", id=["a", "b", "c", "d"], x=np.arange(4.0))
    right = table("right", id=["e", "d", "a", "c"], x=np.arange(4.0) * 10, note=list("EDAC"))
    joined = left.join(right)
    assert list(joined) == [
        {"id": "a", "x": 0, "x_right": 20, "note": "A"},
        {"id": "c", "x": 2, "x_right": 30, "note": "C"},
        {"id": "d", "x": 3, "x_right": 10, "note": "D"},
    ]
    assert joined.unmatched == (["b"], ["e"])
    assert ["1 id of left@1.0.0" in each for each in caplog.messages] == [True, False]
    assert joined.get("d")["note"] == joined.take([2]).select("note")[0]["note"] == "D"
    [batch] = joined.to_tf(8)
    assert batch["x_right"].numpy().tolist() == [20, 30, 10]
    assert "x_2" in left.join(right, suffix="_2").schema.columns
    scaled = left.join(right.normalized()).to_numpy()
    assert scaled["x"].tolist() == [0, 2, 3]
    np.testing.assert_allclose(scaled["x_right"], (np.array([20, 30, 10]) - 15) / 125**0.5)


def test_an_ambiguous_or_empty_join_is_refused():
    left = table("left", id=["a", "b"], x=[1, 2])
    with pytest.raises(latentry.DataError, match="repeats the ids"):
        left.join(left.take([0, 0]))
    with pytest.raises(latentry.DataError, match=r"no id in common.*'a'.*'a\.jpg'"):
        left.join(table("other", id=["a.jpg"]))
    with pytest.raises(latentry.SpecError, match="no id column"):
        left.join(numbered())
    with pytest.raises(latentry.SpecError, match="two columns 'x'"):
        left.join(left, suffix="")


def test_a_join_warns_of_an_id_whose_image_differs(caplog):
    photo_folder()
    before = encode()[0]["train"]
    put("photos/train/cat/0.png", 99)
    after = encode()[0]["train"]
    caplog.clear()
    assert len(before.join(after)) == 8
    [warning] = caplog.messages
    assert "different image files for 1 id: train/cat/0.png" in warning


def test_normalising_a_join_leaves_the_users_own_columns_alone():
    photo_folder()
    train = encode()[0]["train"]
    weights = table("weights", id=[row["id"] for row in train], weight=np.linspace(0.5, 1, 8))
    found = train.join(weights).normalized().to_numpy()
    np.testing.assert_array_equal(found["weight"], np.linspace(0.5, 1, 8))
    np.testing.assert_array_equal(found["latent"], train.normalized().to_numpy()["latent"])
    assert train.join(weights.normalized()).normalized()[0]["weight"] < 0


def test_the_habits_of_other_libraries_get_advice(caplog):
    train = numbered(3)
    for mistake, error, advice in [
        (lambda: train["x"], TypeError, "use select"),
        (lambda: train[[0, 1]], TypeError, "take or filter"),
        (lambda: train.select(["x"]), latentry.SpecError, r"select\(\*names\)"),
        (lambda: train.join(train.to_arrow().read_pandas()), latentry.SpecError, "save it first"),
    ]:
        with pytest.raises(error, match=advice):
            mistake()
    assert not len(train.filter(lambda row: row["x"] == "cat"))
    assert "keeps none of the 3 rows" in caplog.text


READERS = {
    "rows": list,
    "to_numpy": lambda train: train.to_numpy(),
    "batches": lambda train: list(train.batches(4, shuffle=True, rank=0, world_size=1)),
    "to_tf": lambda train: list(train.to_tf(4)),
    "to_tf with an epoch": lambda train: list(train.to_tf(4, epoch=1)),
    "to_arrow": lambda train: train.to_arrow().read_all(),
    "duckdb": lambda train: duckdb.from_arrow(train.to_arrow()).fetchall(),
    "export": lambda train: train.export("out", "npy"),
    "save": lambda train: latentry.save(train, name="copy"),
}


@pytest.mark.parametrize("damage", ["flipped", "cut", "missing", "swapped"])
def test_damage_names_its_shard_through_every_reader(damage):
    numbered(shard_bytes=50)
    other, shard = sorted(Path(latentry.load("rows").path).glob("*.tfrecord-*"))[1:3]
    if damage == "flipped":
        flip_bit(shard, -6)
    elif damage == "missing":
        shard.unlink()
    else:
        shard.write_bytes(other.read_bytes() if damage == "swapped" else shard.read_bytes()[:-9])
    for read in READERS.values():
        with pytest.raises(Exception, match=shard.name):
            read(latentry.load("rows")["train"])
    assert not list(Path().glob("*out*"))
