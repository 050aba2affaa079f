"""Users' own encoders: functions, Keras models, SavedModels and ONNX."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry import LatentryError, SpecError
from latentry.support.imports import import_keras
from support import (
    assert_same,
    by_id,
    encode,
    flip_bit,
    onnx_model,
    photo_folder,
    picture,
    pooled,
    put,
    python,
)

MODULE = """
import numpy as np
def encode(images):
    print("chatter")
    return images.mean(1)[:, 0] * np.load("scale.npy")
"""


@pytest.fixture(autouse=True)
def pixels():
    """What the encoder should get for each id."""
    return {
        id_: np.asarray(picture(seed), "float32") for seed, id_ in enumerate(photo_folder(count=7))
    }


def keras_model():
    """With batch norm and dropout, and with new made-up layer names on each call."""
    keras = import_keras()
    layers, images = keras.layers, keras.Input((16, 16, 3))
    hidden = layers.Dropout(0.5)(layers.BatchNormalization()(layers.Conv2D(4, 3)(images)))
    model = keras.Model(images, layers.Dense(3)(layers.GlobalAveragePooling2D(name="pool")(hidden)))
    random = np.random.default_rng(0)
    model.set_weights([random.random(each.shape) for each in model.get_weights()])
    return model


def assert_gives(latents, model, pixels):
    assert by_id(latents).keys() == pixels.keys()
    for id_, latent in by_id(latents).items():
        np.testing.assert_allclose(latent, np.asarray(model(pixels[id_][None]))[0], rtol=1e-4)


@pytest.mark.parametrize("batch_size", [4, 8])
def test_a_function_gets_rgb_in_0_to_255_and_no_row_is_lost(pixels, batch_size):
    assert_gives(encode(batch_size=batch_size)[0], pooled, pixels)


def test_normalising_mirroring_and_several_outputs(pixels):
    latents, _ = encode(
        encoder=lambda x: {"corner": x[:, 0, 0], "code": x[:, 0, :, 0].argmax(1)},
        normalize="symmetric",
        mirror=True,
        dtype="float16",
    )
    for id_, latent in by_id(latents).items():
        np.testing.assert_allclose(latent["corner"], pixels[id_][0, -1] / 127.5 - 1, atol=1e-3)
        assert (latent["corner"].dtype, latent["code"].dtype) == ("float16", "int64")
    assert latents.lineage.recipe.mirror
    pair, _ = encode(encoder=lambda x: (pooled(x), -pooled(x)), name="pair")
    assert list(pair["val"][0]["latent"]) == ["output_0", "output_1"]


@pytest.mark.parametrize(("value", "dtype"), [(np.nan, "float32"), (70000, "float16")])
def test_a_value_that_is_not_finite_names_its_image(pixels, value, dtype):
    def encoder(images):
        is_culprit = (images == pixels["train/dog/3.png"]).all((1, 2, 3))
        return np.where(is_culprit[:, None], value, pooled(images))

    with pytest.raises(LatentryError, match=r"1 image: train/dog/3.png"):
        encode(encoder=encoder, dtype=dtype)
    assert not Path(".latentry/releases").exists()


def test_weights_changed_behind_our_back_are_noticed(cli):
    Path("model.py").write_text(MODULE)
    command = (
        "encode",
        "photos",
        "--name",
        "a",
        "--encoder",
        "py:model:encode",
        "--size",
        8,
        "--json",
    )
    found = []
    for scale in (1, 1 + 1e-6, 1.01):
        np.save("scale.npy", scale)
        found.append(cli(*command).json)
    assert [(each["version"], each["encoded"]) for each in found] == [
        ("1.0.0", 7),
        ("2.0.0", 7),
        ("3.0.0", 7),
    ]
    assert cli(*command, "--weights", "scale.npy").json["version"] == "4.0.0"
    assert np.load(".latentry/checkpoints/a_encoder/4.0.0/weights/0-scale.npy") == 1.01


def test_a_stored_spec_runs_no_code(cli):
    encode()
    Path("evil.py").write_text("open('ran', 'w')")
    spec = Path(".latentry/specs/photos.json")
    spec.write_text(spec.read_text().replace('"kind": "py"', '"kind": "py", "function": "evil:f"'))
    assert "Repeat the original" in cli("run", "photos", code=2).err
    assert not Path("ran").exists()


def test_running_out_of_memory_halves_the_batch(pixels):
    def encoder(images):
        if len(images) > 2:
            raise MemoryError
        return pooled(images)

    assert_gives(encode(encoder=encoder, batch_size=8)[0], pooled, pixels)


def unscaled(**options):
    return encode(normalize="none", **options)


@pytest.mark.extended
def test_keras_is_identified_by_its_weights_and_kept_in_the_store(pixels):
    keras_model().save("model.keras")
    first, _ = unscaled(encoder="model.keras", batch_size=1)
    assert_gives(first, keras_model(), pixels)
    assert_same(first, unscaled(encoder="model.keras", batch_size=8, store="other")[0])

    (model := keras_model()).save("model.keras")
    assert unscaled(encoder="model.keras")[1].encoded == 0
    code = "import latentry, sys; "
    code += "latentry.update('photos')"
    assert python("-c", f"{code}; print('tensorflow' in sys.modules)").out == "False\n"

    model.layers[-1].bias.assign(model.layers[-1].bias + np.float32([1e-6, 0, 0]))
    model.save("model.keras")
    second, counts = unscaled(encoder="model.keras")
    assert (second.version, second.lineage.checkpoint.version, counts.encoded) == (
        "2.0.0",
        "2.0.0",
        7,
    )

    Path("model.keras").unlink()
    put("photos/val/cat/new.png", 50)
    again = latentry.encode("photos", name="again", encoder="checkpoint:photos_encoder@1.0.0")
    assert again.lineage.checkpoint == first.lineage.checkpoint


def test_keras_as_h5_cut_at_a_layer_as_an_object_and_as_a_saved_model(pixels):
    model = keras_model()
    model.save("model.h5")
    model.export("exported", verbose=False)
    pool = import_keras().Model(model.input, model.get_layer("pool").output)
    assert_gives(unscaled(encoder="model.h5", name="cut", layer="pool")[0], pool, pixels)
    assert_gives(unscaled(encoder=model, name="live")[0], model, pixels)
    assert_gives(unscaled(encoder="exported", name="saved")[0], model, pixels)

    flip_bit(".latentry/checkpoints/cut_encoder/1.0.0/model.h5", -2000)
    put("photos/val/cat/new.png", 50)
    with pytest.raises(latentry.DamagedError, match=r"model\.h5 is missing or damaged"):
        unscaled(encoder="model.h5", name="cut", layer="pool")


def test_onnx_runtime_sends_no_telemetry(tmp_path):
    """Unless it is off, ONNX Runtime gives the user an id, in a folder of their home."""
    (home := tmp_path / "home").mkdir()
    onnx_model("model.onnx")
    script = (
        "from latentry.encoders.backends.onnx import _open; from pathlib import Path\n"
        "_open(Path(), 'float32')"
    )
    python("-c", script, env={"HOME": str(home)})  # it is also off where CI is set
    assert not list(home.iterdir())


@pytest.mark.parametrize("shape", [(4, 3, 16, 16), ("n", 3, "h", "w"), ("n", 16, 16, 3)])
def test_onnx(pixels, shape):
    import onnx
    from onnx import helper

    axes = [2, 3] if shape[1] == 3 else [1, 2]
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMean", ["x"], ["m"], axes=axes, keepdims=0),
            helper.make_node("Mul", ["m", "w"], ["y"]),
        ],
        "mean",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, "model.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    assert_gives(unscaled(encoder="model.onnx")[0], lambda x: x.mean((1, 2)) * [1, 2, 3], pixels)


def test_bad_encoders_are_refused_before_any_decoding():
    keras = import_keras()
    keras_model().save("model.keras")
    keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Lambda(lambda x: x)]).save(
        "code.keras"
    )
    Path("cut.keras").write_bytes(Path("model.keras").read_bytes()[:2000])
    Path("pickled.h5").write_bytes(pickle.dumps({}))
    Path("junk.onnx").write_bytes(b"\xff" * 64)
    for encoder, options, message in [
        ("model.keras", {"size": 32}, "size 16x16, not 32x32"),
        ("model.keras", {"layer": "pol"}, "Did you mean pool"),
        ("model.keras", {"steps": 5}, "steps does not apply"),
        ("model.keras", {"train_precision": "float32"}, "to this encoder. Available options"),
        ("code.keras", {}, "safe mode"),
        ("cut.keras", {}, "damaged"),
        ("pickled.h5", {}, "is a pickle"),
        ("model.pt", {}, "is a pickle"),
        ("junk.onnx", {}, "damaged"),
        ("py:nowhere:f", {}, "No module named 'nowhere'"),
        (lambda x: pooled(x)[:1], {}, "one row for each image"),
        (lambda x: x.reshape(len(x), 5), {}, "another size"),
        (lambda x: np.random.default_rng().random((len(x), 4)), {}, "inference mode"),
    ]:
        with pytest.raises(LatentryError, match=message):
            encode(encoder=encoder, **options)
    assert not Path(".latentry/cache").exists()
    with pytest.raises(SpecError, match="no output 'cls'"):
        encode(output="cls")
