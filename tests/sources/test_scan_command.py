"""`latentry scan`, and the source flags that it shares with `encode`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import typer.main

from latentry.cli import app
from latentry.schemas.project import ImagesSpec
from support import indexed, python, write_tree

EXPECTED = """\
5 images in d
  pattern  '{split}/{label}/*'
           '{split}/*' (inferred; correct it with --pattern)
  splits   4 train, 1 test
  classes  2
  columns  caption: optional text
  ignored  1 other file: notes.md.

LABEL  CLASS       TRAIN  TEST
0      cat         2      0
1      dog         2      0
-1     (no label)  0      1

ID                  SPLIT  LABEL  CAPTION
Testing/a.png       test
Training/cat/a.png  train  cat    a cat\\x1b[0m
Training/cat/b.png  train  cat
Training/dog/a.png  train  dog
Training/dog/b.png  train  dog
"""


def test_what_it_prints(cli):
    write_tree("d", "Training/{cat,dog}/{a,b}.png", "Testing/a.png")
    Path("d/Training/cat/a.txt").write_text("a cat\x1b[0m")
    Path("d/notes.md").write_text("")
    assert cli("scan", "d").out == EXPECTED
    assert os.listdir() == ["d"]


def test_it_agrees_with_the_index(cli):
    write_tree("d", "{train,val}-{0,1}.tar/{a,b}/{x,y,z}.png")
    flags = ["--where", "label=a", "--exclude", "z.png", "--limit", 6, "--splits", "train=1,dev=1"]
    summary = cli("scan", "d", *flags, "--json").json
    options = {"where": {"label": "a"}, "exclude": "z.png", "limit": 6}
    index = indexed("d", **options, splits={"train": 1, "dev": 1})[1]
    assert (summary["splits"], tuple(summary["classes"])) == (index.splits, index.labels)
    left_out = {item["option"]: item["count"] for item in summary["ignored"]}
    assert left_out == index.left_out == {"exclude": 8, "where": 8, "limit": 2}


def test_it_opens_no_image_and_imports_no_framework():
    write_tree("d", "{cat,dog}/a.png")
    watch = (
        "import atexit, sys; from latentry.cli import main; opened = []; "
        "sys.addaudithook(lambda event, args: event == 'open' and opened.append(str(args[0]))); "
        "atexit.register(lambda: print([f for f in opened if f.endswith('.png')], "
        "{'dagster', 'tensorflow'} & set(sys.modules))); main()"
    )
    assert python("-c", watch, "scan", "d").out.endswith("[] set()\n")


def test_every_key_is_a_flag():
    commands = typer.main.get_command(app).commands
    keys = set(ImagesSpec.model_fields) - {"path", "builtin"}
    assert keys <= {each.name for each in commands["encode"].params}
    assert keys - {each.name for each in commands["scan"].params} == {
        "max_rejected",
        "keep_tensors",
    }


def test_json_has_no_value_that_only_python_reads(cli):
    np.savez("rows.npz", images=np.zeros((2, 8, 8, 3), "uint8"), depth=[np.inf, np.nan])
    text = cli("scan", "rows.npz", "--json").out
    examples = json.loads(text, parse_constant=pytest.fail)["examples"]
    assert [row["depth"] for row in examples] == ["Infinity", "NaN"]


def test_h_is_short_for_help(cli):
    assert cli("scan", "-h").out == cli("scan", "--help").out
