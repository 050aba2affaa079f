"""After any history of edits and losses, the plan predicts the run. The run is the judge."""

import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

import latentry
from latentry.api.run import forecast_set, run_set
from latentry.project.loading import load_project
from latentry.schemas.project import LatentsSpec
from latentry.store.cleanup import collect_garbage
from latentry.store.layout import Store
from support import SCALE, flip_bit, numpy_project, photo_folder, put

KEYS = {
    "images": {
        "max_rejected": [0, 0.15, 0.9],
        "keep_tensors": [True, False],
        "limit": [5],
        "exclude": ["*1.png"],
        "classes": [["dog", "cat"]],
        "splits": [{"train": 0.5, "test": 0.5}],
        "pattern": ["*/{label}/*"],
    },
    "encoder": {"size": [8, 128], "encoder_version": ["1.0.0", "7.0.0"]},
    "latents": {
        "output": ["missing"],
        "dtype": ["float16"],
        "precision": ["tf32", "mixed_float16"],
        "runtime": ["native"],
        "mirror": [True],
        "buckets": [{"size": 16, "step": 8}],
        "views": [{"flip": True}],
        "shards": ["append"],
        "batch_size": [2],
        "version": ["1.0.0", "9.0.0"],
        "notes": ["New."],
        "description": ["Pets."],
        "validation": [
            {"sample": 16},
            {"thumbnails": False},
            {"block": {"class_imbalance": 1.2}},
            {"block": {"exact_duplicates": 0, "removed_images": 0}},
        ],
        "auto_update": [True],
    },
}


class History:
    """Each public method is one thing that happens to a project."""

    def __init__(self, chance):
        self._chance, self._store = chance, Store.at(".latentry")
        photo_folder(count=8)
        self.reset_the_keys()

    def _pick(self, options):
        return self._chance.choice(sorted(options, key=str))

    def _files(self, folder, pattern="*"):
        files = sorted(path for path in Path(folder).rglob(pattern) if path.is_file())
        return self._chance.sample(files, min(len(files), 1))

    def _new_path(self):
        return Path("photos", self._pick(["train/cat", "val/dog"]), f"x{self._pick('012')}.png")

    def _write_project(self):
        images = {"path": "photos", "max_rejected": 0.3, **self._keys["images"]}
        numpy_project(images=images, **self._keys["encoder"], **self._keys["latents"])

    def add_or_edit_an_image(self):
        put(self._new_path(), self._pick(range(50, 54)), self._pick([12, 16]))

    def add_a_corrupt_image(self):
        put(path := self._new_path(), self._pick(range(50, 54)))
        path.write_bytes(path.read_bytes()[:100])

    def move_or_delete_an_image(self):
        for file in self._files("photos", "x*"):
            file.rename(self._new_path()) if self._chance.random() < 0.5 else file.unlink()

    def change_the_weights(self):
        numpy_project(scale=self._pick([1, 2, 3]))
        self._write_project()

    def set_a_key(self):
        section, key = self._pick((section, key) for section in KEYS for key in KEYS[section])
        self._keys[section][key] = self._pick(KEYS[section][key])
        self._write_project()

    set_another_key = set_a_third_key = set_a_key

    def reset_the_keys(self):
        self._keys = {section: {} for section in KEYS}
        self._write_project()

    def lose_a_cache(self):
        shutil.rmtree(Path(".latentry", self._pick(["cache", "scans", "outputs", "indexes"])), True)

    def empty_a_cached_file(self):
        for file in self._files(Path(".latentry", self._pick(["cache", "scans", "outputs"]))):
            file.write_bytes(b"")

    def collect_garbage(self):
        collect_garbage(self._store, dry_run=False)

    def retract_or_damage_the_release(self):
        releases = self._store.releases("photos")
        for version in releases.usable()[-1:]:
            if self._chance.random() < 0.7:
                releases.retract(version, "Faulty.")
            else:
                flip_bit(*self._files((releases.folder / version).url, "*.tfrecord-*"), 30)


def attempt(action):
    try:
        return action(load_project(), "photos")
    except latentry.LatentryError as error:
        return error


def test_every_key_of_a_set_is_edited():
    assert set(LatentsSpec.model_fields) - set(KEYS["latents"]) == {"images", "encoder", "text"}


@pytest.mark.parametrize("seed", range(SCALE))
@pytest.mark.extended
def test_the_plan_predicts_the_run(seed):
    chance, outcomes = random.Random(seed), Counter()
    history = History(chance)
    steps = [name for name, step in vars(History).items() if callable(step) and name[0] != "_"]
    for _ in range(40):
        for step in chance.choices(steps, k=chance.randint(1, 2)):
            print(step)
            getattr(history, step)()
        forecast, run = attempt(forecast_set), attempt(run_set)
        print(history._keys, forecast, sep="\n")
        if isinstance(run, Exception):
            assert isinstance(forecast, latentry.LatentryError), run
            assert isinstance(forecast, latentry.SpecError) == isinstance(run, latentry.SpecError)
            outcomes["fails"] += 1
            if chance.random() < 0.6:
                history.reset_the_keys()
            continue
        assert not isinstance(forecast, Exception), forecast
        assert (forecast.up_to_date, forecast.version) == (not run.new, run.metadata.version)
        assert forecast.images - forecast.rejected == run.metadata.rows
        assert forecast.rejected == run.counts.rejected
        assert forecast.encode == run.counts.encoded
        outcomes["publishes" if run.new else "is up to date"] += 1
    assert len(outcomes) == 3, outcomes
