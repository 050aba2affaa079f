"""The `preprocess` keys give a model the pixels that its own preprocessing would."""

import math

import numpy as np
import pytest
from PIL import Image

from latentry import SpecError
from latentry.encoders.batching import model_input
from latentry.images.decode import decode
from latentry.project.parsing import parse_spec
from latentry.schemas.recipe import Preprocess, Recipe
from models import across_then_down, photos, stored, vit_folder
from support import encode, photo_folder, pooled

CARD = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def recipe_of(base=None, **keys):
    return (base or Recipe(size=16)).with_choices(parse_spec(Preprocess, keys))


def inputs(path, recipe):
    return model_input(decode(path.read_bytes(), recipe).pixels[None], recipe)[0]


@pytest.mark.parametrize(("rounding", "to_pixel"), [(None, math.floor), ("nearest", round)])
def test_resize_then_crop(rounding, to_pixel):
    recipe = recipe_of(resize=23, size=20, crop_rounding=rounding)
    for path in photos():
        image = Image.open(path)
        image = image.resize([23 * side // min(image.size) for side in image.size])
        left, top = (to_pixel((side - 20) / 2) for side in image.size)
        expected = np.asarray(image)[top : top + 20, left : left + 20]
        np.testing.assert_array_equal(inputs(path, recipe), expected)


def test_adm_halves_with_a_box_filter_before_it_resizes():
    recipe = recipe_of(Recipe(size=8, filter="lanczos"), fit="adm", size=16)
    for path in photos():
        image = Image.open(path)
        while min(image.size) >= 32:
            image = across_then_down(image, [side // 2 for side in image.size], Image.BOX)
        size = [round(side * 16 / min(image.size)) for side in image.size]
        left, top = ((side - 16) // 2 for side in size)
        expected = np.asarray(across_then_down(image, size, Image.BICUBIC))
        np.testing.assert_array_equal(
            inputs(path, recipe), expected[top : top + 16, left : left + 16]
        )


def test_a_caffe_model_gets_what_keras_would_give_it(cli):
    from keras.applications import resnet50

    paths = photos(sizes=[(16, 16)] * 3)
    expected = resnet50.preprocess_input(np.stack([Image.open(p) for p in paths], dtype="f"))
    in_model_order = {"mean": [103.939, 116.779, 123.68]}
    for normalize in ("caffe", in_model_order):
        latents, _ = encode(encoder=lambda x: x, channels="bgr", normalize=normalize)
        np.testing.assert_allclose(stored(latents, paths), expected, atol=1e-4)
        assert (latents.version, latents.report.warnings) == ("1.0.0", ())


def test_a_model_cards_values_equal_the_named_ones():
    assert recipe_of(normalize={**CARD, "scale": 1}) == recipe_of(normalize="imagenet")
    halves = {"mean": 0.5, "std": 0.5, "scale": 1}
    assert recipe_of(normalize=halves) == recipe_of(normalize="symmetric")


def test_the_keys_as_flags(cli):
    photo_folder(count=2)
    flags = ("--size", 16, "--resize", 18, "--channels", "bgr", "--filter", "bilinear")
    flags += ("--crop-rounding", "nearest", "--normalize", "{mean: 0.5, std: 0.25, scale: 1}")
    cli("encode", "photos", "--name", "a", "--encoder", "py:support:pooled", *flags)
    recipe = cli("show", "a", "--json").json["lineage"]["recipe"]
    assert recipe["normalize"] == {"mean": [127.5] * 3, "std": [63.75] * 3}
    chosen = [recipe[key] for key in ("resize", "channels", "filter", "crop_rounding")]
    assert chosen == [18, "bgr", "bilinear", "nearest"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"resize": 12}, "too small for a crop of 16x16"),
        ({"resize": [20, 12]}, "too small"),
        ({"resize": 20, "fit": "pad"}, "remove fit: pad"),
        ({"normalize": {**CARD, "scale": 2}}, "1 or 255"),
        ({"normalize": {"mean": [1, 2], "scale": 1}}, "mean has too few values"),
    ],
)
def test_keys_that_cannot_be_applied(keys, message):
    with pytest.raises(SpecError, match=message):
        recipe_of(**keys)


@pytest.mark.parametrize(
    "processor",
    [
        {"size": 16},
        {"size": {"shortest_edge": 20}, "do_center_crop": True, "crop_size": 16},
        {"size": {"height": 20, "width": 20}, "do_center_crop": True, "crop_size": 16},
    ],
)
def test_an_oblong_size_is_filled_with_the_image(processor):
    photos()
    Image.new("RGB", (40, 30), "red").save("photos/red.png")
    recipe = encode(encoder=vit_folder(processor=processor), size=[16, 32])[0].lineage.recipe
    with open("photos/red.png", "rb") as file:
        assert (decode(file.read(), recipe).pixels == [255, 0, 0]).all()


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"normalize": {**CARD, "scale": 1}, "channels": "bgr"}, "mean in RGB order"),
        ({"normalize": {"mean": [103.939, 116.779, 123.68]}}, "set channels: bgr"),
    ],
)
def test_doubtful_values_get_a_warning(options, warning, capfd):
    photo_folder(count=3)
    assert warning in encode(**options)[0].report.warnings[0]
    assert warning in capfd.readouterr().err.partition("Released")[0]  # before the work, too


def test_values_for_0_to_1_need_their_scale():
    photo_folder(count=3)
    with pytest.raises(SpecError, match="scale: 1"):
        encode(normalize=CARD)


@pytest.mark.parametrize("form", [np.asarray, list])
def test_a_function_on_a_float_source_needs_normalize(form):
    values = np.random.default_rng(0).random((4, 16, 16, 3), np.float32)
    with pytest.raises(SpecError, match=r"normalize.*unit"):
        encode(form(values))
    with pytest.raises(SpecError, match=r"normalize.*symmetric"):
        encode(form(values * 2 - 1), name="signed", value_range=(-1, 1))

    as_advised = encode(form(values), name="unit", normalize="unit")[0]
    np.testing.assert_allclose(as_advised.in_order()["latent"], pooled(values), atol=1e-5)
    confirmed = encode(form(values), name="confirmed", normalize="none")[0]
    integers = encode(form(np.uint8(values * 255)), name="integers")[0]
    assert as_advised.report.warnings == confirmed.report.warnings == integers.report.warnings == ()
