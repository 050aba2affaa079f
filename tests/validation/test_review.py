"""`latentry review`, and the decisions that are made on a report, in a real browser."""

import io
import json
import re
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

import latentry
from browser import open_page
from latentry.api.review import reviewing
from latentry.sources.review_file import read_decisions
from latentry.store.fs import locate
from latentry.validation.report.review_server import review_server
from regions import write_boxes
from support import (
    background,
    encode,
    first_by_default,
    histogram,
    numpy_project,
    put,
    scene,
    wait_for,
)

MARKUP, FORMULA = 'red/<img src=x onerror="alert(1)">.png', "=cmd(), 'a'.png"
COLOURS = {"red": (255, 60, 60), "blue": (60, 60, 255), "=green": (60, 255, 60)}


def photo(id_, colour, seed):
    Path("photos", id_).parent.mkdir(parents=True, exist_ok=True)
    tinted = np.asarray(scene(seed)) * 0.4 + np.array(COLOURS[colour]) * 0.6
    (image := Image.fromarray(tinted.astype("u1"))).save(Path("photos", id_))
    return image


@pytest.fixture
def dirty():
    for n in range(30):
        photo(f"{[*COLOURS][n % 3]}/{n}.png", [*COLOURS][n % 3], n)
    photo(MARKUP, "blue", 40)
    photo(f"=green/{FORMULA}", "red", 41)
    ImageOps.mirror(Image.open("photos/red/0.png")).save("photos/red/mirrored.jpg", quality=90)
    Path("photos/blue/broken.jpg").write_bytes(b"\xff\xd8\xff")
    return encode(encoder=histogram, size=32, warn={"dead_dimensions": 1})[0]


def update():
    return latentry.update("photos", encoder=histogram)


def classes(latents):
    names = latents.schema.columns["label"].names
    return {row["id"]: names[row["label"]] for row in latents["train"]}


def saved(file="photos.review.csv"):
    return {row["id"]: row["action"] for row in read_decisions(locate(file), None)}


@contextmanager
def served():
    with reviewing("photos", None, None, None) as session:
        server, url = review_server(session, 0)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        with server:
            yield url
            server.shutdown()


def watched(page):
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.accept()))
    page.on("console", lambda m: "Content Security" in m.text and problems.append(m.text))
    return problems


@pytest.mark.parametrize("width", first_by_default(1300, 380))
@pytest.mark.extended
def test_from_a_dirty_set_to_a_clean_release_and_on(dirty, width):
    before = {path: path.read_bytes() for path in Path("photos").rglob("*.*")}
    with open_page(width, 800, has_touch=width < 500) as page:
        problems, status = watched(page), page.locator("footer [role=status]")

        def press(scope, name):
            button = scope.get_by_role("button", name=name, exact=True)
            button.tap() if width < 500 else button.click()

        with served() as url:
            page.goto(url)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            suspects = page.locator("#label_conflicts .item")
            assert set(suspects.locator(".id").all_inner_texts()) == {MARKUP, f"=green/{FORMULA}"}
            press(first := suspects.filter(has_text=MARKUP), "Drop")
            expect(status).to_contain_text("1 decision, saved")
            assert saved() == {MARKUP: "drop"}
            press(page, "Undo")
            expect(status).to_contain_text("0 decisions, saved")
            assert saved() == {}

            first.locator(".picture").click()
            viewer = page.locator("#viewer")
            assert viewer.locator(".location").inner_text() == str(
                Path("photos", MARKUP).absolute()
            )
            assert (
                viewer.locator(".large img").evaluate("async i => (await i.decode(), i.width)")
                > 250
            )
            assert viewer.locator(".tile").count() == 6
            page.keyboard.press("r")
            page.keyboard.press("Escape")
            expect(page.locator("#relabel")).to_be_hidden()
            page.keyboard.press("r")
            expect(page.locator("#relabel select")).to_have_value("blue")
            page.keyboard.press("Enter")
            press(viewer, "Close")
            press(page.locator("#label_conflicts"), "Accept all suggestions")
            press(page.locator("#near_duplicates"), "Accept")
            page.locator("#rejected .picture").focus()
            page.keyboard.press("d")
            expect(status).to_contain_text("4 decisions, saved")

        clean = update()
        assert (clean.report.verdict, clean.report.lists) == ("pass", {})
        assert (classes(clean)[MARKUP], classes(clean)[f"=green/{FORMULA}"]) == ("blue", "red")
        assert len(classes(clean)) == 32
        assert {path: path.read_bytes() for path in Path("photos").rglob("*.*")} == before

        photo("blue/hard.png", "red", 50)
        photo("blue/fine.png", "blue", 51)
        update()
        with served() as url:
            page.goto(url)
            assert page.locator(".item .id").all_inner_texts() == ["blue/hard.png"]
            press(page.locator("#label_conflicts .item"), "Keep")
            expect(status).to_contain_text("5 decisions, saved")
        assert (update().report.lists, problems) == ({}, [])
    Path("photos/red/0.png").unlink()
    assert "red/mirrored.jpg" in classes(update())


@pytest.mark.extended
def test_a_plain_page_downloads_all_decisions(dirty):
    Path("review.csv").write_text("id,action,label,who\nblue/broken.jpg,drop,,=me\n")
    latents = latentry.update("photos", encoder=histogram, review="review.csv")
    with open_page() as page:
        page.goto((latents.path / "report.html").as_uri())
        assert f"latentry flagged photos@{latents.version}" in page.locator("header").inner_text()
        page.get_by_label("Find an id").fill("mirr")
        page.locator(".selected button").click()
        assert page.locator(".location").inner_text() == "photos/red/mirrored.jpg"
        page.keyboard.press("Escape")
        page.locator("#label_conflicts").get_by_role("button", name="Accept all").click()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download decisions").click()
        download.value.save_as("review.csv")
    assert read_decisions(locate("review.csv"), None)[0]["who"] == "=me"
    assert (classes(update())[f"=green/{FORMULA}"], len(saved("review.csv"))) == ("red", 3)


@pytest.mark.extended
def test_accepting_never_drops_the_last_copy(dirty):
    with open_page() as page, served() as url:
        page.goto(url)
        copies = page.locator("#near_duplicates")
        copies.locator(".item").first.get_by_role("button", name="Drop").click()
        copies.get_by_role("button", name="Accept", exact=True).click()
        expect(page.locator("footer [role=status]")).to_contain_text("1 decision, saved")
        expect(copies.get_by_role("button", name="Accept all")).to_be_disabled()
        expect(copies.locator(".state").last).to_have_text("The last copy")
        copies.get_by_role("button", name="Drop all").click()
        expect(page.locator("footer [role=status]")).to_contain_text("2 decisions, saved")
    assert len(classes(update())) == 31


def test_the_page_and_the_command_give_one_answer(cli):
    for n in range(12):
        put(f"photos/train/{n}.png", n, 32)
    shutil.copy("photos/train/0.png", "photos/train/twin.png")
    Path("photos/val").mkdir()
    Image.open("photos/train/0.png").resize((64, 64)).save("photos/val/resized.png")
    page = (encode()[0].path / "report.html").read_text()
    lists = json.loads(re.search('id="data">(.*?)</script>', page)[1])["lists"]
    shown = {
        (id_, each["verdict"])
        for entries in lists.values()
        for _, ids, suggested in entries
        for id_, each in zip(ids, suggested, strict=True)
    }
    dropped = cli("flagged", "photos").out.split()
    assert dropped == cli("flagged", "photos", "--finding", "exact_duplicates").out.split()
    assert shown == {
        ("train/0.png", "drop"),
        ("train/twin.png", "drop"),
        ("val/resized.png", "keep"),
    }
    assert shown == {(row["id"], row["action"]) for row in cli("flagged", "photos", "--json").json}
    assert dropped == ["train/0.png", "train/twin.png"]


@pytest.mark.extended
def test_a_wide_photo_is_whole_and_next_is_in_view():
    for n in range(30):
        put(f"photos/{n}.png", n)
        Image.open(f"photos/{n}.png").resize((400, 100)).save(f"photos/{n}.png")
        shutil.copy(f"photos/{n}.png", f"photos/{n}b.png")
    with open_page(380, 700) as page:
        page.goto((encode()[0].path / "report.html").as_uri())
        section = page.locator("#exact_duplicates")
        size = "async i => (await i.decode(), [i.naturalWidth, i.naturalHeight])"
        assert section.locator("img").first.evaluate(size) == [256, 64]
        section.get_by_role("button", name="Next").click()
        expect(section.locator("figure").first).to_be_in_viewport()


def request(url, method="POST", path=None, **headers):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.hostname, parts.port)
    body = json.dumps([{"id": "train/cat/0.png", "action": headers.pop("action", "drop")}])
    headers = {"Content-Type": headers.pop("kind", "application/json")} | headers
    connection.request(method, path or f"{parts.path}decisions", body, headers)
    status = connection.getresponse().status
    connection.close()
    return status


@pytest.mark.extended
def test_the_command_serves_its_own_page_only(cli):
    for n in range(20):
        put(f"photos/train/cat/{n}.png", n)
    numpy_project()
    cli("run")
    project = Path("latentry.yaml").read_text()
    with background("-m", "latentry", "review", "photos", stdout=subprocess.PIPE, text=True) as run:
        url = run.stdout.readline().strip()
        assert urlsplit(url).hostname == "127.0.0.1"
        refused = [
            request(url, Origin="http://127.0.0.1:1"),
            request(url, Origin="null"),
            request(url, Host="example.invalid"),
            request(url, kind="text/plain"),
            request(url, path="/decisions"),
            request(url, "GET", "/"),
        ]
        assert (set(refused), request(url, action="erase"), saved("pics.review.csv")) == (
            {403},
            409,
            {},
        )
        assert request(url) == 200
        run.send_signal(signal.SIGTERM)
        assert run.wait(20) == 0
    assert cli("run", "--json").json["images"] == 19
    assert Path("latentry.yaml").read_text() == project


def test_only_looking_leaves_no_trace(dirty):
    spec = Path(".latentry/specs/photos.json").read_text()
    with served():
        assert "photos.review.csv" in Path(".latentry/specs/photos.json").read_text()
    assert Path(".latentry/specs/photos.json").read_text() == spec
    assert not Path("photos.review.csv").exists()


@pytest.mark.extended
def test_a_box_is_shown_within_its_image_and_relabelled():
    Path("photos/images").mkdir(parents=True)
    boxes = {}
    for n in range(8):
        image = Image.new("RGB", (600, 200), "grey")
        for place, colour in enumerate(COLOURS):
            image.paste(photo("../part.png", colour, 3 * n + place), (200 * place + 50, 50))
        image.save(f"photos/images/{n}.png")
        boxes[f"{n}.png"] = [(200 * x + 50, 50, 96, 96, name) for x, name in enumerate(COLOURS)]
    boxes["0.png"][0] = (50, 50, 96, 96, "blue")
    path = write_boxes("coco", "photos", boxes, dict.fromkeys(boxes, (600, 200)))
    encode(encoder=histogram, size=32, boxes=path)
    with open_page() as page, served() as url:
        page.goto(url)
        (card := page.locator("#label_conflicts .item").first).locator(".picture").click()
        large = Image.open(
            io.BytesIO(page.request.get(url + page.get_attribute(".large img", "src")).body())
        )
        assert round(large.width / large.height) == 3
        red, _, blue = large.getpixel((50 * large.width // 600 - 2, large.height // 2))
        assert red - blue > 100  # the yellow outline
        page.keyboard.press("Escape")
        card.get_by_role("button", name=re.compile("red")).first.click()
        wait_for(saved)
    assert classes(update())["images/0.png#xywh=50,50,96,96"] == "red"
