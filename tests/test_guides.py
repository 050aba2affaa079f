"""The guides run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, python

pytestmark = pytest.mark.extended


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"capture_output": True, "text": True, "env": os.environ | {"PATH": path}}
    return subprocess.run(["bash", "-ec", script], check=False, **options)


@pytest.mark.parametrize("guide", sorted((ROOT / "docs/guides").glob("*.md")), ids=lambda p: p.stem)
def test_a_guide(guide):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", guide.read_text(), re.M | re.S)
    assert blocks
    for language, text in blocks:
        if language == "python":
            python("-c", text)
        elif language == "sh":
            assert (done := shell(text)).returncode == 0, done.stderr
        else:  # a console: each command, and what it prints if that is shown
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M):
                done = shell(command)
                assert done.returncode == shown.startswith("Error"), done.stderr
                assert shown in done.stdout + done.stderr
