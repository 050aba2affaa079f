from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import dagster as dg
import pytest

from latentry.store.layout import Store
from latentry.validation.report.server import PORT_VARIABLE, reports_port, serving_reports
from support import free_port, put
from three_sets import latest, launch, poison, write_three_sets


@pytest.fixture
def get(monkeypatch):
    monkeypatch.setenv(PORT_VARIABLE, str(port := free_port()))

    def request(url, **headers):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", urlsplit(url).path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    write_three_sets()
    with serving_reports(Store.at(".latentry")):
        yield request


@pytest.mark.extended
def test_each_event_links_to_its_own_report(get, cli):
    with dg.DagsterInstance.ephemeral() as instance:
        launch(instance, "pets_color/release")
        poison("pets/cat/black.png")
        launch(instance, "pets_color/release")
        Path("pets/cat/black.png").unlink()
        launch(instance, "pets_color/release")
        assert "Blocked" not in Path(".latentry/reports/pets_color.html").read_text()
        put("pets/cat/new.png", 50)
        launch(instance, "pets_color/release")
        reports, releases = (
            [each["report"] for each in latest(instance, f"pets_color/{stage}")][::-1]
            for stage in ("validation_report", "release")
        )
    first, second = (
        Path(f".latentry/releases/pets_color/{v}/report.html") for v in ("1.0.0", "1.1.0")
    )
    assert [get(url)[1] for url in releases] == [first.read_text(), second.read_text()]
    pages = [get(url)[1] for url in reports]
    assert "Blocked" in pages.pop(1)
    assert pages == [first.read_text(), first.read_text(), second.read_text()]
    cli("gc")
    assert [get(url)[0] for url in reports] == [200, 404, 200, 200]


def test_nothing_but_reports_is_served(get, cli):
    cli("run", "pets_color")
    assert get("/pets_color/1.0.0")[0] == 200
    for path in (
        "/",
        "/pets_color/2.0.0",
        "/pets_color/1.0.0/metadata.json",
        "/releases/pets_color/1.0.0/report.html",
        "/pets_color/../../latentry.yaml",
        "/pets_color/%2e%2e",
    ):
        assert get(path)[0] == 404
    assert get("/pets_color/1.0.0", Host="example.com")[0] == 403


def test_a_taken_port_is_named(get, cli):
    assert PORT_VARIABLE in cli("ui", "--reports-only", code=2).err
    port = reports_port(Store.at(".latentry"))
    assert f"Cannot listen on port {port}" in cli("ui", "--port", port, code=2).err


def test_the_report_of_a_retracted_release_says_so(get, cli):
    cli("run", "pets_color")
    cli("retract", "pets_color", "--reason", "A <b>bad</b> GPU.")
    assert (
        "pets_color@1.0.0 was retracted: A &lt;b&gt;bad&lt;/b&gt; GPU."
        in get("/pets_color/1.0.0")[1]
    )
