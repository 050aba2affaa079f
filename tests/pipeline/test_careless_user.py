"""Whatever a user does to the files and forgets of the flags, no release harms its readers."""

import os
import random
import shutil
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import latentry
from latentry.sources.question import AmbiguousSourceError
from support import SCALE, first_by_default, pooled, put


class User:
    """Each public method is one thing that the user does. Nothing is ever accepted."""

    def __init__(self, chance, has_split_folders):
        self._chance, self._numbers = chance, count()
        self._splits = ["train", "val"] if has_split_folders else [""]
        self.flags = {"size": 16, "exclude_ids": "dropped.txt", "dtype": "float32", "fit": "pad"}
        self.flags |= {} if has_split_folders else {"splits": {"train": 0.6, "test": 0.4}}
        self.images = {}  # by latent: the number of the image, which an edit does not change
        self.excluded = set()
        Path("dropped.txt").write_text("")
        for split in self._splits:
            for name in ["cat", "dog", "eel"] * (8 // len(self._splits)):
                self._new_image(Path("photos", split, name))

    def _latent(self, file):
        return pooled(np.asarray(Image.open(file), np.float32)[None])[0].tobytes()

    def _new_image(self, folder):
        put(file := folder / f"{(number := next(self._numbers))}.png", number)
        self.images[self._latent(file)] = number

    def _file(self):
        return self._chance.choice(sorted(Path("photos").rglob("*.png")))

    def _folder(self):
        depth = 3 if self._splits[0] else 2
        folders = {file.parent for file in Path("photos").rglob("*.png")}
        return self._chance.choice(sorted(f for f in folders if len(f.parts) == depth))

    def _name(self):
        return f"{self._chance.choice('amz')}_{''.join(self._chance.choices('bcdfg', k=6))}"

    def add_images(self):
        for _ in range(self._chance.randint(1, 5)):
            self._new_image(self._folder())

    def add_a_class(self):
        self._new_image(self._folder().with_name(self._name()))

    def edit_an_image(self):
        number = self.images[self._latent(file := self._file())]
        put(file, next(self._numbers))
        self.images[self._latent(file)] = number

    def rename_a_file(self):
        (file := self._file()).rename(file.with_stem(self._name()))

    def move_a_file(self):
        (file := self._file()).rename(self._folder() / file.name)

    def move_a_file_up(self):
        file = min(self._folder().glob("*.png"))
        file.rename(file.parent.parent / file.name)

    def delete_a_file(self):
        self._file().unlink()

    def rename_a_class(self):
        name = self._name()
        for folder in list(Path("photos").rglob(self._folder().name)):
            folder.rename(folder.with_name(name))

    def move_a_folder_away(self):
        os.renames(self._folder(), f"away/{self._name()}")

    def put_a_file_aside(self):
        os.renames(file := self._file(), f"away/{file.name}")

    def bring_a_file_back(self):
        for file in sorted(Path("away").rglob("*.png"))[:1]:
            file.rename(self._folder() / file.name)

    def exclude_an_image(self):
        self.excluded.add(self.images[self._latent(file := self._file())])
        with open("dropped.txt", "a") as listed:
            print(file.relative_to("photos"), file=listed)


class Reader:
    """Checks each release against all the earlier ones."""

    def __init__(self, user):
        self._user, self._is_train, self._labelled, self._classes = user, {}, set(), []

    def check(self, latents):
        classes = list(latents.schema.columns["label"].names)
        assert all(classes.index(c) == n for n, c in enumerate(self._classes) if c in classes)
        assert len(classes) >= len(self._classes)
        assert latents.version.startswith("1.")
        self._classes = classes
        for split in latents:
            for row in latents[split]:
                image = self._user.images[row["latent"].tobytes()]
                assert self._is_train.setdefault(image, split == "train") == (split == "train")
                assert image not in self._user.excluded
                assert row["label"] >= 0 or image not in self._labelled
                self._labelled |= {image} if row["label"] >= 0 else set()


def save_state(user):
    shutil.rmtree("backup", ignore_errors=True)
    Path("away").mkdir(exist_ok=True)
    for name in ("photos", "away"):
        shutil.copytree(name, f"backup/{name}")
    return Path("dropped.txt").read_text(), set(user.excluded)


def undo(user, state):
    for name in ("photos", "away"):
        shutil.rmtree(name, ignore_errors=True)
        shutil.copytree(f"backup/{name}", name)
    Path("dropped.txt").write_text(state[0])
    user.excluded = set(state[1])


@pytest.mark.parametrize("seed", range(SCALE))
@pytest.mark.parametrize(
    "history",
    [*first_by_default((False, 1), (True, 4)), pytest.param((False, 4), marks=pytest.mark.weekly)],
)
def test_no_release_of_a_careless_user_is_harmful(seed, history):
    has_split_folders, rounds = history
    chance, outcomes = random.Random(seed), Counter()
    reader = Reader(user := User(chance, has_split_folders))
    steps = [name for name in vars(User) if not name.startswith("_")]
    call = {"name": "pets", "encoder": pooled, "quiet": True}
    reader.check(latentry.encode("photos", **call, **user.flags))
    for first in chance.sample(steps * rounds, rounds * len(steps)):
        state = save_state(user)
        # Nothing can recognise an image that gets new content and a new name at once.
        others = [] if first == "edit_an_image" else sorted(set(steps) - {"edit_an_image"})
        print(done := [first, *chance.sample(others, chance.randint(0, bool(others)))])
        for step in done:
            getattr(user, step)()
        remembered = {key: value for key, value in user.flags.items() if chance.random() < 0.8}
        try:
            try:
                latents = latentry.encode("photos", **call, **remembered)
            except AmbiguousSourceError:
                raise
            except latentry.SpecError as error:
                assert "leaves out" in str(error)  # noqa: PT017
                outcomes["refused"] += 1
                latents = latentry.update(**call)
        except latentry.LatentryError as error:
            assert "is held" in str(error) or "may not belong" in str(error)  # noqa: PT017
            assert not all(step.startswith("add") for step in done)
            outcomes["held"] += 1
            undo(user, state)
            continue
        outcomes["published"] += 1
        reader.check(latents)
        if chance.random() < 0.15:  # a trial, and then the whole set again
            reader.check(latentry.update(**call, limit=5))
            reader.check(latentry.update(**call, unset="limit"))
    assert len(outcomes) == 3, outcomes
