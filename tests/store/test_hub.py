"""hf:// URLs, read by the real client from a stand-in for the hub."""

import pickle
import shutil
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import latentry
from hub_server import TOKEN, HubServer
from latentry import LatentryError, SpecError
from latentry.images.pictures import image_bytes
from latentry.store.fs import locate
from support import (
    assert_same,
    encode,
    first_by_default,
    flip_bit,
    free_port,
    indexed,
    numbered,
    photo_folder,
    picture,
    pooled,
    put,
    python,
    write_tar,
)


def point_at(url, monkeypatch):
    from huggingface_hub import constants

    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    monkeypatch.setenv("HF_ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    from latentry.store.fs.hub import _files_at

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_TOKEN", "hf_a_stranger")  # in place of the developer's own
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    _files_at.cache_clear()  # they remember another test's server
    with HubServer() as server:
        point_at(server.url, monkeypatch)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "place", first_by_default(("datasets/me/pets", ""), ("me/model", "a/photos/1.0.0"))
)
def test_an_uploaded_release_is_read_by_every_command(hub, cli, place):
    (repo, folder), ids = place, photo_folder()
    local = encode()[0]
    shutil.copytree(local.path, "upload")
    Path("upload/README.md").write_text("# Pets")
    url = hub.upload(repo, "upload", folder)
    assert_same(remote := latentry.load(url), local)
    assert len(hub.api_calls) <= 4
    assert remote.path == cli("show", url, "--json").json["path"] == url
    assert "is intact" in cli("verify", url).out
    assert cli("search", url, "--id", ids[0]).out == cli("search", "photos", "--id", ids[0]).out
    cli("pull", url, "copy")
    assert_same(latentry.load("./copy"), local)
    cli("export", url, "out")
    assert pq.read_table("out/val.parquet").equals(local["val"].to_arrow().read_all())

    flip_bit(shard := next(Path("upload").glob("*.tfrecord-*")), 40)
    hub.upload(repo, "upload", folder)
    assert shard.name in cli("verify", url, code=1).err


def test_a_loaded_release_keeps_its_commit_and_a_new_load_takes_the_revision(hub):
    def values(latents):
        return latents["train"].to_numpy()["x"].tolist()

    def upload(count, **options):
        numbered(count)
        return hub.upload("datasets/me/rows", latentry.load("rows").path, **options)

    first = latentry.load(url := upload(2))
    upload(3, revision="refs/pr/1")
    upload(4, revision="v/2")
    upload(5)
    assert (
        values(first) == list(pickle.loads(pickle.dumps(first["train"])).to_numpy()["x"]) == [0, 1]
    )
    for revision, count in [("", 5), ("@refs/pr/1", 3), ("@v%2F2", 4)]:
        assert values(latentry.load(url + revision)) == [*range(count)]


def write_files(seeds):
    for n, seed in enumerate(seeds):
        put(f"photos/{'ab'[n % 2]}/{n} #é@2x.png", seed)
    return "a/0 #é@2x.png"


def write_parquet(seeds):
    Path("photos").mkdir(exist_ok=True)
    for n in (0, 1):
        images = [image_bytes(picture(seed, 48), "png") for seed in seeds[n::2]]
        pq.write_table(pa.table({"image": images}), f"photos/part{n}.parquet")
    return "part0.parquet"


def write_tars(seeds):
    for n in (0, 1):
        members = {
            f"{k}.png": image_bytes(picture(s, 48), "png") for k, s in enumerate(seeds[n::2])
        }
        write_tar(f"photos/part{n}.tar", members)
    return "part0.tar"


@pytest.mark.parametrize("write", first_by_default(write_parquet, write_files, write_tars))
def test_a_source_is_downloaded_again_only_where_it_changed(hub, cli, write):
    def downloaded():
        """An archive's first bytes are read in any case, to tell its format."""
        return {path for path, size in hub.downloads if path.endswith(".png") or size > 4100}

    write(range(6))
    url = hub.upload("datasets/me/pets", "photos")
    assert "6" in cli("scan", url).out
    assert_same(encode(url)[0], encode(name="local", store="other")[0])

    Path("notes").mkdir()
    Path("notes/.keep").touch()
    hub.upload("datasets/me/pets", "notes")  # a new commit, with the same images
    assert latentry.update("photos", encoder=pooled).version == "1.0.0"
    assert not downloaded()
    assert len(hub.api_calls) <= 8

    changed = write([9, *range(1, 6)])
    hub.upload("datasets/me/pets", "photos")
    indexed(url)
    assert downloaded() == {changed}
    latents, counts = encode(url)
    assert (counts.encoded, counts.reused) == (1, 5)
    assert_same(latents, encode(name="local", store="other")[0])


def test_many_files_and_small_ranges_cost_no_more_than_they_must(hub):
    photo_folder(count=60)
    Path("photos/large.bin").write_bytes(bytes(range(256)) * 100)
    root = locate(hub.upload("datasets/me/pets", "photos", "data"))
    (root / "large.bin").read_ranges([258], [2], into := memoryview(bytearray(2)))
    assert (bytes(into), (root / "large.bin").head(3)) == (b"\2\3", b"\0\1\2")
    assert [size for _, size in hub.downloads] == [2, 3]
    for path, _ in root.walk():
        assert (root / path).read() == Path("photos", path).read_bytes()
    assert len(hub.api_calls) <= 5
    assert (root / "no/such").names() == root.parent.parent.names() == []


def test_nothing_is_written_to_the_hub(hub, cli):
    numbered()
    url = hub.upload("datasets/me/rows", latentry.load("rows").path)
    with pytest.raises(SpecError, match="hf upload"):
        latentry.save({"x": [1]}, name="rows", store=url)
    with pytest.raises(SpecError, match="hf upload"):
        (locate(url) / "review.csv").write(b"")
    for command in (("ls", "--store", url), ("export", "rows", url), ("pull", "rows", url)):
        assert "hf upload" in cli(*command, code=2).err
    assert hub.api_calls == []


def test_an_error_names_its_cause(hub, cli, monkeypatch):
    write_files(range(2))
    write_tars(range(2))
    for name in ("open", "private", "gated"):
        hub.upload(f"datasets/me/{name}", "photos")
    for path, word in {
        "datasets/me/missing": "hf auth login",
        "datasets/me/private": "hf auth login",
        "me/open": "hf://datasets/",
        "datasets/me/open@v9": "revision v9",
        "datasets/me/open/nowhere": "does not exist",
        "datasets/me/gated/a": "is gated",
        "datasets/me/gated/part0.tar": "is gated",
        "datasets/me/busy": "rate limit",
        "datasets/me": "OWNER/REPO",
        "buckets/me/open": "OWNER/REPO",
    }.items():
        with pytest.raises(LatentryError, match=word):
            encode(f"hf://{path}")
    with pytest.raises(LatentryError, match="not a complete release"):
        latentry.load("hf://datasets/me/open")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    for name in ("private", "gated"):
        assert locate(f"hf://datasets/me/{name}/part0.tar").head(5) == b"0.png"
    point_at(f"http://127.0.0.1:{free_port()}", monkeypatch)
    assert "Check the network" in cli("show", "hf://datasets/me/open", code=1).err


def test_the_reader_install_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.delitem(sys.modules, "latentry.store.fs.hub")
    with pytest.raises(SpecError, match=r"\[hf\]"):
        latentry.load("hf://datasets/me/rows")


@pytest.mark.extended
def test_a_new_process_sends_no_telemetry_and_keeps_its_environment(hub, monkeypatch):
    numbered()
    url = hub.upload("datasets/me/rows", latentry.load("rows").path)
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    script = f"""
import os, latentry
assert len(latentry.load({url!r})["train"].to_numpy()["x"]) == 20
from huggingface_hub import constants
assert constants.HF_HUB_DISABLE_TELEMETRY and "HF_HUB_DISABLE_TELEMETRY" not in os.environ
"""
    python("-c", script)
