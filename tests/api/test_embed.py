"""`Latents.embed` gives what the set stores."""

import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import latentry
from latentry import DataError, LatentryError, SpecError
from latentry.encoders import model_cache
from latentry.sources.queries import query_pixels
from latentry.support.imports import import_tensorflow
from models import photos, stored, transfer_model, vit_folder
from support import by_id, encode, numpy_project, onnx_model, photo_folder, pooled


@pytest.fixture(autouse=True)
def paths():
    return photos()


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


@pytest.mark.parametrize(
    "kind",
    [
        "hf",
        "keras",
        "saved_model",
        "onnx",
        "checkpoint",
        pytest.param("mae", marks=pytest.mark.extended),
    ],
)
def test_every_kind_from_its_checkpoint_alone(paths, kind):
    encoder, options = "mine/model", {"mirror": True}
    Path("mine").mkdir()
    if kind in ("hf", "checkpoint"):
        vit_folder(encoder)
        options |= {"output": ["cls", "tokens"], "dtype": "float16"}
    elif kind == "keras":
        transfer_model()[0].save(encoder := f"{encoder}.keras")
        options |= {"layer": "backbone", "resize": 20, "channels": "bgr", "normalize": "caffe"}
    elif kind == "saved_model":
        transfer_model()[0].export(encoder, verbose=False)
    elif kind == "onnx":
        onnx_model(encoder := f"{encoder}.onnx")
    else:
        encoder, options = "mae", {"patch": 8, "width": 8, "depth": 1, "steps": 1}
    encode(encoder=encoder, **options)
    if kind == "checkpoint":
        latentry.encode("photos", name="other", encoder="checkpoint:photos_encoder@1.0.0")
    shutil.rmtree("mine")
    model_cache._cache.clear()

    latents, before = latentry.load("other" if kind == "checkpoint" else "photos"), files_in(".")
    found, expected = latents.embed(paths), stored(latents, paths)
    if kind != "hf":
        found, expected = {"latent": found}, {"latent": expected}
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-3, atol=1e-5, strict=True)
    assert files_in(".") == before


def test_the_model_is_kept_but_not_pickled(paths):
    onnx_model("model.onnx")
    latents = encode(encoder="model.onnx")[0]
    first = latents.embed(paths[0])
    copy = pickle.loads(pickle.dumps(latents))
    model_cache._cache.clear()
    shutil.rmtree(".latentry/checkpoints")
    np.testing.assert_array_equal(latents.embed(paths[0]), first)
    with pytest.raises(SpecError, match="weights are not in the store"):
        copy.embed(paths[0])


def test_an_older_release_and_a_copy_use_their_own_weights(paths):
    for gain in (1, 2):
        onnx_model("model.onnx", gain)
        encode(encoder="model.onnx", store="far")
    shutil.copytree("far/releases/photos/1.0.0", "copy")
    for old in (latentry.load("photos@1.0.0", store="far"), latentry.load("./copy", store="far")):
        np.testing.assert_allclose(old.embed(paths), stored(old, paths), rtol=1e-5)
    encode(encoder="model.onnx")  # a checkpoint of the same name and version, with other weights
    with pytest.raises(SpecError, match=r"photos_encoder@1\.0\.0, whose weights.*store=\.\.\."):
        latentry.load("./copy").embed(paths)


def test_every_form_of_image(paths):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(paths[0]).save(rotated := Path("photos/rotated.jpg"), exif=exif)
    Image.open(paths[0]).quantize(8).save(palette := Path("photos/palette.png"), transparency=0)
    Image.open(paths[0]).convert("L").save(grey := Path("photos/grey.png"))
    latents = encode()[0]
    image, pixels = Image.open(paths[0]), np.asarray(Image.open(paths[0]))
    tf, data = import_tensorflow(), paths[1].read_bytes()
    (written := io.BytesIO()).write(data)
    forms = {
        paths[0]: [
            *(str(paths[0]), paths[0].read_bytes(), image, [image], iter([image])),
            *(np.array([str(paths[0])]), pixels, pixels[None], [pixels / 255]),
            *([pixels.transpose(2, 0, 1)], pixels[None].transpose(0, 3, 1, 2)),
        ],
        paths[1]: [
            written,
            paths[1].open("rb"),
            bytearray(data),
            tf.constant(data),
            tf.constant([data]),
        ],
        rotated: [rotated, Image.open(rotated)],
        palette: [Image.open(palette)],
        grey: [np.asarray(Image.open(grey)), [np.asarray(Image.open(grey))[None]]],
    }
    for path, queries in forms.items():
        for query in queries:
            found = latents.embed(query, encoder=pooled)
            np.testing.assert_allclose(found, stored(latents, [path]), rtol=1e-5, strict=True)
    assert latents.embed([], encoder=pooled).shape == (0, 12)


def test_a_sources_options_apply_to_its_own_kind_of_image():
    rgb = np.stack([Image.open(path) for path in photos("square", [(16, 16)] * 3)])
    arrays = np.uint16(rgb[..., ::-1]).transpose(0, 3, 2, 1) * 4
    options = {"layout": "NCWH", "channel_order": "bgr", "value_range": (0, 1020)}
    latents = encode(arrays, **options)[0]
    expected = latents.in_order()["latent"]
    for queries in (arrays, list(arrays), sorted(Path("square").iterdir()), rgb[..., ::-1]):
        np.testing.assert_allclose(latents.embed(queries, encoder=pooled), expected, rtol=1e-5)

    files = encode("square", name="files", channel_order="bgr")[0]
    found = files.embed("square/0.png", encoder=pooled)[0]
    np.testing.assert_allclose(found, by_id(files)["0.png"], rtol=1e-5)


def test_bad_queries(paths):
    latents = encode(dtype="float16", encoder=(bright := lambda x: np.exp(pooled(x) * 11.5)))[0]
    Path("cut.png").write_bytes(paths[0].read_bytes()[:200])
    with Image.open(paths[0]) as closed:
        pass
    for arguments, error, message in [
        ({"images": [paths[0], "cut.png"]}, DataError, r"cut\.png cannot be decoded"),
        ({"images": "no_photos"}, SpecError, "is not a file"),
        ({"images": [paths[0], 3]}, SpecError, r"images\[1\] has the type int"),
        ({"images": np.full((9, 9, 3), 200, np.uint16)}, SpecError, "nearly black as uint16"),
        ({"images": closed}, DataError, "closed before it was loaded"),
        ({"images": np.full((9, 9, 3), -2.1)}, SpecError, "not normalised"),
        ({"images": np.zeros((3, 9, 9))}, SpecError, "may be NHW or CHW"),
        ({"images": np.ones((9, 9, 3))}, LatentryError, "NaN or infinity as float16"),
        ({}, SpecError, "either images or text"),
        ({"text": "a dog"}, SpecError, "cannot embed text"),
    ]:
        with pytest.raises(error, match=message):
            latents.embed(**arguments, encoder=bright)
    with pytest.raises(SpecError, match="saved data"):
        latentry.save([1, 2], name="numbers").embed(paths)
    with pytest.raises(SpecError, match="holds its own model"):
        encode(name="vit", encoder=vit_folder())[0].embed(paths, encoder=pooled)


def test_a_function_must_be_given_and_stay_the_same(paths):
    weights, extra = np.ones(12), np.zeros(1)

    def function(images):
        return pooled(images) * weights

    latents = encode(encoder=function, weights=[extra])[0]
    with pytest.raises(SpecError, match=r"your own code, py:function.*Pass it as encoder"):
        latents.embed(paths)
    with pytest.raises(LatentryError, match="pass those too"):
        latents.embed(paths, encoder=function)
    found = latents.embed(paths, encoder=function, weights=[extra])
    np.testing.assert_allclose(found, stored(latents, paths), rtol=1e-5)
    weights += 1e-7  # too little for the probe to show
    with pytest.raises(LatentryError, match=r"not the encoder that made photos_encoder@1\.0\.0"):
        latents.embed(paths, encoder=function, weights=[extra])


def test_a_function_by_name_with_a_weights_file(paths, cli):
    numpy_project(scale=3)
    cli("run")
    latents = latentry.load("photos")
    found = latents.embed(paths, encoder="py:model:encode")
    np.testing.assert_allclose(found, stored(latents, paths), rtol=1e-5)
    np.save("scale.npy", 4.0)
    with pytest.raises(LatentryError, match="would not be comparable"):
        latentry.load("photos").embed(paths, encoder="py:model:encode")


def test_an_older_release_says_that_it_cannot_tell_files_from_arrays(paths, caplog):
    lineage = encode(channel_order="bgr")[0].lineage
    list(query_pixels(paths, lineage.images, lineage.recipe))
    assert "files or arrays" not in caplog.text
    older = type(lineage.images)(**lineage.images.model_dump(exclude={"array_dtypes"}))
    list(query_pixels(paths, older, lineage.recipe))
    assert "files or arrays" in caplog.text


def test_a_folder_is_embedded_in_the_order_of_its_paths():
    photo_folder("pets")
    Path("pets/README.md").write_text("Pets.")
    latents, _ = encode("pets")
    vectors = latents.embed("pets", encoder=pooled)
    np.testing.assert_allclose(vectors, latents.in_order()["latent"], atol=1e-6)
