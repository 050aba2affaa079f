"""The report's page, in a real browser."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from browser import open_page
from latentry.schemas.report import Finding, Flag
from latentry.store.layout import Store
from latentry.validation.report import page as pages
from latentry.validation.report.server import PORT_VARIABLE, report_url, serving_reports
from support import encode, first_by_default, free_port, put

ODD = ["=1+1.png", '@a,"b".png', "<b>'x'<script>.png"]


@pytest.fixture
def latents():
    for seed in range(30):
        put(f"photos/{seed}.png", seed)
    for seed, name in enumerate([*ODD, *(f"copy {n}.png" for n in range(11))]):
        shutil.copy(f"photos/{seed}.png", Path("photos", name))
    Path("photos/metadata.csv").write_text(
        "file_name,label\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(30))
    )
    return encode(splits={"train": 0.5, "val": 0.5})[0]


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return Path(download.value.path()).read_text("utf-8-sig")


@pytest.mark.parametrize("width", first_by_default(1300, 380))
@pytest.mark.extended
def test_the_map_and_the_lists(latents, width, monkeypatch):
    monkeypatch.setenv(PORT_VARIABLE, str(free_port()))
    store = Store.at(".latentry")
    with serving_reports(store), open_page(width) as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message))
        file = (latents.path / "report.html").as_uri()
        page.goto(file if width < 500 else report_url(store, "photos", "1.0.0"))
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        points = page.evaluate("JSON.parse(document.getElementById('data').textContent).points")
        point, canvas = next(p for p in points if p["id"] == "20.png"), page.locator("canvas")
        box = canvas.bounding_box()
        position = {"x": point["x"] * box["width"], "y": point["y"] * box["height"]}
        canvas.hover(position=position)
        assert page.locator(".tooltip .id").inner_text() == "20.png"
        assert page.locator(".tooltip img").evaluate(
            "async i => (await i.decode(), i.naturalWidth)"
        )
        canvas.click(position=position)
        rows = {row["id"]: row["latent"] for split in latents.values() for row in split}
        offsets = np.array(list(rows.values())) - np.mean(list(rows.values()), 0)
        cosines = offsets @ offsets[list(rows).index("20.png")] / np.linalg.norm(offsets, axis=1)
        shown = page.locator(".neighbours .id").all_inner_texts()
        by_id = dict(zip(rows, cosines, strict=True))
        np.testing.assert_allclose([by_id[id_] for id_ in shown], np.sort(cosines)[-2:-12:-1], 1e-4)

        drawings = set()
        for colouring, entry in (("label", "no label"), ("split", "val"), ("flag", "no flag")):
            page.get_by_label("Colour by").select_option(colouring)
            assert entry in page.locator(".legend").inner_text()
            drawings.add(canvas.evaluate("canvas => canvas.toDataURL()"))
        assert len(drawings) == 3

        page.locator("header").get_by_role("link", name="Exact duplicates").click()
        section = page.locator(":target")
        assert section.locator("figure").count() == 12
        section.get_by_role("button", name="Next").click()
        assert section.locator(".range").inner_text() == "13 to 14 of 14"
        ids = [id_ for flag in latents.report.lists["exact_duplicates"] for id_ in flag.ids]
        assert section.locator(".id").all_inner_texts() == ids[24:]

        table = downloaded(page, section.get_by_role("button", name="Download CSV"))
        cells = [row["id"] for row in csv.DictReader(table.splitlines())]
        assert cells == [f"'{id_}" if id_[0] in "=@" else id_ for id_ in ids]
        assert {*ODD} < {*ids}
        rows = csv.DictReader(table.splitlines())
        dropped = [row["id"].removeprefix("'") for row in rows if row["action"] == "drop"]
        assert sorted(dropped) == latents.report.flagged()

        section.get_by_role("button", name="Copy ids").click()
        page.evaluate("document.body.append(document.createElement('textarea'))")
        page.locator("textarea").press("Control+V")
        assert page.locator("textarea").input_value().splitlines() == ids[1::2]
        assert problems == []


@pytest.mark.extended
def test_a_million_flagged_ids_fit_in_the_page(latents):
    ids = tuple(f"train/<&>/{n:030}.jpg" for n in range(1_000_000))
    pairs = [Flag(ids=ids[n : n + 2], drop=ids[n : n + 1]) for n in range(0, 40_000, 2)]
    lists = {"near_duplicates": pairs, "exact_duplicates": [Flag(ids=ids, drop=ids[1:])]}
    lists["removed_images"] = [Flag(ids=ids)]
    findings = [
        Finding(name=name, status="warn", value=1, threshold=0, summary="", flags=flags)
        for name, flags in lists.items()
    ]
    report = latents.report.model_copy(update={"findings": findings})
    html = pages.render(report, Store.at(".latentry").releases("photos").latest().metadata)
    assert len(html) + pages.THUMBNAIL_BYTES + 1_000_000 < 15_000_000  # the last for the map
    assert html.count(b"This page has room for the first") == 3


def test_thumbnails_keep_to_their_budget(monkeypatch):
    monkeypatch.setattr("latentry.pipeline.validation_report.pictures.THUMBNAIL_BYTES", 2000)
    for seed in range(30):
        put(f"photos/{seed}.png", seed)
    assert 0 < (encode()[0].path / "report.html").read_text().count("image/webp") < 15


@pytest.mark.extended
def test_without_thumbnails_the_page_works_and_has_no_image():
    for seed in range(6):
        put(f"photos/{seed}.png", seed % 5)
    file = encode(thumbnails=False)[0].path / "report.html"
    assert "data:image" not in file.read_text()
    with open_page() as page:
        page.goto(file.as_uri())
        assert page.locator(".neighbours button").count() == 5
        assert page.locator("#exact_duplicates .id").all_inner_texts() == ["0.png", "5.png"]
        assert page.locator(".thumb").count() == 0
