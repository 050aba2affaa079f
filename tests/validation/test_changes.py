"""Changes that would hurt a release's consumers are visible, and checks say what they did."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import latentry
from latentry import LatentryError, SpecError
from latentry.schemas.report import Report
from latentry.store.layout import Store
from latentry.store.outputs import load_output
from support import (
    by_id,
    encode,
    flip_bit,
    numpy_project,
    onnx_model,
    photo_folder,
    picture,
    pooled,
    put,
    unprivileged,
)


def checks(cli):
    return {check["name"]: check for check in cli("report", "photos", "--json").json["checks"]}


def test_classes_in_another_order_are_a_major_release(cli):
    photo_folder()
    numpy_project()
    cli("run")
    put("photos/train/ant/new.png", 50)
    numpy_project(images={"path": "photos", "classes": ["ant", "cat", "dog"]})
    assert "Classes were renumbered" in cli("run", "--dry-run").out
    assert "0 was cat and is ant" in cli("run").out
    assert "renumbered" in latentry.load("photos").release_notes["2.0.0"]
    assert "Classes were renumbered" in cli("diff", "photos@1.0.0", "photos@2.0.0").out


def test_classes_pins_the_numbers():
    photo_folder()
    encode()
    put("photos/train/ant/new.png", 50)
    with pytest.raises(SpecError, match="classes does not list ant"):
        encode(classes=["cat", "dog"])
    latents, _ = encode(classes=["cat", "dog", "ant"])
    labels = by_id(latents, "label")
    assert (latents.version, labels["train/cat/0.png"], labels["train/ant/new.png"]) == (
        "1.1.0",
        0,
        2,
    )


def test_a_source_that_shrinks(cli):
    ids = photo_folder(count=100)
    numpy_project()
    cli("run")
    for id_ in ids[2:]:
        os.remove(f"photos/{id_}")
    put(f"photos/{ids[0]}", 500)
    numpy_project(validation={"block": {"removed_images": 0.5}})
    assert "98 of the 100 images in 1.0.0 are gone" in cli("run", code=1).err
    numpy_project()
    printed = cli("run", "--accept").out
    assert "0 added, 1 changed, 98 removed" in printed
    assert "removed_images: 98 of the 100" in printed
    latents = latentry.load("photos")
    assert "98 images removed. 1 image edited." in latents.release_notes["1.1.0"]
    assert latents.report.verdict == "warn"
    assert "removed_images" in str(latents.report).split("warn", 2)[2]


@pytest.mark.extended
@pytest.mark.parametrize("fault", ["mode 644", "mode 000", "unmounted"])
def test_a_folder_that_cannot_be_read_is_rejected_by_name(fault):
    photo_folder()
    put("photos/train/ant/hidden.png", 50)
    if fault == "unmounted":
        shutil.rmtree("photos/train/ant")
        os.symlink(Path("mnt/disk/ant").absolute(), "photos/train/ant")
    else:
        os.chmod("photos/train/ant", int(fault[-3:], 8))
    numpy_project()
    assert "train/ant" in unprivileged("-m", "latentry", "run", code=1).err
    numpy_project(images={"path": "photos", "max_rejected": 0.1})
    assert unprivileged("-m", "latentry", "run", "--json").json["rejected"] == 1
    latents = latentry.load("photos")
    assert latents.report.rejected[0].id.startswith("train/ant")
    assert latents.splits == {"train": 8, "val": 4}


@pytest.mark.extended
def test_a_rerun_notices_a_flipped_bit_and_says_which_checks_it_replayed(cli):
    photo_folder(count=600)
    numpy_project()
    cli("run")
    assert not checks(cli)["integrity"]["replayed_from"]
    cli("run")
    rerun = load_output(Store.at(".latentry"), ["photos", "validation_report"], Report, "")
    assert [check.name for check in rerun.checks if not check.replayed_from] == []
    assert rerun.checks[2].summary.startswith("Not repeated. On 20")
    shard = next(latentry.load("photos").path.glob("*train.tfrecord*"))
    flip_bit(shard, 20_000)
    assert f"{shard.name} changed after it was released" in cli("run", code=1).err
    results = checks(cli)
    assert [name for name, check in results.items() if not check["passed"]] == ["integrity"]
    assert all(results[name]["skipped"] for name in ("counts", "finite", "reproducible"))


def test_one_nan_is_not_also_blamed_on_other_checks(cli):
    for seed in range(3):
        put(f"photos/{seed}.png", seed)
    Image.new("RGB", (16, 16), "white").save("photos/white.png")

    def nan_for_white(images):
        latents = pooled(images)
        return np.where(latents.min(1, keepdims=True) == 1, np.nan, latents)

    with pytest.raises(LatentryError, match=r"white\.png"):
        encode(encoder=nan_for_white)
    assert [name for name, check in checks(cli).items() if not check["passed"]] == ["finite"]


def test_latents_that_fail_to_reproduce_are_quarantined_until_the_tolerance_allows_them():
    def depends_on_its_batch(images):
        return pooled(images) * (1 + len(images) / 5000)

    photo_folder(count=40)
    for _ in range(2):  # the quarantined rows do not slip into a later run
        with pytest.raises(LatentryError, match=r"Possible causes: .*training mode.*TF32"):
            encode(encoder=depends_on_its_batch)
        assert len(list(Path(".latentry/cache/latents").glob("*/*.tfrecord"))) == 1
    latents, counts = encode(encoder=depends_on_its_batch, tolerance=0.05)
    assert (latents.version, counts.encoded) == ("1.0.0", 0)


def channels_first(images):
    """(4, 8, 8), where the channels have very different scales and the last is dead."""
    grey = images[:, ::2, ::2].mean(3)
    return np.stack([grey, grey * 10, -grey, grey * 0], 1)


def test_statistics_follow_the_channel_axis():
    photo_folder(count=60)
    assert encode(encoder=channels_first, channel_axis=-1)[0].stats["latent"].axis == -1
    latents, counts = encode(encoder=channels_first, accept=True)
    assert counts.encoded == 0
    assert not latents.report.warnings
    values = latents["train"].normalized().to_numpy()["latent"]
    np.testing.assert_allclose(values.mean((0, 2, 3)), 0, atol=1e-4)
    np.testing.assert_allclose(values.std((0, 2, 3)), [1, 1, 1, 0], atol=1e-3)
    np.testing.assert_allclose(next(iter(latents["train"].normalized()))["latent"], values[0])
    first = next(iter(latents["train"].normalized().to_tf()))
    np.testing.assert_allclose(first["latent"], values[0], atol=1e-5)
    [dead] = [finding for finding in latents.report.findings if finding.name == "dead_dimensions"]
    assert dead.summary == "1 of 4 channels never vary: latent[3]."
    with pytest.raises(SpecError, match="without the batch axis"):
        encode(encoder=channels_first, channel_axis=3)


def test_an_onnx_model_that_takes_channels_first_returns_them_first():
    photo_folder(count=4)
    onnx_model("model.onnx")
    assert len(encode(encoder="model.onnx")[0].stats["latent"].mean) == 3
    assert len(encode(encoder="model.onnx", channel_axis=-1)[0].stats["latent"].mean) == 4


def test_a_flat_latent_that_is_too_wide_is_not_normalised_by_one_mean():
    latents = latentry.save(np.random.default_rng(0).random((3, 65_537), "f"), name="wide")
    with pytest.raises(SpecError, match="up to 65,536 channels"):
        latents["train"].normalized()


@pytest.mark.parametrize("keep_tensors", [True, False])
def test_decoding_warnings_do_not_depend_on_keeping_tensors(keep_tensors):
    photo_folder(count=4)
    picture(20).save("photos/train/cat/d.png", save_all=True, append_images=[picture(21)])
    for _ in range(2):  # the second run does not decode that image
        warnings = encode(keep_tensors=keep_tensors)[0].report.warnings
        assert any("train/cat/d.png" in warning for warning in warnings)
        put("photos/train/cat/new.png", 50)


def test_a_link_to_a_retracted_release_is_refused(cli):
    os.symlink(latentry.save([1], name="rows").path, "current")
    cli("retract", "rows@1.0.0", "--reason", "Wrong weights")
    with pytest.raises(LatentryError, match="Wrong weights"):
        latentry.load("./current")


def test_python_calls_print_the_summary_and_warnings_unless_quiet(capfd):
    photo_folder()
    shutil.copy("photos/train/cat/0.png", "photos/val/cat/leak.png")
    for quiet in (False, True):
        encode(quiet=quiet)
        latentry.save([1.0, np.nan], name="rows", quiet=quiet)
        out, err = capfd.readouterr()
        assert not out
        assert not err if quiet else "Released photos@1.0.0" in err
        assert quiet or ("split_leaks" in err and "1 NaN or infinite value" in err)
