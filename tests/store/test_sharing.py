"""What others get to see of a set, and what they can do in its store."""

import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pytest

import latentry
from latentry import DamagedError
from support import encode, numpy_project, onnx_model, photo_folder, put, python

# A first run as root does the imports, since the members may not be able to read Python's own.
AS_MEMBER = """
import contextlib, os, sys, tempfile
from latentry.cli import main
user = int(sys.argv[1])
with tempfile.TemporaryDirectory() as store, contextlib.suppress(SystemExit):
    sys.argv = ["latentry", "run", "--store", store]
    main()
os.umask(0o002), os.setgroups([]), os.setgid(5000), os.setuid(user)
sys.argv = ["latentry", "run"]
main()
"""


@pytest.mark.parametrize("encoder", ["model.onnx", "model.py:encode"])
def test_a_release_and_its_exports_hold_no_local_path(tmp_path, monkeypatch, encoder):
    (home := tmp_path / "someone").mkdir()
    monkeypatch.chdir(home)
    ids = photo_folder()
    numpy_project()
    Path("latentry.yaml").unlink()
    onnx_model("model.onnx")
    Path("photos/train/cat/gone.png").symlink_to(home / "nowhere.png")
    Path("photos/notes.bin").write_bytes(b"\1")
    Path("table.csv").write_text(f"file,note\n{ids[0]},a\n{home}/photos/train/cat/unknown.png,b\n")
    Path("dropped.txt").write_text(ids[1])
    files = {"metadata": home / "table.csv", "exclude_ids": home / "dropped.txt"}
    encoder = f"{'py:' * (':' in encoder)}{home / encoder}"
    latents, _ = encode(home / "photos", encoder, max_rejected=0.5, **files)
    derived = latentry.save(latents["train"], name="derived")
    for format_ in ("parquet", "safetensors", "hdf5"):
        latents.export(f"shared/{format_}", format_)
    folders = [Path("shared"), Path(latents.path), Path(derived.path)]
    shared = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert len(shared) > 20
    assert not [file for file in shared if b"someone" in file.read_bytes()]


@pytest.mark.extended
def test_a_report_stops_showing_a_training_image_that_has_left_the_set():
    def shows_reconstructions():
        latents, _ = encode(encoder="mae", patch=8, width=8, depth=1, steps=1)
        return "Reconstructions</h2>" in Path(latents.path, "report.html").read_text()

    ids = photo_folder()
    assert shows_reconstructions()
    put(f"photos/{ids[2]}", 50)
    assert not shows_reconstructions()


def test_a_release_that_is_removed_while_it_is_read_says_so(cli):
    photo_folder()
    train = encode()[0]["train"]
    put("photos/train/cat/new.png", 50)
    encode()
    cli("rm", "photos@1.0.0", "--yes")
    with pytest.raises(DamagedError, match="removed"):
        train.to_numpy()


def test_a_release_that_tfds_cannot_open_is_not_up_to_date():
    photo_folder()
    (file := Path(encode()[0].path, "features.json")).write_bytes(file.read_bytes()[:50])
    with pytest.raises(latentry.LatentryError, match=r"features\.json"):
        encode()


@pytest.mark.extended
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
@pytest.mark.skipif(
    not all(folder.stat().st_mode & stat.S_IXOTH for folder in Path(sys.prefix, "lib").parents),
    reason="other users cannot read this environment",
)
@pytest.mark.weekly
def test_each_member_of_a_group_can_run_a_set_or_is_told_why_not(monkeypatch, request):
    def run(user, code=0):
        put(
            f"photos/train/cat/{(count := len(os.listdir('photos/train/cat')))}_new.png", 50 + count
        )
        result = python("-c", AS_MEMBER, user, code=code, env=os.environ | {"HOME": home})
        assert "Traceback" not in result.err
        return result

    home = tempfile.mkdtemp()  # pytest's own folders are private
    request.addfinalizer(lambda: shutil.rmtree(home))
    os.chown(home, 0, 5000)
    Path(home).chmod(0o2775)
    monkeypatch.chdir(home)
    photo_folder()
    numpy_project()
    for user in (5001, 5002):
        run(user)
    assert latentry.load("photos").version == "1.1.0"
    Path(".latentry/releases/photos").chmod(0o755)
    assert "chmod" in run(5002, code=1).err
