"""Generated layouts are read correctly. With clutter, they are that or asked about."""

import posixpath
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from latentry.images.pictures import image_bytes
from latentry.sources.question import AmbiguousSourceError
from support import SCALE, mask, picture, placed, readings, understood, write_tar

PHOTO, MASK = (image_bytes(make(0, 8), "png") for make in (picture, mask))
SPELLINGS = [
    {"train": "train", "val": "val", "test": "test"},
    {"Training": "train", "Testing": "test"},
    {"TRAIN": "train", "Valid": "valid"},
    {"training_set": "train", "test_set": "test", "dev_set": "dev"},
    {"seg_train": "train", "seg_test": "test"},
    {"train2017": "train", "val2017": "val", "test2017": "test"},
    {"train": "train", "dev": "dev", "eval": "eval"},
    {"TrainImages": "train", "TestImages": "test"},
    {"cars-train": "train", "cars-validation": "validation"},
    {"trainset": "train", "testset": "test"},
    {"Train Data": "train", "Evaluation Data": "eval"},
]
CLASSES = ["cat", "dog", "train", "test_tube", "bullet_train", "0", "10", "Crème", "photo", "n01"]
WRAPPERS = st.lists(st.sampled_from(["data", "images", "My Set", "archive (1)", "v2"]), max_size=2)


@st.composite
def trees(draw):
    """Folders, each with its right split and class."""
    spellings = draw(st.sampled_from([{None: "train"}, *SPELLINGS]))
    classes = draw(
        st.just([None]) | st.lists(st.sampled_from(CLASSES), min_size=2, max_size=4, unique=True)
    )
    assume({*classes} != {"train", "test_tube"})  # nothing tells these from train and test_ood
    above, doubled, inner = (
        draw(WRAPPERS),
        draw(st.booleans()),
        draw(st.sampled_from([[], ["images"]])),
    )
    class_first = draw(st.booleans())
    between = draw(WRAPPERS) if classes[0] else []
    if None in spellings and not classes[0]:
        inner = ["images"]
    folders = {}
    for number, (spelling, split) in enumerate(spellings.items()):
        # A later split may lack some classes.
        present = classes[: draw(st.integers(1, len(classes)))] if number else classes
        for class_ in present:
            own = [spelling] * (1 + doubled)
            levels = [class_, *own] if class_first else [*own, *between, class_]
            folders["/".join(filter(None, [*above, *levels, *inner]))] = (split, class_)
    return folders


def write(source, members, form):
    if form == "tar":
        write_tar(source, members)
    elif form == "hdf5":
        with h5py.File(source, "w") as file:
            file.update({path: np.frombuffer(data, "u1") for path, data in members.items()})
    else:
        for path, data in members.items():
            (source / path).parent.mkdir(parents=True, exist_ok=True)
            (source / path).write_bytes(data)


@settings(max_examples=70 * SCALE)
@given(trees(), st.sampled_from(["folder", "tar", "hdf5"]), st.data())
def test_plain_trees_are_read_correctly_without_a_question(folders, form, data):
    sizes = {folder: data.draw(st.sampled_from([2, 2, 3, 12])) for folder in folders}
    members = {f"{folder}/{n}.png": PHOTO for folder in folders for n in range(sizes[folder])}
    with TemporaryDirectory(dir=".") as root:
        write(source := Path(root, "source"), members, form)
        found = placed(source)
        understood(source)
    id_of = "source/{}/0" if form == "hdf5" else "{}"
    assert found == {id_of.format(path): folders[path.rpartition("/")[0]] for path in members}


NAMES = st.text("bcdfghjkqwxz", min_size=4, max_size=6)
CLUTTER = st.sets(st.sampled_from(["stray", "masks", "link", "lists"]), min_size=1)


def masks_of(draw, paths):
    name = "m" + draw(NAMES)
    place = draw(
        st.sampled_from(
            [
                lambda folder, stem: f"{name}/{folder}/{stem}.png",
                lambda folder, stem: f"{folder}/{name}/{stem}.png",
                lambda folder, stem: f"{folder}/{stem}_{name}.png",
                lambda folder, stem: f"{folder}/{stem}.gif",
            ]
        )
    )
    return {place(*posixpath.split(path.removesuffix(".png"))): MASK for path in paths}


def stray_for(draw, paths):
    """A figure in a folder at any level above the first that divides the images."""
    above = posixpath.commonpath([posixpath.dirname(path) for path in paths]).split("/")
    folder = above[: draw(st.integers(0, len(above)))]
    own = draw(st.lists(NAMES | st.sampled_from(["docs", "assets"]), max_size=2))
    return "/".join(filter(None, [*folder, *own, "overview.jpg"]))


@settings(max_examples=12 * SCALE)
@given(trees(), CLUTTER, st.data())
@pytest.mark.extended
def test_cluttered_trees_are_read_correctly_or_a_right_reading_is_offered(folders, clutter, data):
    paths = [f"{folder}/{6 * k + n}.png" for k, folder in enumerate(folders) for n in range(6)]
    truth = {path: folders[path.rpartition("/")[0]] for path in paths}
    members = dict.fromkeys(paths, PHOTO)
    if "masks" in clutter:
        members |= masks_of(data.draw, paths)
    if "stray" in clutter:
        members[stray_for(data.draw, paths)] = PHOTO
    if "lists" in clutter:
        if {split for split, _ in truth.values()} == {"train"}:
            truth |= {path: ("test", truth[path][1]) for path in paths[::3]}
        spell = data.draw(st.sampled_from([str, posixpath.basename, lambda p: Path(p).stem]))
        for path, (split, _) in truth.items():
            name = f"lists/{split}.txt"
            members[name] = members.get(name, b"") + f"{spell(path)}\r\n".encode()
    form = "folder" if "link" in clutter else data.draw(st.sampled_from(["folder", "tar"]))
    with TemporaryDirectory(dir=".") as root:
        write(source := Path(root, "source"), members, form)
        if "link" in clutter:
            parts = data.draw(st.sampled_from(paths)).split("/")
            target = "/".join(parts[: data.draw(st.integers(1, len(parts)))])
            (source / ("l" + data.draw(NAMES))).symlink_to(target)
        try:
            offered = [placed(source)]
        except AmbiguousSourceError:
            offered = readings(source)
            assert len(offered) in (2, 3)
    assert truth in offered
