"""The user's own encoder is identified by its code and weights, and by nothing else."""

import os
import shutil
import sqlite3
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import latentry
from latentry import LatentryError, SpecError
from support import (
    ROOT,
    by_id,
    encode,
    materialise,
    numpy_project,
    onnx_model,
    photo_folder,
    pooled,
    put,
    python,
    write_project,
)

DARK_HELPER = """
def lift(images):
    images = images.copy()
    images[images.mean((1, 2, 3)) < 10] += {lift}
    return images

def encode(images):
    return lift(images).mean((1, 2))
"""


@pytest.fixture(autouse=True)
def ids():
    return photo_folder(count=4)


def outcome(encoder, **options):
    latents, counts = encode(encoder=encoder, **options)
    return latents.version, counts.encoded


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


def scaled(gain):
    return f"def encode(images):\n    return images.mean((1, 2)) * {gain}\n"


@pytest.mark.parametrize("version", [None, "2.0.0"])
def test_a_small_change_to_a_bfloat16_closure(version):
    def closure(weights):
        return lambda images: (pooled(images) @ weights).astype(ml_dtypes.bfloat16)

    weights = np.random.default_rng(0).normal(size=(12, 8)).astype(np.float32)
    assert outcome(closure(weights)) == ("1.0.0", 4)
    assert outcome(closure(weights.copy())) == ("1.0.0", 0)
    assert outcome(closure(weights * 1.007), encoder_version=version) == ("2.0.0", 4)


@pytest.mark.parametrize("version", [None, "2.0.0"])
def test_an_edit_to_a_helper_that_the_probe_cannot_see(version):
    Image.new("RGB", (16, 16), (2, 2, 2)).save("photos/train/cat/dark.png")
    write("model.py", DARK_HELPER.format(lift=1))
    encode(encoder="py:model:encode")
    write("model.py", DARK_HELPER.format(lift=5))
    latents, counts = encode(encoder="py:model:encode", encoder_version=version)
    assert (latents.version, counts.encoded) == ("2.0.0", 5)
    assert by_id(latents)["train/cat/dark.png"].tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    "model",
    [
        "from helpers import gain\ndef encode(x): return x.mean((1, 2)) * gain(x)",
        "import helpers\ndef encode(x): return x.mean((1, 2)) * helpers.gain(x)",
        "def encode(x):\n    from helpers import gain\n    return x.mean((1, 2)) * gain(x)",
    ],
)
def test_an_edit_in_another_of_the_users_modules(model):
    write("model.py", model)
    write("helpers.py", "def gain(x): return 1 if len(x) < 999 else 2\ndef unused(): return 1")
    assert outcome("py:model:encode") == ("1.0.0", 4)
    write("helpers.py", "def gain(x): return 1 if len(x) < 999 else 2\ndef unused(): return 2")
    assert outcome("py:model:encode") == ("1.0.0", 0)
    write("helpers.py", "def gain(x): return 1 if len(x) < 999 else 3\ndef unused(): return 2")
    assert outcome("py:model:encode") == ("2.0.0", 4)


def test_comments_threads_and_names_do_not_count(cli):
    model = (
        "import numpy\nW = numpy.random.default_rng(0).random((768, 64), 'f')\n"
        "def encode(images):\n{}    return images.reshape(len(images), -1) @ W\n"
    )
    write("model.py", model.format(""))
    first = encode(encoder="py:model:encode")[0].lineage.checkpoint
    write("model.py", "# Mine.\n\n" + model.format('    """Project."""\n    # Flatten.\n'))
    command = ["encode", "photos", "--encoder", "py:model:encode", "--size", "16", "--json"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    rerun = python("-m", "latentry", *command, "--name", "photos", env=one_thread).json
    assert (rerun["published"], rerun["encoded"]) == (False, 0)
    assert cli(*command, "--name", "twin").json["encoded"] == 0
    assert latentry.load("twin", checkpoint=first.ref).lineage.checkpoint.digest == first.digest
    elsewhere = encode(encoder="py:model:encode", store="elsewhere")[0]
    assert elsewhere.lineage.checkpoint.digest == first.digest


@pytest.mark.parametrize("reference", ["py:{}/enc.py:encode", "py:{}.enc:encode"])
def test_a_path_runs_the_file_that_it_names(ids, reference):
    write("v1/enc.py", "from gain import GAIN\n" + scaled("GAIN"))
    write("v1/gain.py", "GAIN = 1")
    if "/" not in reference:
        write("v1/enc.py", "from .gain import GAIN\n" + scaled("GAIN"))
    first = by_id(encode(encoder=reference.format("v1"))[0])[ids[0]]
    with pytest.raises(SpecError, match="Cannot load v2"):
        encode(encoder=reference.format("v2"))
    shutil.copytree("v1", "v2")
    write("v2/gain.py", "GAIN = 2")
    second = encode(encoder=reference.format("v2"))[0]
    assert second.lineage.checkpoint.origin == reference.format("v2")
    np.testing.assert_allclose(by_id(second)[ids[0]], first * 2)


def test_a_weights_file_that_is_replaced_after_the_module_read_it(ids, monkeypatch):
    numpy_project()
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "model", raising=False)
    import model

    monkeypatch.setitem(sys.modules, "model", model)
    os.remove("latentry.yaml")
    first = by_id(encode(encoder=model.encode, weights=["scale.npy"])[0])[ids[0]]
    np.save("scale.npy", 3.0)
    with pytest.raises(LatentryError, match="may still hold the old weights"):
        encode(encoder=model.encode, weights=["scale.npy"])
    again = encode(encoder="py:model:encode", weights=["scale.npy"])[0]
    np.testing.assert_allclose(by_id(again)[ids[0]], first * 3, rtol=1e-6)


def test_weights_takes_objects():
    tree = {"layer": {"kernel": np.ones(3)}}
    assert outcome(pooled, weights=tree) == ("1.0.0", 4)
    assert outcome(pooled, weights=[tree]) == ("1.0.0", 0)
    tree["layer"]["kernel"][1] = 2
    assert outcome(pooled, weights=tree) == ("2.0.0", 4)


def test_state_that_cannot_be_inspected_is_named_once_and_follows_the_version(capfd):
    native = sqlite3.connect(":memory:")

    def encoder(images):
        return pooled(images) if native else None

    assert outcome(encoder) == ("1.0.0", 4)
    assert capfd.readouterr().err.count("sqlite3.Connection") == 1
    assert outcome(encoder) == ("1.0.0", 0)
    assert "Cannot inspect" not in capfd.readouterr().err
    assert outcome(encoder, encoder_version="2.0.0") == ("2.0.0", 4)
    assert outcome(encoder) == ("2.0.0", 0)


def test_the_probe_catches_a_change_that_cannot_be_inspected(monkeypatch):
    def encoder(images):
        return pooled(images) * float(os.environ["GAIN"])

    runs = {"1": ("1.0.0", 4), "1.000001": ("1.0.0", 0), "1.01": ("2.0.0", 4), "1.0": ("3.0.0", 0)}
    for gain, expected in runs.items():
        monkeypatch.setenv("GAIN", gain)
        assert outcome(encoder) == expected


def test_a_call_counter_and_lazy_weights_are_not_changes():
    class Lazy:
        def __init__(self):
            self.calls, self.weights = 0, None

        def __call__(self, images):
            self.calls += 1
            if self.weights is None:
                self.weights = np.arange(12)
            return pooled(images) * self.weights

    encoder = Lazy()
    assert [outcome(each) for each in (encoder, encoder, Lazy())] == [
        ("1.0.0", 4),
        ("1.0.0", 0),
        ("1.0.0", 0),
    ]


def test_a_checkpoint_of_the_same_name_in_another_store_is_refused(cli):
    for store, gain in (("a", 1), ("b", 2)):
        numpy_project(scale=gain)
        cli("run", "--store", store)
    path = "b/releases/photos/1.0.0"
    with pytest.raises(LatentryError, match=r"not by the weights of enc@1\.0\.0"):
        latentry.load(path, store="a", checkpoint="enc@1.0.0")
    digest = latentry.load(path, store="b", checkpoint="enc@1.0.0").lineage.checkpoint.digest
    copy = shutil.copytree(path, "./copy")
    with pytest.raises(SpecError, match=r"Cannot verify.*Pass its digest"):
        latentry.load(copy, checkpoint="enc@1.0.0")
    assert latentry.load(copy, checkpoint=digest[:8]).version == "1.0.0"


def test_a_name_means_the_encoders_current_weights(cli):
    for scale in (1, 2, 1):
        numpy_project(scale=scale)
        cli("run")
    assert latentry.load("photos", checkpoint="enc").lineage.checkpoint.version == "1.0.0"
    with pytest.raises(LatentryError, match="not by the weights of enc"):
        latentry.load("photos@2.0.0", checkpoint="enc")


def test_a_copied_or_moved_project_reads_its_own_files(cli, monkeypatch, tmp_path):
    photo_folder("original/photos", count=4)
    monkeypatch.chdir("original")
    onnx_model("model.onnx")
    encode(encoder="model.onnx")
    monkeypatch.chdir(shutil.copytree(tmp_path / "original", tmp_path / "copy"))
    put("photos/train/cat/new.png", 50)
    assert cli("run", "--json").json["encoded"] == 1
    monkeypatch.chdir(shutil.move(tmp_path / "original", tmp_path / "moved"))
    assert cli("run", "--json").json["published"] is False


def test_saved_data_is_never_called_comparable(cli):
    for seed in (0, 1):
        latentry.save(np.random.default_rng(seed).random((4, 3)), name="rows")
    first, second = (f"rows@{each['version']}" for each in cli("ls", "--json").json)
    assert "cannot tell whether they are comparable" in cli("diff", first, second).out
    assert cli("diff", first, second, "--json").json["comparable"] is None


def test_the_lineage_lists_the_libraries_that_the_function_uses():
    from sklearn.preprocessing import normalize

    libraries = encode(encoder=lambda images: normalize(pooled(images)))[0].lineage.libraries
    assert "sklearn" in libraries
    assert not {"tensorflow", "keras"} & libraries.keys()


@pytest.mark.extended
def test_a_later_step_refuses_code_that_was_edited_during_the_run():
    write("model.py", DARK_HELPER.format(lift=1))
    write_project({"kind": "py", "function": "model:encode", "preprocess": {"size": 16}})
    materialise("pics/raw_images", "enc/encoder_checkpoint", "pics/enc/preprocessed_tensors")
    write("model.py", DARK_HELPER.format(lift=5))
    step = "import support; support.materialise('photos/latent_tfrecords')"
    failed = python("-c", f"import sys; sys.path.append('{ROOT}/tests'); {step}", code=1)
    assert "differ here from those of enc@1.0.0" in failed.err


@pytest.mark.extended
@pytest.mark.weekly
def test_an_mae_that_was_trained_on_other_images_says_so(capfd):
    options = {"encoder": "mae", "size": 8, "patch": 4, "width": 8, "depth": 1, "steps": 2}
    encode(**options)
    put("photos/train/cat/new.png", 50)
    encode(**options)
    assert "was trained on" not in capfd.readouterr().err
    for seed in range(100, 104):
        put(f"other/{seed}.png", seed)
    encode("other", **options)
    warning = " ".join(capfd.readouterr().err.split())
    assert f"images from {Path('photos').absolute()}, which differ from these" in warning
    assert "(--encoder-version) to 2.0.0" in warning


def test_a_file_that_is_read_on_each_call_counts():
    def encoder(images):
        return pooled(images) * np.load("codebook.npy")[0]

    for unused_by_the_probe, expected in ((1, ("1.0.0", 4)), (1, ("1.0.0", 0)), (2, ("2.0.0", 4))):
        np.save("codebook.npy", [1, unused_by_the_probe])
        assert outcome(encoder) == expected


def test_a_copy_of_a_module_that_knows_its_own_folder():
    model = (
        "import pathlib\nROOT = pathlib.Path(__file__).parent\nNAME = str(ROOT / 'w.npy')\n"
        "def encode(x): return x.mean((1, 2)) if ROOT and NAME else None"
    )
    write("a/model.py", model)
    write("b/model.py", model)
    assert outcome("py:a/model.py:encode") == ("1.0.0", 4)
    assert outcome("py:b/model.py:encode")[1] == 0


def test_the_order_of_a_dict_counts_only_if_the_probe_shows_it():
    def by_key(tree):
        return lambda images: pooled(images) * tree["a"] + tree["b"]

    def by_order(tree):
        return lambda images: np.hstack([pooled(images) * gain for gain in tree.values()])

    trees = {"a": 2, "b": 3}, {"b": 3, "a": 2}  # JAX sorts the keys of any tree that it touches
    assert [outcome(by_key(tree))[1] for tree in trees] == [4, 0]
    assert [outcome(by_order(tree))[1] for tree in trees] == [4, 4]


def test_a_change_that_leaves_the_probe_as_it_was_is_pointed_out(capfd):
    for gain, step, is_pointed_out in ((1, 0, False), (2, 0, False), (2, 1, True)):
        encode(encoder=lambda x, state=(gain, step): pooled(x) * state[0])
        assert ("exactly those of" in " ".join(capfd.readouterr().err.split())) == is_pointed_out


def test_a_checkpoint_argument_that_names_no_checkpoint():
    encode()
    with pytest.raises(SpecError, match="not a function"):
        latentry.load("photos", checkpoint=pooled)
    with pytest.raises(SpecError, match=r"Available versions: 1\.0\.0"):
        latentry.load("photos", checkpoint="photos_encoder@9.0.0")
