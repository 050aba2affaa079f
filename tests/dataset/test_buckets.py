"""Batches of one bucket, and sampled views."""

from collections import Counter
from itertools import chain, zip_longest

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import latentry
from latentry import SpecError
from latentry.dataset.batching import read_batches
from latentry.dataset.order import Order
from latentry.dataset.split import view_of
from models import SIZES, in_buckets, photos
from support import SCALE

ROWS = 42
COLUMNS = ("id", "latent", "crop_offset")


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = tmp_path_factory.mktemp("buckets")
    photos(folder / "photos", SIZES * 7)
    (folder / "photos/0.txt").write_text("a caption")
    options = {"flip": True, "crops": 1, "dtype": "bfloat16", "store": folder / "store"}
    return in_buckets(folder / "photos", **options)[0]["train"]


def steps(split, size, ranks, **options):
    """Each global batch, as pairs of an id and a bucket."""
    split, options = split.select("id", "bucket"), options | {"world_size": ranks}
    shares = [list(split.batches(size // ranks, rank=n, **options)) for n in range(ranks)]
    assert all(len(batch["id"]) for share in shares for batch in share)
    return [
        [
            row
            for batch in step
            for row in zip(batch["id"], map(tuple, batch["bucket"]), strict=True)
        ]
        for step in zip(*shares, strict=True)
    ]


@settings(max_examples=40 * SCALE)
@given(st.data(), st.integers(0, ROWS), st.sampled_from([1, 4, 6, 12]), st.booleans())
def test_ranks_get_one_bucket_a_step_and_resume_on_any_number(train, data, rows, size, drop):
    split, divisors = train[:rows], st.sampled_from([n for n in range(1, 13) if size % n == 0])
    before, after = data.draw(divisors), data.draw(divisors)
    options = {"shuffle": data.draw(st.booleans()), "epoch": data.draw(st.integers(0, 3))}
    options["drop_remainder"] = drop
    counts = Counter(tuple(row["bucket"]) for row in split).values()
    odd = [n for n in counts if not drop and 0 < n % size < max(before, after)]
    if any(n < size or max(before, after) == size for n in odd):
        with pytest.raises(SpecError, match="drop_remainder"):
            steps(split, size, max(before, after), **options)
        return
    epoch = steps(split, size, before, **options)
    assert all(len({bucket for _, bucket in step}) == 1 for step in epoch)
    seen = [id_ for step in epoch for id_, _ in step]
    assert len(set(seen)) == len(seen) == rows - sum(n % size for n in counts if drop)

    start = data.draw(st.integers(0, sum(n // size for n in counts) - len(odd)))
    resumed = steps(split, size, after, start=start, **options)
    assert sorted(chain(*resumed)) == sorted(chain(*epoch[start:]))
    assert resumed == epoch[start:] or (odd and before != after)

    order, view = Order(size // before, rank=0, world_size=before, **options), view_of(split)
    workers = [[list(b["id"]) for b in read_batches(view, order, n, 3)] for n in range(3)]
    in_turn = [ids for turn in zip_longest(*workers) for ids in turn if ids]
    assert in_turn == [list(batch["id"]) for batch in read_batches(view, order)]


def test_buckets_are_mixed_and_shards_are_equal(train, caplog):
    order = [step[0][1] for step in steps(train, 2, 1, shuffle=True)]
    assert np.count_nonzero(np.diff(order, axis=0).any(1)) > 6
    shards = [train.shard(rank, 4) for rank in range(4)]
    assert sorted(row["id"] for each in shards for row in each) == sorted(r["id"] for r in train)
    assert {len(list(each.batches(2, drop_remainder=True))) for each in shards} == {3}
    train.batches(8, drop_remainder=True)
    assert "no epoch has the 7 rows in buckets that cannot fill a batch of 8" in caplog.text


@pytest.mark.parametrize("sampled", [False, True])
def test_to_tf_gives_the_same_dense_batches(train, sampled):
    split = train.sampled(3) if sampled else train
    options = {"shuffle": True, "epoch": 1, "rank": 1, "world_size": 2, "start": 1}
    for theirs, ours in zip(split.to_tf(4, **options), split.batches(4, **options), strict=True):
        assert ours["latent"].shape[1:] == (3,) * (2 - sampled) + tuple(ours["bucket"][0] // 4)
        assert theirs["latent"].dtype == ours["latent"].dtype
        for name in ("latent", "crop_offset"):
            np.testing.assert_array_equal(theirs[name], ours[name])
        assert theirs["caption"].row_lengths().numpy().tolist() == list(ours["id"] == "0.png")
    assert next(iter(split.select("latent").to_tf()))["latent"].ndim == 4 - sampled


def test_a_rows_view_depends_on_the_seeds_and_the_epoch_alone(train):
    stored = {row["id"]: row for row in train}

    def picks(split, size=5, **options):
        found = {}
        for batch in split.batches(size, **options):
            for id_, latent, offset in zip(*(batch[key] for key in COLUMNS), strict=True):
                is_view = (stored[id_]["latent"] == latent).all((1, 2, 3))
                found[id_] = int(np.argmax(is_view & (stored[id_]["crop_offset"] == offset).all(1)))
                assert is_view[found[id_]]
                assert (stored[id_]["crop_offset"][found[id_]] == offset).all()
        return found

    first = picks(train.sampled())
    assert set(first.values()) == {0, 1, 2}
    assert picks(train.sampled(), 3, shuffle=True, seed=0, epoch=0) == first
    assert picks(train.sampled(), shuffle=True, seed=9) != first
    assert picks(train[7:].sampled(), rank=1, world_size=2, start=1).items() < first.items()
    assert first != picks(train.sampled(), epoch=1) != picks(train.sampled(1)) != first
    assert picks(train.sampled(), shuffle=True) != picks(train.sampled(), shuffle=True)


def test_saved_and_joined_views_keep_their_buckets(train):
    scores = latentry.save([{"id": row["id"], "score": 1.0} for row in train], name="scores")
    subset = latentry.save(train[5:], name="subset")["train"]
    joined = latentry.save(scores["train"].join(train), name="joined")["train"]
    drawn = latentry.save(train.sampled(), name="drawn")["train"]
    for split, rank in ((subset.sampled(), 4), (joined, 5), (drawn, 4)):
        assert {batch["latent"].ndim for batch in split.batches(4, shuffle=True)} == {rank}
    with pytest.raises(SpecError, match="nothing to sample"):
        drawn.sampled()
    with pytest.raises(SpecError, match="Call sampled after join"):
        train.sampled().join(scores["train"])
    assert train.sampled().to_arrow().read_all()["latent"][3].as_py() == drawn[3]["latent"].tolist()


def test_a_repeated_row_gets_draws_of_its_own(train):
    repeated = train.take([3, 0] * 20).sampled()
    latents = [row["latent"].tobytes() for row in repeated]
    assert len(set(latents[1::2])) == 3
    assert latents[1] == train.sampled()[0]["latent"].tobytes()
    assert [repeated[n]["latent"].tobytes() for n in range(40)] == latents


def test_joined_sets_are_sampled_at_one_view(caplog):
    photos()
    flips, plain = (in_buckets(name=f"a{flip:d}", flip=flip)[0]["train"] for flip in (True, False))
    for row in flips.join(flips, suffix="_b").sampled():
        np.testing.assert_array_equal(row["latent"], row["latent_b"])
    crops = in_buckets(name="crops", crops=1)[0]["train"]
    with pytest.raises(SpecError, match=r"a1@1.0.0 \(plain, flip\) and crops@1.0.0 \(plain, crop"):
        flips.join(crops).sampled()
    flips.join(crops.select("id", "original_size")).join(plain.select("id", "bucket")).sampled()
    assert "has no views" not in caplog.text
    flips.join(plain).sampled()
    assert "a0@1.0.0 has no views" in caplog.text


def test_an_export_says_where_it_puts_latents_of_several_shapes(train, caplog):
    train.export("table", "parquet")
    assert "varies in shape" not in caplog.text
    train.export("arrays", "npy")
    assert "latent varies in shape" in caplog.text


def test_a_loaders_own_sampler_gets_new_draws_with_a_new_order(train):
    def views(order):
        rows = train.sampled().__getitems__(order)
        return {row["id"]: row["latent"].tobytes() for row in rows}

    assert views(range(ROWS)) == views(range(ROWS)) != views(range(ROWS)[::-1])
