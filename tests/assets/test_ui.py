"""A project of three sets, worked on in a browser."""

import os
import re
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

import latentry
from browser import dagster_ui
from support import TINY_MAE, bucket, onnx_model, photo_folder, put, python, wait_for, write_project
from three_sets import SETS, poison, set_weights, write_three_sets

pytestmark = pytest.mark.extended
expect.set_options(timeout=45_000)

GRAPH = "asset-groups"
UNSYNCED = re.compile(r"^Unsynced \([0-9]+\)")  # the tag, not the word in a description


def version(name):
    return latentry.load(name).version


@pytest.mark.weekly
def test_the_graph_names_the_sets_and_each_release_is_unsynced_when_it_should_be():
    write_three_sets()
    with dagster_ui() as ui:
        ui.open(GRAPH)
        for group in (*SETS, "pets_images", "birds_images", "color_encoder", "edges_encoder"):
            labels = ui.page.get_by_text(group, exact=True)
            expect(labels.nth(1)).to_be_attached()  # in the graph, and in the sidebar

        ui.materialize("locations/latentry.definitions/jobs/pets_color")
        ui.shows("assets/pets/image_source?view=events", "Observed in run")
        ui.materialize(GRAPH)
        ui.launch(lambda: ui.menu("Observe all"))
        assert ui.unsynced() == []

        set_weights("edges", 3)  # and nobody observes
        ui.shows("assets/pets_edges/release", UNSYNCED)
        assert [name for name in ui.unsynced() if "release" in name] == ["pets_edges/release"]
        ui.shows("assets/pets_edges/pending_changes", "Would release pets_edges@2.0.0")
        ui.materialize("assets/pets_edges/release")
        assert (version("pets_edges"), ui.unsynced()) == ("2.0.0", [])

        set_weights("color", 3)
        put("pets/cat/new.png", 50)
        ui.open(GRAPH)
        ui.launch(lambda: ui.menu("Observe all"))
        ui.menu("Materialize unsynced")
        dialog = ui.page.get_by_role("dialog")
        ui.launch(dialog.get_by_role("button", name=re.compile("Materialize [1-9]")).click)
        assert list(map(version, SETS)) == ["2.0.0", "2.1.0", "2.0.0"]
        wait_for(lambda: not ui.unsynced())

        write_three_sets(birds_color={"dtype": "float16"})  # and nobody reloads
        ui.shows("assets/birds_color/latent_tfrecords", UNSYNCED)
        ui.shows("assets/birds_color/release", UNSYNCED)


@pytest.mark.weekly
def test_a_release_of_encode_is_there_with_its_lineage_when_the_ui_opens(cli):
    photo_folder()
    onnx_model("model.onnx")
    command = "encode", "photos", "--name", "pets", "--encoder", "model.onnx"
    cli(*command, "--encoder-notes", "Pooled colours.")
    put("photos/train/cat/new.png", 50)
    cli(*command, "--notes", "For <b>the</b> paper.")
    with dagster_ui() as ui:
        nodes = "{assetNodes {assetKey {path} assetMaterializations {timestamp}}}"
        counts = {
            node["assetKey"]["path"][-1]: len(node["assetMaterializations"])
            for node in ui.query(nodes)["assetNodes"]
        }
        assert counts.pop("release") == 2
        assert {kind for kind in counts if not counts[kind]} == {
            *("image_source", "weights_source", "pending_changes")
        }
        assert ui.unsynced() == []

        ui.open("assets/pets/release")
        expect(ui.row("checkpoint_version")).to_contain_text("1.0.0")
        expect(ui.page.get_by_text("For <b>the</b> paper.").first).to_be_visible()
        assert "1.1.0" in ui.follow(ui.row("report").get_by_role("link").first)
        ui.shows("assets/pets/validation_report?view=checks&checkDetail=finite", "Succeeded")

        ui.open("assets/pets/release?view=lineage&lineageScope=upstream&lineageDepth=5")
        for kind in ("image_source", "raw_images", "latent_tfrecords", "validation_report"):
            expect(ui.page.get_by_text(kind).first).to_be_visible()
        ui.page.get_by_text("encoder_checkpoint").first.click()
        expect(ui.page).to_have_url(re.compile("pets_encoder/encoder_checkpoint"))
        ui.shows("assets/pets_encoder/encoder_checkpoint", "Pooled colours.")
        expect(ui.row("releases")).to_contain_text("pets@1.0.0, pets@1.1.0")

        put("photos/train/cat/newer.png", 51)
        ui.shows("assets/pets/release", UNSYNCED)
        ui.materialize("assets/pets/release")
    assert version("pets") == "1.2.0"


@pytest.mark.weekly
def test_a_blocked_run_explains_itself_and_each_report_is_one_click_away():
    write_three_sets(pets_color={"batch_size": 6})
    with open("color.py", "a") as module:  # as if encoding were slow
        module.write("from latentry.support import progress\nprogress.LOG_EVERY_SECONDS = 0\n")
    job, report = "locations/latentry.definitions/jobs/pets_color", "pets_color/validation_report"
    with dagster_ui() as ui:
        run = ui.materialize(job)
        ui.open(f"runs/{run}?logs=Encoding")
        progress = ui.page.locator("[class*=LogsRowComponents_row]").filter(
            has_text="Encoding: 6 of 12, about"
        )
        expect(progress).to_have_count(1)
        expect(progress).to_contain_text("pets_color__latent_tfrecords")
        ui.open("assets/pets_color/latent_tfrecords?view=checks&checkDetail=split_leaks")
        expect(ui.page.get_by_text("Skipped").first).to_be_visible()

        poison("pets/cat/black.png")
        run = ui.materialize(job, "FAILURE")
        ui.shows(f"runs/{run}?logs=type:STEP_FAILURE", re.compile("NaN or infinity.*cat/black.png"))
        ui.open(f"assets/{report}")
        blocked = ui.row("report").get_by_role("link").first
        assert "Blocked" in ui.follow(blocked)
        blocked_url = blocked.get_attribute("href")

        put("pets/cat/black.png", 50)
        ui.materialize("assets/pets_color/release")
        for asset in (report, "pets_color/release"):
            ui.open(f"assets/{asset}")
            text = ui.follow(ui.row("report").get_by_role("link").first)
            assert "1.1.0" in text
            assert "Blocked" not in text
        assert "Blocked" in ui.page.request.get(blocked_url).text()


def test_a_held_release_shows_why_and_the_launchpad_accepts_it():
    write_three_sets()
    release = "assets/pets_color/release"
    with dagster_ui() as ui:
        ui.materialize("locations/latentry.definitions/jobs/pets_color")
        Path("pets/dog").rename("elsewhere")
        run = ui.materialize(release, "FAILURE")
        ui.shows(f"runs/{run}?logs=type:STEP_FAILURE", "pets_color is held.")
        ui.shows(f"{release}?view=checks&checkDetail=not_held", "The class dog is gone.")
        assert "Held." in ui.follow(ui.row("report").get_by_role("link").first)
        assert version("pets_color") == "1.0.0"
        ui.launch_with(release, {"accept: false": "accept: true"})
        ui.shows(release, "Held, and then accepted")
        ui.shows(f"{release}?view=checks&checkDetail=not_held", "Succeeded")
    assert latentry.load("pets_color").splits == {"train": 6}


@pytest.mark.weekly
def test_the_launchpad_takes_notes_and_the_history_tells_versions_from_other_events():
    write_three_sets()
    release = "assets/pets_color/release"
    with dagster_ui() as ui:

        def launch_with(**fields):
            ui.launch_with(release, {f'{key}: ""': f"{key}: {fields[key]}" for key in fields})

        ui.materialize(GRAPH)
        launch_with(notes="For <b>the</b> paper.")
        ui.shows(f"{release}?view=events", "The notes were not published")
        launch_with(notes="For <b>the</b> paper.", version="1.0.1")
        ui.shows(release, "For <b>the</b> paper.")
        ui.materialize(release)
        ui.shows(f"{release}?view=events", "Nothing to publish: pets_color@1.0.1 is up to date.")
        events = '{assetOrError(assetKey: {path: ["pets_color", "release"]}) {... on Asset {%s}}}'
        found = ui.query(events % "assetMaterializations {runId}")["assetOrError"]
        assert len(found["assetMaterializations"]) == 2

        python("-m", "latentry", "retract", "birds_color", "--reason", "A <i>bad</i> GPU.")
        ui.shows("assets/birds_color/release?view=events", "was retracted: A <i>bad</i> GPU.")
        expect(ui.page.get_by_text(UNSYNCED).first).to_be_visible()
        ui.shows("assets/birds_color/release?view=checks", "Failed")
        releases = "birds_color@1.0.0 (retracted), pets_color@1.0.0, pets_color@1.0.1"
        ui.shows("assets/color/encoder_checkpoint", releases)


@pytest.mark.weekly
def test_a_store_on_s3_and_dask_workers(s3):
    store = bucket().url + "/store"
    write_three_sets({"store": store, "compute": {"workers": 2}})
    with open("color.py", "a") as module:
        module.write(
            "import distributed, os\n"
            "if distributed.Worker._instances: os.makedirs(f'workers/{os.getpid()}', exist_ok=True)"
        )
    with dagster_ui() as ui:
        ui.materialize(GRAPH)
        assert os.listdir("workers")
        put("birds/jay/new.png", 50)
        ui.shows("assets/birds_color/release", UNSYNCED)
        ui.materialize("assets/birds_color/release")
        ui.open("assets/birds_color/release")
        expect(ui.row("path")).to_contain_text(f"{store}/releases/birds_color/1.1.0")
        assert "birds_color" in ui.follow(ui.row("report").get_by_role("link").first)
        wait_for(lambda: not ui.unsynced())
    assert len(latentry.load("birds_color")["train"].to_numpy()["latent"]) == 13
    assert not Path(".latentry").exists()


@pytest.mark.weekly
def test_dagster_dev_opens_a_project_and_shows_the_checkpoint_and_the_notes(cli):
    photo_folder()
    mae = {**TINY_MAE, "train_on": "pics", "version": "3.1.4"}
    write_project(mae, notes="For <b>the</b> paper.")
    cli("init")
    with dagster_ui("dagster", "dev", "--host", "127.0.0.1") as ui:
        ui.shows(GRAPH, "raw_images")  # one set is not folded
        ui.materialize(GRAPH)
        ui.open("assets/photos/latent_tfrecords")
        expect(ui.row("checkpoint_version")).to_contain_text("3.1.4")
        expect(ui.page.get_by_text("For <b>the</b> paper.").first).to_be_visible()
    assert latentry.load("photos").lineage.checkpoint.version == "3.1.4"
    assert Path(".latentry/dagster/history/runs.db").exists()


@pytest.mark.weekly
def test_the_ui_survives_a_typo_and_follows_the_project_to_another_store():
    write_three_sets()
    with dagster_ui() as ui:
        write_three_sets(pets_color={"dtpye": "float16"})
        time.sleep(15)
        ui.shows(GRAPH, "pets_color")
        write_three_sets({"store": "other"})
        wait_for(Path("other/dagster").exists)
        wait_for(ui.is_up)
        ui.materialize("locations/latentry.definitions/jobs/pets_color")
    assert latentry.load("pets_color", store="other").version == "1.0.0"
    assert not Path(".latentry/releases").exists()
