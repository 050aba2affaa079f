"""The README and the guides run as they are written.

A page's blocks run in order, in one folder. Their language says how:

    sh       in bash, without the lines that install or serve
    console  each `$ ` command, which must print what is shown, and fail if that starts with Error
    python   in one process with the Python blocks next to it
    text     is what the Python block before it prints
    yaml     is written to the file that its first line names

In output, `...` stands for anything. A page that links to first-set.md gets its sample images.
"""

import os
import re
import shutil
import subprocess
import sys
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import pytest
from filelock import FileLock
from markdown_it import MarkdownIt

from latentry.encoders.huggingface.repository import HubRepository
from support import ROOT, python

PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]}
# These run in an empty store too. They start from first-set's, which spares each 30 s of encoding.
SAME_LATENTS = {"README", "choosing", "classifier", "dagster", "search", "sharing", "subset"}
NOT_RUN = re.compile(
    r"^(pip install [^&;|#\n]+(&& pytest)?|latentry (ui|review)\b[^&;|#\n]*) *(#.*)?$", re.M
)
END_OF_BLOCK = "\f"


class Block(NamedTuple):
    language: str
    text: str


def blocks_of(markdown):
    """Return the code blocks, and refuse any that would not be run or checked."""
    tokens = MarkdownIt().parse(markdown)
    assert "<pre" not in markdown, "Write code in a fence."
    blocks = [Block(t.info, t.content) for t in tokens if t.type in ("fence", "code_block")]
    assert blocks, "There is no code."
    for before, (language, text) in pairwise([Block("", ""), *blocks]):
        is_tested = {
            "sh": True,
            "python": True,
            "console": text.startswith("$ "),
            "text": before.language == "python",
            "yaml": re.match(r"# \S+\.yaml\n", text),
        }
        assert is_tested.get(language), f"This block would not be tested:\n{text}"
    return blocks


def assert_shows(shown, output):
    parts = map(re.escape, shown.split("..."))
    assert re.search(".*".join(parts), output, re.S), f"Expected:\n{shown}\nGot:\n{output}"


def shell(script, code=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "BROWSER": "true"}
    command = ["bash", "-eo", "pipefail", "-c", NOT_RUN.sub("", script)]
    done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def run_python(blocks):
    script = "".join(
        f"{text if language == 'python' else ''}print(end={END_OF_BLOCK!r})\n"
        for language, text in blocks
    )
    printed = python("-c", script).out.split(END_OF_BLOCK)
    for (language, text), output in zip(blocks[1:], printed, strict=False):
        if language == "text":
            assert_shows(text, output)


def run_block(language, text):
    if language == "sh":
        shell(text)
    elif language == "yaml":
        Path(text.split()[1]).write_text(text)
    else:
        for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
            command, _, shown = step.partition("\n")
            assert_shows(shown, shell(command, code=shown.startswith("Error")))


def run(blocks):
    for is_python, group in groupby(blocks, lambda block: block.language in ("python", "text")):
        if is_python:
            run_python(list(group))
        else:
            for block in group:
                run_block(*block)


def copy_first_set(tmp_path_factory):
    """Run first-set.md once for all workers, and copy the folder that it leaves."""
    base = tmp_path_factory.getbasetemp()
    done = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "first-set"
    with FileLock(done.with_suffix(".lock")):
        if done.exists():
            shutil.copytree(done, ".", dirs_exist_ok=True)
        else:
            run(blocks_of(PAGES["first-set"].read_text()))
            shutil.copytree(".", done)


@pytest.mark.extended
@pytest.mark.parametrize("name", PAGES)
def test_a_guide(name, tmp_path_factory, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setenv("HF_HOME", constants.HF_HOME)  # which would move with the cache
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    markdown = PAGES[name].read_text()
    if name == "zero-shot":  # some mirrors of the hub have no image-text model
        repo = re.search(r'"hf:(.+?)"', markdown)[1]
        if not HubRepository(repo, None).find("open_clip_config.json"):
            pytest.skip(f"the hub does not serve {repo}")
    if name == "first-set" or name in SAME_LATENTS:
        copy_first_set(tmp_path_factory)
    elif "first-set.md)" in markdown:
        run(blocks_of(PAGES["first-set"].read_text())[:1])
    if name != "first-set":
        run(blocks_of(markdown))


@pytest.mark.parametrize("name", PAGES)
def test_a_guide_has_no_untested_block(name):
    blocks_of(PAGES[name].read_text())


@pytest.mark.parametrize(
    "markdown",
    [
        "```py\nwrong\n```",
        "```\nwrong\n```",
        "~~~bash\nwrong\n~~~",
        "    wrong",
        "- item\n  ```bash\n  wrong\n  ```",
        "<pre>wrong</pre>",
        "```console\nwrong\n```",
        "```text\nwrong\n```",
        "```yaml\nwrong: 1\n```",
        "```sh\npip() { :; }\npip install . && false\n```",
        "```sh\nlatentry() { :; }\nlatentry ui; false\n```",
        "```python\nprint(1)\n```\n```python\nprint(2)\n```\n```text\n1\n```",
    ],
)
def test_wrong_code_cannot_hide(markdown):
    with pytest.raises(AssertionError):
        run(blocks_of(f"```sh\ntrue\n```\n\n{markdown}\n"))
