"""Keras and ONNX files as people really save them."""

import json
import zipfile

import h5py
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

from latentry import SpecError
from latentry.support.imports import import_keras
from models import photos, stored, transfer_model
from support import encode


@pytest.fixture(autouse=True)
def paths(runtime):
    return photos(sizes=[(16, 16)] * 5)


def save_onnx(path, nodes, input_type=TensorProto.FLOAT):
    given = helper.make_tensor_value_info("x", input_type, ["n", 3, 16, 16])
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "model", [given], [result])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)


def as_keras_2(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        for layer in config["config"]["layers"]:
            change(layer)
        file.attrs["model_config"], file.attrs["keras_version"] = json.dumps(config), "2.4.0"


@pytest.mark.parametrize("is_sequential", [False, True])
@pytest.mark.extended
def test_a_nested_backbone_or_a_layer_inside_it(paths, images, is_sequential):
    keras = import_keras()
    model, backbone = transfer_model()
    if is_sequential:
        model = keras.Sequential([keras.Input((16, 16, 3)), *model.layers[1:]])
    model.save("model.keras")
    conv = backbone.get_layer("conv")
    for layer, part in {"backbone": backbone, "backbone/conv": conv, "conv": conv}.items():
        latents, _ = encode(encoder="model.keras", layer=layer)
        np.testing.assert_allclose(stored(latents, paths), part(images / 255), atol=1e-5)
    with pytest.raises(SpecError, match=r"Available layers: head, backbone, .*backbone/pool"):
        encode(encoder="model.keras", layer="nothing")


def test_keras_2_convolutions_load(paths, images):
    keras = import_keras()
    layers = keras.layers
    convolutions = [layers.DepthwiseConv2D(3), layers.SeparableConv2D(4, 3)]
    convolutions += [layers.Conv2DTranspose(2, 3), layers.Flatten()]
    (model := keras.Sequential([keras.Input((16, 16, 3)), *convolutions])).save("model.h5")

    def add_old_arguments(layer):
        if "Conv" in layer["class_name"]:
            layer["config"] = {"groups": 1, "kernel_constraint": None, **layer["config"]}

    as_keras_2("model.h5", add_old_arguments)
    found = stored(encode(encoder="model.h5", normalize="none")[0], paths)
    np.testing.assert_allclose(found, model(images), atol=1e-3)


def test_other_keras_2_files_are_named_with_the_fix():
    transfer_model()[0].save("model.h5")
    as_keras_2("model.h5", lambda layer: layer.update(class_name="TFOpLambda"))
    with zipfile.ZipFile("model.keras", "w") as archive:
        archive.writestr("metadata.json", '{"keras_version": "2.15.0"}')
        archive.writestr("config.json", '{"module": "keras.src.engine.functional"}')
    for file in ("model.h5", "model.keras"):
        with pytest.raises(SpecError, match=r"(?s)Keras 2 saved this file.*tf_keras"):
            encode(encoder=file)


def test_a_uint8_input_cannot_be_normalised(paths, images):
    keras = import_keras()
    cast = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)
    save_onnx("model.onnx", [cast], TensorProto.UINT8)
    model = keras.Sequential([keras.Input((16, 16, 3), dtype="uint8"), keras.layers.Rescaling(2)])
    model.save("model.keras")
    model.export("exported", verbose=False)
    for encoder in ("model.onnx", "model.keras", "exported"):
        with pytest.raises(SpecError, match="takes uint8 pixels"):
            encode(encoder=encoder, normalize="imagenet")
    found = stored(encode(encoder="model.onnx", normalize="none")[0], paths)
    np.testing.assert_array_equal(found, images.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("batch_size", [1, None])
def test_dynamic_quantisation_sees_one_image_at_a_time(paths, images, batch_size):
    quantise = helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"])
    save_onnx(
        "model.onnx", [quantise, helper.make_node("DequantizeLinear", quantise.output, ["y"])]
    )
    Image.fromarray(np.uint8(images[0] // 9)).save(paths[0])  # its own scale is much finer
    found = stored(encode(encoder="model.onnx", batch_size=batch_size, normalize="none")[0], paths)
    dark = (images[0] // 9).transpose(2, 0, 1)
    np.testing.assert_allclose(found[0], dark, atol=dark.max() / 255)


def test_a_model_that_samples_is_refused_before_any_decoding(tmp_path):
    noise = helper.make_node("RandomNormalLike", ["x"], ["noise"], scale=0.1)
    save_onnx("vae.onnx", [noise, helper.make_node("Add", ["x", "noise"], ["y"])])
    with pytest.raises(SpecError, match=r"is random.*VAE's mean"):
        encode(encoder="vae.onnx", normalize="symmetric")
    assert not (tmp_path / ".latentry/cache/pixels").exists()
