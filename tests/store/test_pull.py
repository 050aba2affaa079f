"""Copying a release out of its store."""

from pathlib import Path

import latentry
from support import flip_bit, numbered


def test_pull_repairs_its_own_copy_and_leaves_other_folders_alone(cli):
    numbered()
    cli("pull", "rows", "copy")
    flip_bit(next(Path("copy").glob("*.tfrecord*")), 20)
    cli("pull", "rows", "copy")
    assert latentry.load("./copy")["train"].to_numpy()["x"].tolist() == list(range(20))

    numbered(5, name="other")
    assert "other data" in cli("pull", "other", "copy", code=2).err
    cli("verify", "./copy")
