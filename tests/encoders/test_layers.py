"""`layer` stores what the model's own library gives for an inner layer."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import latentry
from latentry import SpecError
from models import VIT, stored
from support import picture

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("paths")]

SIZES = VIT | {"num_hidden_layers": 3}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}


def encode(encoder="model", name="a", source="photos", **options):
    return latentry.encode(source, name=name, encoder=encoder, **options)


def test_numbers_and_names_of_transformers(save, paths, x, cli, tfds, runtime):
    states = save("Dinov2Model", **SIZES)(x, output_hidden_states=True).hidden_states
    flags = "--layer 3,-2 --layer encoder.layer.0 --output cls --output hidden_state"
    cli("encode", "photos", "--name", "a", "--encoder", "model", *flags.split())
    found = stored(latents := latentry.load("a"), paths)
    for layer, number in {"3": 3, "-2": -2, "encoder.layer.0": 1}.items():
        np.testing.assert_allclose(found[f"hidden_state_{layer}"], states[number], atol=1e-5)
        np.testing.assert_allclose(found[f"cls_{layer}"], states[number][:, 0], atol=1e-5)
    assert latents.lineage.runtimes == ("PyTorch" if runtime == "native" else "OpenVINO",)
    row = next(iter(tfds.builder_from_directory(latents.path).as_dataset("train")))
    assert row["latent"].keys() == found.keys()


@pytest.mark.parametrize(
    ("class_name", "config", "vector"),
    [
        ("ViTMAEModel", SIZES | {"mask_ratio": 0.0}, lambda state: state[:, 0]),
        ("SwinModel", SWIN, lambda state: state.mean(1)),
        ("ResNetModel", {"hidden_sizes": [8, 8], "depths": [1, 1]}, lambda x: x.mean((2, 3))),
    ],
)
def test_one_layer_gives_its_vector_and_a_new_checkpoint(
    save, paths, x, class_name, config, vector
):
    states = save(class_name, **config)(x, output_hidden_states=True).hidden_states
    for version, layer in [("1.0.0", 1), ("2.0.0", 2)]:
        latents = encode(layer=layer)
        np.testing.assert_allclose(stored(latents, paths), vector(states[layer]), atol=1e-5)
        assert latents.version == version


def test_before_the_first_block_the_default_is_the_mean(save, paths, x):
    embedded = save("ViTModel", **SIZES)(x, output_hidden_states=True).hidden_states[0]
    np.testing.assert_allclose(stored(encode(layer=0), paths), embedded[:, 1:].mean(1), atol=1e-5)


def test_timms_numbers_are_those_of_its_features(paths, x):
    import timm

    data = {"input_size": (3, 32, 32), "crop_pct": 1.0, "mean": [0.5] * 3, "std": [0.5] * 3}
    model = timm.create_model("resnet10t", pretrained_cfg_overlay=data).eval()
    timm.models._hub.save_for_hf(model, "model", safe_serialization=True)
    maps = model.forward_intermediates(x, intermediates_only=True)
    module = {"encoder": model, "name": "b", "size": 32, "normalize": "symmetric"}
    for options in ({}, module):
        found = stored(encode(layer=[1, "layer2"], output="feature_map", **options), paths)
        np.testing.assert_allclose(found["feature_map_1"], maps[1], atol=1e-5)
        np.testing.assert_allclose(found["feature_map_layer2"], maps[2], atol=1e-5)


def test_a_module_stops_at_its_last_layer_and_is_left_as_it_was(torch, paths, x):
    nn = torch.nn

    class Late(nn.Module):
        def forward(self, images):
            Path(f"late_{len(images)}").touch()
            return images

    parts = {"conv": nn.Conv2d(3, 4, 8, 8), "relu": nn.ReLU(inplace=True), "late": Late()}
    model = nn.Sequential(OrderedDict(parts))
    options = {"size": 32, "normalize": "symmetric"}
    found = stored(latents := encode(model, layer=["conv", 1], **options), paths)
    np.testing.assert_allclose(found["hidden_state_conv"], model.conv(x), atol=1e-5)
    np.testing.assert_allclose(found["hidden_state_1"], model.conv(x).relu(), atol=1e-5)
    assert list(Path().glob("late_*")) == [Path("late_1")]  # one image, to find the layers
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())
    np.testing.assert_equal(latents.embed(paths, encoder=model).keys(), found.keys())
    assert encode(model, layer="conv", **options).version == "2.0.0"


def test_a_cube_of_features_is_averaged_over_its_rows_and_columns(torch, paths, x):
    from torchvision.ops import Permute

    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, 8), Permute([0, 2, 3, 1]))
    options = {"size": 32, "normalize": "symmetric", "output": "mean"}
    for found in stored(encode(model, layer=[0, 1], **options), paths).values():
        np.testing.assert_allclose(found, model[0](x).mean((2, 3)), atol=1e-5)


def test_a_module_of_transformers_keeps_its_checkpoint(save, paths, x):
    model, options = save("ViTModel", **SIZES), {"size": 32, "normalize": "symmetric", "layer": 2}
    found = stored(encode(model, **options), paths)
    assert encode(model, **options).version == "1.0.0"
    np.testing.assert_allclose(
        found, model(x, output_hidden_states=True).hidden_states[2], atol=1e-5
    )


def test_each_output_has_its_own_accuracy(torch):
    for number in range(60):
        Path("two", name := "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.array(picture(number).resize((8, 8))) // 4
        pixels[..., 0] += np.uint8(190 * (name == "a"))
        Image.fromarray(pixels).save(f"two/{name}/{number}.png")
    blind = torch.nn.Conv2d(3, 2, 1)
    blind.weight.data[:, 0] = 0  # to red, the only sign of the class
    model = torch.nn.Sequential(torch.nn.AvgPool2d(2), blind)
    latents = encode(model, source="two", layer=[0, 1], size=8, normalize="unit")
    scores = latents.report.quality.outputs
    assert scores["hidden_state_0"].linear == 1 > 0.8 > scores["hidden_state_1"].linear
    assert "hidden_state_1 alone" in (latents.path / "report.html").read_text()


def test_what_is_refused(torch, save):
    save("ViTModel", **SIZES)
    shared, module = torch.nn.ReLU(), {"size": 32, "normalize": "unit"}
    for encoder, options, word in [
        ("model", {"layer": 4}, "0 to 3"),
        ("model", {"layer": "layers.7"}, "Did you mean layers"),
        ("model", {"layer": [1, 2], "output": "pooled"}, "no output"),
        (torch.nn.Sequential(shared, shared), {"layer": 0, **module}, "does so 2 times"),
        (lambda images: images, {"layer": 0, **module}, "PyTorch module"),
    ]:
        with pytest.raises(SpecError, match=word):
            encode(encoder, **options)
