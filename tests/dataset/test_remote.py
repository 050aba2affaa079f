"""Reading from an S3 server, through the local cache."""

from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry.store.fs import remote
from support import bucket, flip_bit

ROWS = np.random.default_rng(0).random((60, 1000), np.float32)


@pytest.fixture
def downloads(s3, monkeypatch, tmp_path):
    """The size of each range of a shard that is asked for."""
    sizes, read = [], remote.Remote.read_ranges

    def counting(self, starts, lengths, into):
        sizes.extend(lengths)
        read(self, starts, lengths, into)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("latentry.tfrecord.shards.SHARD_BYTES", 41_000)
    monkeypatch.setattr(remote.Remote, "read_ranges", counting)
    return sizes


def uploaded(downloads, rows=ROWS):
    latents = latentry.save(rows, name="rows", store=bucket().url)
    downloads.clear()
    return latents


def cached_files():
    return sorted(Path("cache/latentry/shards").glob("*/data"))


def assert_reads_an_epoch(train, rows=ROWS):
    order = np.random.default_rng(0).permutation(len(rows))
    found = np.concatenate(list(train.batches(8, shuffle=True, seed=0)))
    np.testing.assert_array_equal(found, rows[order])


def test_a_shuffled_epoch_downloads_each_shard_once_and_the_next_nothing(downloads):
    latents = uploaded(downloads)
    assert_reads_an_epoch(latents["train"])
    assert len(downloads) == len(cached_files()) == 6
    assert_reads_an_epoch(latentry.load(latents.path)["train"])
    assert len(downloads) == 6


@pytest.mark.extended
def test_the_cache_keeps_to_its_limit(downloads, monkeypatch, caplog):
    monkeypatch.setenv("LATENTRY_CACHE_GB", "0.0001")
    for rows in (ROWS, ROWS + 1):
        assert_reads_an_epoch(uploaded(downloads, rows)["train"], rows)
        assert 0 < sum(file.stat().st_size for file in cached_files()) <= 100_000
    assert "room for 2 of its 6 shards" in caplog.text
    monkeypatch.setenv("LATENTRY_CACHE_GB", "lots")
    with pytest.raises(latentry.SpecError, match="number of gigabytes"):
        assert_reads_an_epoch(uploaded(downloads)["train"])


@pytest.mark.extended
def test_a_damaged_or_unwritable_cache_is_bypassed(downloads, monkeypatch):
    latents = uploaded(downloads)
    assert_reads_an_epoch(latents["train"])
    flipped, cut, gone, *_ = cached_files()
    flip_bit(flipped, 500)
    cut.write_bytes(b"")
    gone.unlink()
    assert_reads_an_epoch(latentry.load(latents.path, checksums=False)["train"])
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("file").resolve()))
    assert_reads_an_epoch(latents["train"])


@pytest.mark.extended
def test_damage_on_the_server_names_its_shard_until_it_is_repaired(downloads):
    latents = uploaded(downloads)
    release = latents._rows.release
    shard = release.directory / release.metadata.shards[3].name
    intact = shard.read()
    shard.write(intact[:99] + bytes([intact[99] ^ 1]) + intact[100:])
    with pytest.raises(latentry.DamagedError, match=shard.name):
        assert_reads_an_epoch(latents["train"])
    with pytest.raises(Exception, match=shard.name):
        list(latents["train"].to_tf(8))
    shard.write(intact)
    assert_reads_an_epoch(latents["train"])


@pytest.mark.extended
def test_a_resume_near_the_end_does_not_download_the_release(downloads, monkeypatch):
    monkeypatch.setattr("latentry.dataset.caching.REQUEST_COST_BYTES", 4000)
    train = uploaded(downloads)["train"]
    [batch] = train.batches(2, shuffle=True, epoch=0, start=29)
    assert batch.nbytes <= sum(downloads) < 1.1 * batch.nbytes


@pytest.mark.extended
def test_to_tf_shuffles_a_remote_release_like_a_local_one(downloads):
    far, near = uploaded(downloads), latentry.save(ROWS, name="rows")
    found, expected = (
        list(each["train"][5:].to_tf(8, shuffle=True, seed=1)) for each in (far, near)
    )
    np.testing.assert_array_equal(np.concatenate(found), np.concatenate(expected))
