from pathlib import Path

import latentry
from browser import dagster_ui
from support import TINY_MAE, photo_folder, wait_for, write_project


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
