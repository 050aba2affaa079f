"""Releases with `shards: append`, of format version 2. Never write these files again."""

import shutil

import latentry
from support import ROOT, numpy_project, photo_folder, put


def test_they_open_whole_and_a_project_appends_to_them(cli):
    shutil.copytree(ROOT / "tests/format_2/store", ".latentry")
    for version in ("1.0.0", "1.1.0"):
        assert cli("verify", f"photos@{version}", "--json").json["ok"]
    last = latentry.load("photos")["train"][4]
    assert last["id"] == "train/cat/new.png"
    assert last["latent"][:2].tolist() == [0.6495097875595093, 0.5220588445663452]

    photo_folder(count=6)
    put("photos/train/cat/new.png", 50)
    put("photos/val/cat/newer.png", 51)
    numpy_project(size=8, shards="append")
    assert "), 3 shared" in "".join(cli("run"))
