"""The whole graph, with a tiny MAE."""

import json
import os
import shutil
from pathlib import Path

import dagster as dg
import numpy as np
import pytest

import latentry
from latentry.assets import build_definitions
from latentry.cli.demo_project import DEMO
from latentry.project.loading import declared_project
from support import (
    ROOT,
    TINY_MAE,
    flip_bit,
    materialise,
    numpy_project,
    photo_folder,
    put,
    python,
    write_project,
)

MAE = {**TINY_MAE, "train_on": "pics", "notes": "Tiny weights."}
STAGES = [
    "pics/raw_images",
    "pics/enc/preprocessed_tensors",
    "enc/encoder_checkpoint",
    "photos/latent_tfrecords",
    "photos/validation_report",
    "photos/release",
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Each stage materialised alone. Returns the folder, and each asset's metadata."""
    folder = tmp_path_factory.mktemp("built")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        photo_folder()
        write_project(MAE, output="tokens", dtype="bfloat16", notes="First.")
        events = [materialise(key).get_asset_materialization_events() for key in STAGES]
    metadata = [event.materialization.metadata for [event] in events]
    return folder, dict(zip(STAGES, metadata, strict=True))


@pytest.fixture
def project(built):
    shutil.copytree(built[0], ".", dirs_exist_ok=True)


def test_stages_run_alone_and_describe_themselves(built):
    checkpoint, latents = (built[1][key] for key in STAGES[2:4])
    assert checkpoint["version"].value == latents["checkpoint_version"].value == "1.0.0"
    assert checkpoint["digest"].value == latents["checkpoint_digest"].value
    assert checkpoint["loss"].value.startswith("![](data:image/png")
    assert latents["release_notes"].value.startswith("First.")
    assert latents["dagster/row_count"].value == 12
    assert [each.name for each in latents["dagster/column_schema"].schema.columns] == [
        "id",
        "latent",
        "label",
    ]


def test_tensors_are_hdf5_files(built):
    import h5py

    [pack] = built[0].glob(".latentry/cache/pixels/*/*.h5")
    with h5py.File(pack) as file:
        assert (file["pixels"].shape, file["pixels"].dtype) == ((12, 8, 8, 3), np.uint8)


def test_release_holds_rows_labels_and_lineage(project):
    latents = latentry.load("photos")
    train = latents["train"].to_numpy()
    assert latents.splits == {"train": 8, "val": 4}
    assert (train["latent"].shape, train["latent"].dtype.name) == ((8, 4, 8), "bfloat16")
    names = latents.schema.columns["label"].names
    assert [names[n] for n in train["label"]] == [id_.split("/")[1] for id_ in train["id"]]
    assert latents.lineage.checkpoint.training.train_images == 8
    on_disk = json.loads((latents.path / "metadata.json").read_text())["lineage"]["checkpoint"]
    assert (on_disk["name"], on_disk["version"], on_disk["notes"]) == (
        "enc",
        "1.0.0",
        "Tiny weights.",
    )


def test_stock_tfds_and_to_tf_give_the_same_bits(project, tfds):
    latents = latentry.load("photos")
    ours = latents["val"].to_numpy()
    builder = tfds.builder_from_directory(latents.path)
    loaded = tfds.load("photos", split="val", data_dir=latents.path.parent.parent, try_gcs=False)
    for dataset in (builder.as_dataset(split="val"), loaded, latents["val"].to_tf()):
        [theirs] = dataset.batch(100).as_numpy_iterator()
        assert theirs["latent"].tobytes() == ours["latent"].tobytes()
        assert theirs["label"].tolist() == ours["label"].tolist()
    assert builder.info.release_notes == latents.release_notes
    assert builder.info.features["label"].names == ["cat", "dog"]


def test_versions_follow_what_changed_and_notes_accumulate(project, cli):
    assert cli("run", "--json").json["published"] is False
    put("photos/train/cat/new.png", 99)
    minor = cli("run", "--json").json
    assert (minor["version"], minor["encoded"], minor["reused"]) == ("1.1.0", 1, 12)
    write_project(MAE, output=["cls", "mean", "tokens"])
    assert cli("run", "--json").json["version"] == "2.0.0"
    latents = latentry.load("photos")
    assert list(latents.release_notes) == ["1.0.0", "1.1.0", "2.0.0"]
    assert latents.lineage.checkpoint.version == "1.0.0"  # new images do not retrain
    latent = latents["train"][0]["latent"]
    np.testing.assert_allclose(latent["tokens"].mean(0), latent["mean"], atol=1e-6)
    assert [row["version"] for row in cli("ls", "--json").json] == list(latents.release_notes)


def test_a_damaged_candidate_is_not_released(project):
    put("photos/train/cat/new.png", 99)
    materialise(*STAGES[:4])
    flip_bit(next(Path(".latentry/work").glob("*/photos-train*")), 40)
    with pytest.raises(dg.Failure, match="failed its validation"):
        materialise("photos/release")
    result = materialise(*STAGES[4:], raise_on_error=False)
    failed = {
        check.check_name for check in result.get_asset_check_evaluations() if not check.passed
    }
    assert "integrity" in failed
    assert latentry.load("photos").version == "1.0.0"
    materialise("photos/release")  # it writes a new candidate in place of the blocked one
    assert len(latentry.load("photos@1.1.0")["train"].to_numpy()["latent"]) == 9


def test_loading_imports_neither_tensorflow_nor_dagster(project):
    code = "import latentry, sys; latentry.load('photos')['train'].to_numpy(); print(*sys.modules)"
    assert not {"tensorflow", "dagster"} & set(python("-c", code).out.split())


@pytest.mark.extended
def test_ml_dtypes_is_imported_for_bfloat16_alone():
    photo_folder()
    numpy_project()
    code = """
import latentry, sys
from latentry.cli import app
from latentry.schemas import Tensor
app(["run"], standalone_mode=False)
vectors = latentry.load("photos")["train"].to_numpy()["latent"]
assert "ml_dtypes" not in sys.modules
schema = {"x": Tensor(dtype="bfloat16", shape=vectors.shape[1:])}
latentry.save({"x": vectors.round()}, name="halved", schema=schema)
"""
    python("-c", code)
    code = "import latentry; print(latentry.load('halved')['train'].to_numpy()['x'].dtype)"
    assert python("-c", code).out == "bfloat16\n"


@pytest.mark.extended
def test_a_skipped_check_is_not_a_warning_of_dagsters():
    put("photos/only.png", 0)
    numpy_project()
    assert python("-m", "latentry", "run", "--json").err == "Encoding on CPU.\n"
    assert {check.name for check in latentry.load("photos").report.checks if check.skipped} == {
        "distinct"
    }


def test_the_checkout_declares_the_demo():
    declared = declared_project(ROOT / "latentry.yaml")
    assert declared.model_copy(update={"store": DEMO.store}) == DEMO
    dg.Definitions.validate_loadable(build_definitions(declared, store="elsewhere"))


@pytest.mark.extended
def test_demo_learns_the_digits(cli):
    assert "latentry.load('digits@1.0.0')" in cli("demo").out
    latents = latentry.load("digits")
    training = latents.lineage.checkpoint.training
    assert latents.splits == {"train": 1437, "test": 360}
    assert training.held_out_losses[-1][1] <= training.mean_image_loss / 2
    assert cli("run", "--json").json["encoded"] == 0  # the store remembers the spec


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing --name a", "missing does not exist"),
        ("empty --name a", "holds no images"),
        ("photos --name a --size 30 --patch 8", "Use size 24 or 32"),
        ("photos --name a --patch 8 --size 8", "nothing can be masked"),
        ("photos --name a --dtype int8", "dtype should be 'float32', 'float16' or 'bfloat16'"),
        ("photos --name a --version 1.0", "such as 1.0.0"),
        ("photos --name My_Set", "such as my_set"),
        ("photos --name class", "class_latents"),
    ],
)
def test_wrong_calls_get_a_short_error(cli, arguments, message):
    photo_folder()
    Path("empty").mkdir()
    error = cli("encode", *arguments.split(), "--encoder", "mae", code=2).err
    assert message in error
    assert len(error.splitlines()) == 1
    assert not list(Path().glob(".latentry/[rs][ep][le]*/*"))  # no release, and no spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stroe: a", "Unknown key stroe. Did you mean store?"),
        (
            "encoders: {e: {kind: mae, train_on: a, widht: 8}}",
            "encoders.e.widht. Did you mean width?",
        ),
        ("encoders: {e: {kind: mae, train_on: a, preprocess: {szie: 8}}}", "Did you mean size?"),
        ("encoders: {e: {train_on: a}}", "needs a kind"),
        ("latents: {a b: {images: x, encoder: y}}", "such as a_b"),
        ("latents: {a: {images: x, encoder: y}}", "latents.a.images is 'x', which is not declared"),
        ("store: a\nstore: b", "line 2 is not valid YAML: store appears twice"),
        ("images:\n\ta: {path: b}", "Indent with spaces"),
    ],
)
def test_wrong_project_files_get_a_short_error(cli, text, message):
    Path("latentry.yaml").write_text(text)
    assert message in cli("run", code=2).err


def test_a_wrong_path_does_not_wait_for_the_encoder(cli):
    Path("model.py").write_text("open('loaded', 'w')\ndef f(images): return images.mean((1, 2))")
    error = cli("encode", "missing", "--name", "a", "--encoder", "py:model:f", code=2).err
    assert "missing does not exist" in error
    assert not Path("loaded").exists()


def test_a_terminal_that_shows_only_ascii():
    latentry.save([1], name="a", notes="Café")
    assert (
        "Caf\\xe9"
        in python("-m", "latentry", "ls", env=os.environ | {"PYTHONIOENCODING": "ascii"}).out
    )
