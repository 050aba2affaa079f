from pathlib import Path

import dagster as dg
import numpy as np
import pytest

import latentry
from browser import dagster_ui
from latentry.assets import build_definitions
from support import TINY_MAE, numpy_project, photo_folder, python, wait_for, write_project


@pytest.mark.extended
def test_materialising_from_the_ui_shows_the_checkpoint_and_the_notes():
    photo_folder()
    write_project(
        {**TINY_MAE, "train_on": "pics", "version": "3.1.4"}, notes="For <b>the</b> paper."
    )
    with dagster_ui() as (page, url):
        page.goto(f"{url}/locations/latentry.definitions/jobs/photos")
        page.get_by_text("raw_images").first.wait_for()
        page.get_by_role("button", name="Materialize all").click()
        wait_for(Path(".latentry/outputs/photos/release.json").exists, 180)
        page.goto(f"{url}/assets/photos/latent_tfrecords")
        page.get_by_role("row").filter(has_text="checkpoint_version").get_by_text(
            "3.1.4"
        ).wait_for()
        page.get_by_text("For <b>the</b> paper.").first.wait_for()
    assert latentry.load("photos").lineage.checkpoint.version == "3.1.4"


@pytest.mark.extended
def test_a_set_turns_stale_when_its_weights_change_and_not_before():
    photo_folder()
    numpy_project()
    python("-m", "latentry", "run")

    def observe():
        job = build_definitions().resolve_job_def("photos")
        sources = [dg.AssetKey(["enc", "weights_source"]), dg.AssetKey(["pics", "image_source"])]
        with dg.DagsterInstance.from_config(str(Path(".latentry/dagster").absolute())) as instance:
            job.execute_in_process(asset_selection=sources, instance=instance)

    with dagster_ui() as (page, url):

        def stale_status():
            key = '{path: ["photos", "latent_tfrecords"]}'
            query = "{assetNodeOrError(assetKey: " + key + ") {... on AssetNode {staleStatus}}}"
            answer = page.request.post(f"{url}/graphql", data={"query": query}).json()
            return answer["data"]["assetNodeOrError"].get("staleStatus")

        for touched in ("photos/train/cat/0.png", "scale.npy"):
            Path(touched).touch()
        observe()
        assert wait_for(stale_status) == "FRESH"
        np.save("scale.npy", 2.0)
        observe()
        page.goto(f"{url}/assets/photos/latent_tfrecords")
        page.get_by_text("Unsynced").first.wait_for()
