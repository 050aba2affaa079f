"""Images and stores on a real S3 server: moto, or the one at LATENTRY_TEST_S3."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

import latentry
from latentry.store import pull
from latentry.store.fs import locate, remote
from support import (
    SECRET,
    assert_same,
    bucket,
    encode,
    indexed,
    numpy_project,
    photo_folder,
    placed,
    put,
    write_tree,
)


def upload(folder, target):
    for name, _ in locate(folder).walk():
        (target / name).write(Path(folder, name).read_bytes())
    return target.url


def holding_files(folder):
    """Some servers go on listing a folder that has been emptied."""
    return {name.partition("/")[0] for name, _ in folder.walk()}


@pytest.mark.extended
def test_s3_and_workers_give_what_a_disk_gives(s3, cli, tfds):
    photo_folder()
    numpy_project()
    cli("run")
    root = bucket()
    numpy_project(images={"path": upload("photos", root / "in")}, extra={"store": f"{root}/store"})
    printed = cli("run", "--workers", 2, "--json")
    local, far = latentry.load("photos", store=".latentry"), latentry.load(printed.json["path"])
    assert_same(far, local)
    assert [row["id"].numpy().decode() for row in far["val"].to_tf()] == [
        row["id"] for row in local["val"]
    ]

    put("more/train/cat/new.png", 50)
    upload("more", root / "in")
    cli("gc")
    assert cli("run", "--json").json["encoded"] == 1
    cli("verify", "photos")
    cli("pull", "photos@1.0.0", "copy")
    assert len(list(tfds.builder_from_directory("copy").as_dataset(split="train"))) == 8
    cli("rm", "photos@1.0.0", "--yes")
    assert holding_files(root / "store/releases/photos") == {"1.1.0"}

    written = [(root / "store" / name).read() for name, _ in (root / "store").walk()]
    written += [each.read_bytes() for each in Path(os.environ["XDG_CACHE_HOME"]).rglob("*.db*")]
    assert not any(SECRET.encode() in each for each in [*written, "".join(printed).encode()])


@pytest.mark.extended
@pytest.mark.weekly
def test_one_request_in_ten_failing_loses_nothing(s3):
    photo_folder()
    root = bucket("flaky")
    assert_same(encode(upload("photos", root / "in"), store=f"{root}/store")[0], encode()[0])


@pytest.mark.extended
def test_racing_publishers_leave_one_whole_release(s3, cli, monkeypatch):
    store, together, create = bucket().url, Barrier(2), remote.Remote.create

    def create_together(self, data):
        if self.name == remote.COMMIT:
            together.wait(60)
        return create(self, data)

    monkeypatch.setattr(remote.Remote, "create", create_together)
    with ThreadPoolExecutor() as pool:
        racers = [
            pool.submit(latentry.save, [n] * 9, name="a", store=store, version="1.0.0")
            for n in (0, 1)
        ]
    [winner] = [n for n, racer in enumerate(racers) if not racer.exception()]
    assert "exists with other content" in str(racers[1 - winner].exception())
    assert list(latentry.load("a", store=store)["train"]) == [winner] * 9
    assert len(holding_files(locate(f"{store}/releases/a/1.0.0"))) == 2  # the manifest, one prefix
    cli("verify", "a", "--store", store)


def test_a_store_that_ignores_conditions_is_refused(s3):
    with pytest.raises(latentry.LatentryError, match="ignores conditional"):
        latentry.save([1], name="a", store=bucket("careless").url)


def test_rows_are_read_by_range_and_a_pull_resumes(s3, monkeypatch):
    saved = latentry.save(np.arange(100_000.0).reshape(100, -1), name="a", store=bucket().url)
    fetched, read, limit = [], remote.Remote.read_ranges, [np.inf]

    def counting(self, starts, sizes, into):
        if ".tfrecord" in self.name:
            if sum(fetched) > limit[0]:
                raise KeyboardInterrupt
            fetched.extend(sizes)
        read(self, starts, sizes, into)

    monkeypatch.setattr(remote.Remote, "read_ranges", counting)
    assert saved["train"][17][0] == 17_000
    assert 8000 < fetched.pop() < 8100

    monkeypatch.setattr(pull, "CHUNK_BYTES", 100_000)
    limit[0], release = 300_000, saved._rows.release
    with pytest.raises(KeyboardInterrupt):
        pull.pull(release, Path("copy"))
    assert not Path("copy").exists()
    limit[0] = np.inf
    pull.pull(release, Path("copy"))
    assert sum(fetched) == release.metadata.shards[0].size
    assert latentry.load("./copy")["train"][99][-1] == 99_999


@pytest.mark.extended
def test_listings_are_paged(s3):
    root = bucket()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: (root / f"{n}").write(b""), range(1005)))
    assert len(root.names()) == len(list(root.walk())) == 1005


def test_credentials_in_a_url_are_refused_unrepeated(cli):
    error = cli("ls", "--store", f"s3://key:{SECRET}@bucket/a", code=2).err
    assert "AWS_ACCESS_KEY_ID" in error
    assert SECRET not in error


def test_missing_permissions_are_named(s3):
    if os.environ.get("LATENTRY_TEST_S3"):
        pytest.skip("only the tests' own server denies these requests")
    write_tree("d", "cat/{a,b,forbidden}.png")
    latents, counts = encode(upload("d", bucket() / "in"), max_rejected=0.5)
    [rejected] = latents.report.rejected
    assert (counts.encoded, rejected.id) == (2, "cat/forbidden.png")
    assert "access is denied" in rejected.reason
    url = upload("d", bucket("unlisted") / "in")
    with pytest.raises(latentry.LatentryError, match="needs s3:ListBucket"):
        indexed(url)
    assert list(placed(f"{url}/cat/a.png")) == ["a.png"]


def test_azure_is_refused():
    with pytest.raises(latentry.SpecError, match="Azure"):
        locate("abfs://container@account.dfs.core.windows.net/x")


def test_a_put_that_conflicts_with_another_is_tried_again():
    file = bucket("racing") / "file"
    assert file.create(b"first")
    assert not file.create(b"second")
    assert file.read() == b"first"
