"""Workers list, hash and scan a source, and find what one process finds."""

import os
import time
from pathlib import Path

import pytest

from latentry.compute.cluster import Cluster
from latentry.pipeline.raw_images import index_images, read_index
from latentry.schemas.project import ComputeSpec, ImagesSpec
from latentry.sources import workers
from latentry.sources.formats.tar import Tar
from latentry.store.fs import Disk, locate
from latentry.store.layout import Store
from support import bucket, put, write_tree


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    compute = Cluster(Store.at(tmp_path_factory.mktemp("store")), ComputeSpec(workers=1))
    yield compute
    compute.close()


@pytest.fixture(autouse=True)
def _few_files_are_enough(monkeypatch):
    monkeypatch.setattr(workers, "MIN_FOLDERS", 4)
    monkeypatch.setattr(workers, "MIN_BYTES", 0)


def index(path, store, *compute):
    manifest = index_images(store := Store.at(store), "pics", ImagesSpec(path=path), *compute)
    return manifest.digest, manifest.warnings, read_index(store, manifest).to_pylist()


def test_folders_are_listed_and_hashed_on_the_workers(cluster, monkeypatch):
    write_tree("d", "{train,val}/{cat,dog}/{a,b,deep/c,.hidden}.png", "test/top.png")
    put(os.fsdecode(b"d/train/cat/caf\xe9.png"), 50)
    Path("d/train/cat/loop").symlink_to(Path("d").absolute())
    Path("d/val/dog/broken.png").symlink_to("nowhere")
    expected = index(path := os.path.abspath("d"), "alone")
    monkeypatch.setattr(Disk, "digest", None)  # in this process only
    monkeypatch.setattr(Disk, "walk", None)
    assert index(path, "shared", cluster) == expected
    assert len(expected[2]) == 15


def test_archives_are_scanned_on_the_workers(cluster, monkeypatch):
    write_tree("d", "train-{0,1,2}.tar/{cat,dog}/a.png")
    time.sleep(0.05)  # beyond the tick of the file system's clock, so that scans are cached
    expected = index(path := os.path.abspath("d"), "alone")
    monkeypatch.setattr(Tar, "scan", None)
    assert index(path, "shared", cluster) == expected


def test_a_bucket_is_listed_one_level_at_a_time(s3):
    root = bucket() / "in"
    for path in write_tree("d", "{a,b}/{c,.d}/{e,f}.png", "top.png"):
        (root / path).write(Path("d", path).read_bytes())
    for under in ("", "a/", "a/c/"):
        for list_ in (lambda at: at.level(under), lambda at: at.walk(False, under)):  # noqa: B023
            ours, disks = ({path for path, _ in list_(at)} for at in (root, locate("d")))
            assert ours == disks != set()
