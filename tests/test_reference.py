"""The manual matches the code, its links resolve, and it stays short."""

import re
import runpy
from urllib.parse import unquote

import pytest
import typer

from latentry.cli import app
from support import ROOT

REFERENCE = ROOT / "docs/reference"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MAX_WORDS = 24_862


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_tables_of_keys_are_current():
    with_tables = runpy.run_path(str(ROOT / "docs/generate_keys.py"))["with_tables"]
    page = (REFERENCE / "keys.md").read_text()
    assert page == with_tables(page), "Run python docs/generate_keys.py"


def test_every_command_is_listed():
    listed = re.findall(r"`(?:latentry )?(\w+)[ `]", (REFERENCE / "commands.md").read_text())
    assert set(typer.main.get_command(app).commands) <= set(listed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_manual_stays_short():
    pages = [*REFERENCE.glob("*.md"), *(ROOT / "docs/guides").glob("*.md")]
    assert sum(len(page.read_text().split()) for page in pages) <= MAX_WORDS
