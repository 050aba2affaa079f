"""A `torch.nn.Module` as the encoder."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest

import latentry
from latentry import LatentryError
from models import photos, stored
from support import ROOT, encode, pooled, python

pytestmark = pytest.mark.extended


@pytest.fixture(autouse=True)
def paths():
    return photos(sizes=[(16, 16)] * 5)


@pytest.fixture
def net(torch):
    """In training mode, with a frozen batch norm, as in fine-tuning."""
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.Conv2d(3, 4, 4, 4), nn.BatchNorm2d(4), nn.BatchNorm2d(4).eval(), nn.Dropout()]
    return nn.Sequential(*layers)


def reference(torch, net, images):
    return copy.deepcopy(net).eval()(torch.from_numpy(images).permute(0, 3, 1, 2)).detach()


@pytest.mark.each_kind
def test_channels_first_in_inference_mode_and_left_as_it_was(torch, net, paths, images):
    modes, before = [], copy.deepcopy(net.state_dict())
    net.register_forward_hook(lambda *_: modes.append(torch.is_grad_enabled()))
    with torch.autocast("cpu"):
        latents, _ = encode(encoder=net, normalize="unit", channels="bgr", mirror=True)
    assert set(modes) == {False}
    expected = reference(torch, net, images[:, :, ::-1, ::-1] / 255)
    np.testing.assert_allclose(stored(latents, paths), expected, atol=1e-5)
    assert (latents.stats["latent"].axis, latents.report.warnings) == (-3, ())
    assert [part.training for part in net.modules()] == [True, True, True, False, True]
    torch.testing.assert_close(net.state_dict(), before)
    net(torch.ones(2, 3, 16, 16)).sum().backward()


def test_the_digest_follows_its_weights_and_not_its_mode(torch, net, paths):
    first, _ = encode(encoder=net, normalize="unit")
    assert encode(encoder=copy.deepcopy(net).eval(), normalize="unit")[0].version == "1.0.0"
    np.testing.assert_allclose(first.embed(paths, encoder=net), stored(first, paths), rtol=1e-4)
    net[1].running_mean += 1e-6
    with pytest.raises(LatentryError, match="not the encoder that made"):
        first.embed(paths, encoder=net)
    assert encode(encoder=net, normalize="unit")[0].version == "2.0.0"


def test_what_it_builds_while_encoding_can_be_trained_with(torch, paths, images):
    lazy = torch.nn.Sequential(
        torch.nn.Conv2d(3, 2, 8, 8), torch.nn.Flatten(), torch.nn.LazyLinear(4)
    )
    latents, _ = encode(encoder=lazy, normalize="none")
    one_image = torch.from_numpy(images[0] / 255).permute(2, 0, 1)
    found = latents.embed(one_image, encoder=lazy)
    np.testing.assert_allclose(found, stored(latents, paths[:1]), atol=1e-3)
    lazy(torch.ones(2, 3, 16, 16)).sum().backward()
    assert lazy[2].weight.grad.any()


def test_precisions_and_types(torch, net, paths, images):
    exact = reference(torch, net, images / 255).numpy()
    mixed, _ = encode(encoder=net, normalize="unit", precision="mixed_bfloat16")
    halved, _ = encode(encoder=net.bfloat16(), normalize="unit", name="halved")
    for latents in (mixed, halved):
        assert 1e-4 < np.abs(stored(latents, paths) - exact).max() < 0.03


def test_scripted_and_exported_modules_and_lists_of_maps(torch, net, paths, images):
    class Pyramid(torch.nn.Module):
        def forward(self, x):
            return [x[:, :, ::2, ::2], x.mean((2, 3))]

    expected, example = reference(torch, net, images), torch.ones(2, 3, 16, 16)
    batch = ({0: torch.export.Dim.AUTO},)
    exported = torch.export.export(net.eval(), (example,), dynamic_shapes=batch).module()
    scripted = [torch.jit.script(net)] if hasattr(torch.jit, "script") else []  # gone in 2.16
    for module in (*scripted, exported):
        latents, _ = encode(encoder=module, normalize="none")
        np.testing.assert_allclose(stored(latents, paths), expected, atol=1e-3)
    found = stored(encode(encoder=Pyramid(), name="pyramid", normalize="none")[0], paths)
    np.testing.assert_allclose(found["output_1"], images.mean((1, 2)), rtol=1e-5)


def test_a_module_that_takes_numpy_still_gets_numpy(torch, paths, images):
    class Converts(torch.nn.Module):
        def forward(self, x):
            return torch.as_tensor(x).mean((1, 2))

    class Wraps(torch.nn.Module):
        def forward(self, x):
            return torch.from_numpy(pooled(x)).numpy()

    for module, expected in ((Converts(), images.mean((1, 2))), (Wraps(), pooled(images))):
        np.testing.assert_allclose(stored(encode(encoder=module)[0], paths), expected, rtol=1e-5)


def test_it_needs_normalize_unless_it_scales_its_own_input(torch, net, paths, images):
    class Scales(torch.nn.Module):
        def forward(self, x):
            return x / 127.5 - 1

    with pytest.raises(latentry.SpecError, match=r"normalize.*imagenet"):
        encode(encoder=net)
    latents, _ = encode(encoder=torch.nn.Sequential(Scales(), net))
    expected = reference(torch, net, images / 127.5 - 1)
    np.testing.assert_allclose(stored(latents, paths), expected, atol=1e-5)


def test_an_error_describes_the_tensor_that_it_got(torch):
    with pytest.raises(LatentryError, match=r"a tensor of shape \(batch, 3, 16, 16\)"):
        encode(encoder=torch.nn.Linear(5, 2))


def test_by_name_on_workers(torch, cli, paths):
    source = "import torch; torch.manual_seed(0); net = torch.nn.Conv2d(3, 2, 16)"
    Path("model.py").write_text(source)
    options = ("--size", 16, "--normalize", "unit", "--workers", 1, "--json")
    done = cli("encode", "photos", "--name", "a", "--encoder", "py:model:net", *options)
    assert done.json["devices"] == ["CPU"] or torch.cuda.is_available()
    latents = latentry.load("a")
    found = latents.embed(paths, encoder="py:model:net")
    np.testing.assert_allclose(found, stored(latents, paths), atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_on_a_gpu(torch, net, paths, images, precision):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    expected = reference(torch, net, images / 255)
    latents, _ = encode(encoder=net.cuda(), normalize="unit", precision=precision, batch_size=2)
    tolerance = 1e-5 if precision == "float32" else 0.03
    np.testing.assert_allclose(stored(latents, paths), expected, atol=tolerance)
    assert latents.lineage.devices == (f"GPU ({torch.cuda.get_device_name()})",)


def test_the_gpu_benchmark_needs_only_the_wheels_that_it_names(torch):
    absent = ["dagster", "tensorflow", "keras", "timm", "torchvision", "diffusers", "peft"]
    absent += ["openvino", "matplotlib", "accelerate", "cykooz_resizer"]
    Path("sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    env = os.environ | {"PYTHONPATH": os.getcwd(), "HF_HUB_OFFLINE": "1"}
    tiny = ("--images", 3, "--depth", 1, "--repeats", 1, "--precision", "float32")
    rows = python("-m", "benchmarks.gpu", *tiny, cwd=ROOT, env=env).out.splitlines()[2:5]
    assert [row.split()[1] for row in rows] == ["encode", "script", "forward"]
