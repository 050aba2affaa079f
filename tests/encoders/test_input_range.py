"""What pixel values a model takes is stated, or plain from the model, and never guessed."""

from unittest.mock import patch

import numpy as np
import onnx
import pytest
from onnx import helper

from latentry import SpecError
from latentry.support.imports import import_keras
from models import photos, stored
from support import encode, first_by_default, put


@pytest.fixture(autouse=True)
def paths():
    return photos(sizes=[(16, 16)] * 3)


def summing_model(kind, scale):
    """Multiplies the pixels by `scale`, and sums each image with a convolution."""
    if kind == "onnx":
        nodes = [
            helper.make_node("Mul", ["x", "s"], ["m"]),
            helper.make_node("Conv", ["m", "w"], ["y"]),
        ]
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 3, 16, 16])
        y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
        values = {"s": np.float32([scale]), "w": np.ones((1, 3, 16, 16), "f")}
        constants = [onnx.numpy_helper.from_array(value, name) for name, value in values.items()]
        graph = helper.make_graph(nodes, "sum", [x], [y], constants)
        opsets = [helper.make_opsetid("", 13)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "model.onnx")
        return "model.onnx"
    keras = import_keras()
    layers = [keras.layers.Rescaling(scale), keras.layers.Conv2D(1, 16, kernel_initializer="ones")]
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers])
    if kind == "object":
        return model
    model.save(kind) if kind.endswith(".keras") else model.export(kind, verbose=False)
    return kind


@pytest.mark.parametrize("kind", ["onnx", *first_by_default("model.keras", "object", "exported")])
def test_a_model_needs_normalize_unless_it_scales_its_own_input(kind, paths, images):
    with pytest.raises(SpecError, match=r"normalize.*imagenet"):
        encode(encoder=summing_model(kind, 1))
    told = encode(encoder=summing_model(kind, 1), normalize="unit")[0]
    scaling = encode(encoder=summing_model(kind, 1 / 255), name="scaling")[0]
    for latents in (told, scaling):
        np.testing.assert_allclose(
            stored(latents, paths).ravel(), images.sum((1, 2, 3)) / 255, 1e-4
        )


def test_a_set_that_was_released_without_normalize_goes_on():
    model = summing_model("onnx", 1)
    with patch("latentry.pipeline.encoder_checkpoint.input_checks._has_precedent"):
        encode(encoder=model)
    put("photos/new.png", 50)
    assert encode(encoder=model)[1].encoded == 1
    with pytest.raises(SpecError, match="normalize"):
        encode(encoder=model, name="another")


def test_a_release_that_needed_no_normalize_excuses_no_other(images):
    encode(encoder=summing_model("onnx", 1 / 255))
    with pytest.raises(SpecError, match="normalize"):
        encode(encoder=summing_model("onnx", 1))
    encode(np.uint8(images), name="arrays")
    with pytest.raises(SpecError, match="normalize"):
        encode(images / 255, name="arrays", accept=True)
