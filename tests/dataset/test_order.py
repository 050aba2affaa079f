"""Which rows each rank and worker gets, in every epoch and after a resume."""

import threading
import time
from functools import partial
from itertools import chain, zip_longest

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import latentry
from latentry.dataset.batching import read_batches
from latentry.dataset.index import IndexedRows
from latentry.dataset.order import Order
from latentry.dataset.split import view_of
from support import SCALE, numbered, numbers


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return numbered(120, shard_bytes=400, store=tmp_path_factory.mktemp("store"))


@pytest.fixture
def rows_read(monkeypatch):
    read, records = [], IndexedRows.records

    def recording(self, rows):
        read.extend(rows.tolist())
        return records(self, rows)

    monkeypatch.setattr(IndexedRows, "records", recording)
    return read


def flat(batches):
    return list(chain.from_iterable(batches))


def by_rank(split, global_batch, ranks, **options):
    return [
        numbers(split.batches(global_batch // ranks, rank=rank, world_size=ranks, **options))
        for rank in range(ranks)
    ]


def global_batches(ranks):
    return [flat(step) for step in zip(*ranks, strict=True)]


@settings(max_examples=150 * SCALE)
@given(st.data(), st.integers(0, 120), st.sampled_from([1, 2, 4, 6, 12, 24]), st.booleans())
def test_ranks_share_an_epoch_and_resume_it_on_any_number_of_ranks(rows, data, size, batch, drop):
    divisors = st.sampled_from([n for n in range(1, batch + 1) if batch % n == 0])
    before, after = data.draw(divisors), data.draw(divisors)
    seeds = {"seed": st.none() | st.integers(0, 9), "epoch": st.integers(0, 3)}
    options = data.draw(st.fixed_dictionaries({"shuffle": st.booleans(), **seeds}))
    options["drop_remainder"] = drop
    full, remainder = divmod(size, batch)

    is_odd = {n: not drop and 0 < remainder < n for n in (before, after)}
    for n in (n for n in is_odd if is_odd[n] and (not full or n == batch)):
        with pytest.raises(latentry.SpecError, match="drop_remainder"):
            by_rank(rows[:size], batch, n, **options)
        return

    ranks = by_rank(rows[:size], batch, before, **options)
    assert {len(batches) for batches in ranks} == {full + bool(remainder and not drop)}
    whole = full - is_odd[before]
    assert all(len(each) == batch // before for batches in ranks for each in batches[:whole])
    assert all(0 < len(each) <= batch // before for batches in ranks for each in batches)
    steps = global_batches(ranks)
    seen = flat(steps)
    assert len(seen) == len(set(seen))
    assert set(seen) <= set(range(size))
    assert size - len(seen) == (remainder if drop else 0)

    whole = full - any(is_odd.values())
    start = data.draw(st.integers(0, full if before == after else whole))
    resumed = global_batches(by_rank(rows[:size], batch, after, start=start, **options))
    assert flat(resumed) == flat(steps[start:])
    assert resumed == steps[start:] or resumed[: whole - start] == steps[start:whole]

    rank, workers = data.draw(st.integers(0, before - 1)), data.draw(st.integers(2, 5))
    order = Order(batch // before, rank=rank, world_size=before, start=start, **options)
    shares = [
        numbers(read_batches(view_of(rows[:size]), order, n, workers)) for n in range(workers)
    ]
    assert [each for each in flat(zip_longest(*shares)) if each] == ranks[rank][start:]


@settings(max_examples=60 * SCALE)
@given(st.integers(0, 120), st.integers(1, 7), st.integers(1, 9))
def test_shards_give_equal_counts_when_they_drop_the_remainder(rows, size, ranks, batch):
    shards = [rows[:size].shard(rank, ranks).select("x") for rank in range(ranks)]
    counts = {len(list(each.batches(batch, shuffle=True, drop_remainder=True))) for each in shards}
    assert counts == {size // ranks // batch}
    assert flat(flat(numbers(each.batches(batch))) for each in shards) == list(range(size))


def test_each_seed_and_epoch_gives_a_rank_other_rows(rows):
    orders = {
        tuple(flat(by_rank(rows, 12, 2, shuffle=True, seed=seed, epoch=epoch)[0]))
        for seed in range(3)
        for epoch in range(3)
    }
    assert len({frozenset(order) for order in orders}) == 9
    assert numbers(rows.batches(120, shuffle=True)) != numbers(rows.batches(120, shuffle=True))


def test_the_orders_of_released_versions_are_kept():
    train = numbered()
    shuffled = [16, 12, 18, 8, 3, 13, 15, 10, 6, 1, 2, 11, 17, 0, 14, 9, 4, 7, 5, 19]
    assert flat(numbers(train.batches(6, shuffle=True, seed=3))) == shuffled
    share = train.shard(1, 2).batches(4, shuffle=True, seed=3, drop_remainder=True)
    assert numbers(share) == [[19, 16, 10, 12], [11, 14, 17, 15]]
    dataset = train[3:].to_tf(6, shuffle=True, seed=3)
    assert [flat(numbers(dataset)) for _ in range(2)] == [
        [14, 18, 10, 17, 6, 11, 8, 13, 19, 16, 15, 7, 3, 5, 12, 9, 4],
        [13, 5, 14, 6, 8, 3, 19, 9, 10, 17, 11, 4, 12, 16, 18, 15, 7],
    ]


@pytest.mark.parametrize("drop", [False, True])
def test_to_tf_gives_the_batches_of_batches(rows, drop):
    options = {"shuffle": True, "seed": 5, "rank": 1, "world_size": 3, "drop_remainder": drop}
    for view in (rows[7:], rows.take(range(119, 0, -3))):
        dataset = view.to_tf(4, epoch=2, start=1, **options)
        expected = numbers(view.batches(4, epoch=2, start=1, **options))
        assert numbers(dataset) == expected
        assert numbers(dataset) == (expected := numbers(view.batches(4, epoch=3, **options)))
        assert view.to_tf(4, **options).cardinality() == len(expected)
    repeated = numbers(rows.to_tf(8, **options).repeat(2))
    assert repeated == flat(numbers(rows.batches(8, epoch=n, **options)) for n in range(2))


@pytest.mark.parametrize("reader", ["batches", "to_tf"])
def test_a_resume_reads_only_its_own_rows(rows, rows_read, reader):
    batches = getattr(rows, reader)(5, shuffle=True, rank=1, world_size=2, start=9)
    assert flat(numbers(batches)) == rows_read
    assert len(rows_read) == 15


def test_reading_runs_ahead_within_a_bound_and_ends_with_its_reader(rows, rows_read, monkeypatch):
    monkeypatch.setattr("latentry.tfrecord.shards.BLOCK_ROWS", 4)
    threads, batches = set(threading.enumerate()), rows.batches(4)
    next(batches)
    time.sleep(0.5)
    assert 4 < len(rows_read) <= 24
    del batches
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("reader", ["batches", "to_tf"])
def test_fewer_leftover_rows_than_ranks_are_read_too(rows, reader):
    shares = [numbers(getattr(rows[:14], reader)(3, rank=n, world_size=4)) for n in range(4)]
    assert [len(share) for share in shares] == [2] * 4
    assert sorted(flat(flat(shares))) == list(range(14))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 1}, "both rank and world_size"),
        ({"world_size": 2}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "rank must be from 0"),
        ({"rank": "0", "world_size": "2"}, "must be an integer, not '2'"),
        ({"epoch": -1}, "epoch must be at least 0"),
        ({"start": 1.5}, "start must be an integer"),
        ({"start": 13}, "an epoch has 12 batches"),
    ],
)
def test_invalid_arguments_are_refused_before_iteration(rows, options, message):
    with pytest.raises(latentry.SpecError, match=message):
        rows.batches(10, **options)


def test_numpy_integers_are_arguments_too(rows):
    given = {"epoch": 1, "rank": 1, "world_size": 2, "start": 3, "seed": 4}
    as_numpy = {name: np.int64(value) for name, value in given.items()}
    assert numbers(rows.batches(np.int32(7), shuffle=True, **as_numpy)) == numbers(
        rows.batches(7, shuffle=True, **given)
    )


@pytest.mark.parametrize(("reader", "seed"), [("batches", None), ("to_tf", None), ("to_tf", 1)])
def test_a_shuffled_epoch_of_unknown_order_is_not_resumed(rows, reader, seed):
    read = partial(getattr(rows, reader), 10, shuffle=True, seed=seed)
    with pytest.raises(latentry.SpecError, match="epoch"):
        read(start=4)
    assert numbers(read(epoch=0, start=4)) == numbers(read(epoch=0))[4:]
