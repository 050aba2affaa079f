"""`rm` and `gc` delete only what Latentry wrote, and never live work."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry.store import leases
from latentry.store.fs import Disk
from latentry.store.layout import FOLDERS, Store
from support import background, encode, numpy_project, photo_folder, wait_for

ON_A_FULL_DISK = """
mount -t tmpfs -o size=2m tmpfs disk || exit 77
save="import latentry, numpy; latentry.save(numpy.ones((100, 1000)), name='rows', version='%s')"
$0 -c "$(printf "$save" 1.0.0)"
cat /dev/zero >disk/filler
$0 -c "$(printf "$save" 2.0.0)" 2>save.log
$0 -m latentry rm rows@1.0.0 -y 2>rm.log
df --output=avail disk >free.log
"""


def write(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("mine")
    return Path(path)


def test_rm_refuses_a_folder_that_is_not_in_a_store(cli):
    mine = write("app/releases/web/1.2.0/index.html")
    assert "not a Latentry store" in cli("rm", mine.parent, "-y", code=2).err
    assert list(Path("app").iterdir()) == [Path("app/releases")]
    assert mine.exists()


def test_rm_refuses_a_release_that_holds_the_users_files(cli):
    mine = write(latentry.save([1], name="rows").path / "analysis.ipynb")
    assert "analysis.ipynb" in cli("rm", "rows@1.0.0", "-y", code=2).err
    assert len(latentry.load("rows")["train"]) == 1
    mine.unlink()
    cli("rm", "rows@1.0.0", "-y")
    assert not mine.parent.exists()


@pytest.mark.parametrize("linked_cache", [False, True])
def test_gc_in_a_folder_that_is_shared_with_the_user(cli, linked_cache):
    photo_folder()
    if linked_cache:
        os.mkdir("scratch")
        os.symlink("scratch", "cache")
    folders = [*FOLDERS, "inputs", "cache/pixels", "cache/latents", "cache/unpacked"]
    names = ("notes.txt", "mine/data.parquet", "0123456789abcdef0123456789abcdef.jpg")
    encode(store=".")
    mine = [write(f"{folder}/{name}") for folder in folders for name in names]
    assert list(Path("cache").glob("pixels/*/*.h5"))
    cli("gc", "--store", ".")
    assert not list(Path("cache").glob("pixels/*/*.h5"))
    assert [file for file in mine if not file.exists()] == []


def test_a_lease_outlasts_a_failed_renewal(monkeypatch):
    store, attempts, write_ = Store.at(".latentry"), [], Disk.write

    def fail_once(self, data):
        attempts.append(self)
        if len(attempts) == 1:
            raise latentry.LatentryError("The bucket cannot be reached.")  # as S3 errors are
        write_(self, data)

    monkeypatch.setattr(leases, "_RENEW_SECONDS", 0.01)
    with leases.running(store):
        monkeypatch.setattr(Disk, "write", fail_once)
        wait_for(lambda: len(attempts) > 2, seconds=10)
        assert leases.holders(store, "run")
    assert not store.leases.names()


@pytest.mark.extended
def test_gc_waits_between_the_steps_of_a_multiprocess_run(cli):
    photo_folder(count=4)
    numpy_project()
    Path("run.yaml").write_text("execution: {config: {multiprocess: {max_concurrent: 1}}}")
    command = ["job", "execute", "-m", "latentry.definitions", "-j", "photos", "-c", "run.yaml"]
    store = Store.at(".latentry")
    with background("-m", "dagster", *command, stderr=subprocess.DEVNULL):
        wait_for(Path(".latentry/outputs/pics/raw_images.json").exists)
    # No process of the run is alive, as when its next step has not started yet.
    assert leases.holders(store, "run")
    assert cli("gc", "--json").json["run_in_progress"]


@pytest.mark.extended
def test_a_disk_with_no_free_block():
    os.mkdir("disk")
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("mounting a small disk needs user namespaces")
    command = ["unshare", "-rm", "sh", "-c", ON_A_FULL_DISK, sys.executable]
    if subprocess.run(command, env=os.environ | {"LATENTRY_STORE": "disk/s"}).returncode == 77:
        pytest.skip("tmpfs cannot be mounted here")
    assert "is full, so nothing was saved" in Path("save.log").read_text()
    assert "Error" not in Path("rm.log").read_text()
    assert int(Path("free.log").read_text().split()[-1]) > 700


@pytest.mark.parametrize("store", ["photos/store", "photos"])
def test_a_store_inside_the_source_is_ignored(store):
    os.mkdir("photos")
    np.savez("photos/images.npz", x=np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), "u1"))
    for _ in range(2):
        latents, counts = encode(store=store)
        assert (latents.version, counts.images) == ("1.0.0", 6)
        assert not latents.report.warnings
