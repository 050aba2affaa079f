"""What a run says about its device, TF32, and the cores that it takes."""

import os
from pathlib import Path

import numpy as np
import pytest

from latentry import LatentryError
from latentry.encoders import torch_model
from latentry.encoders.batching import Encoder, LoadedModel, concat_outputs
from latentry.encoders.compiling import TIMED_BATCHES
from latentry.encoders.devices import needs_pytorch, torch_device
from latentry.encoders.tf32 import tf32_allowed
from latentry.schemas import Recipe
from latentry.support import gpus, threads
from latentry.support.gpus import has_gpu
from latentry.support.imports import import_onnx_runtime, import_tensorflow
from models import transfer_model, vit_folder
from support import encode, onnx_model, photo_folder, pooled, python

pytestmark = pytest.mark.skipif(has_gpu(), reason="describes a machine without a GPU")


@pytest.fixture(autouse=True)
def _photos():
    photo_folder(count=3)


@pytest.fixture
def _unseen_gpu(monkeypatch):
    (program := Path("bin/nvidia-smi")).parent.mkdir()
    program.write_text("#!/bin/sh\necho GPU-0123\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent.absolute()}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("latentry.encoders.model_cache._cache", {})


def test_a_run_names_its_device(cli):
    onnx_model("model.onnx")
    command = ("encode", "photos", "--name", "a", "--encoder", "model.onnx")
    first = cli(*command)
    assert "Encoding on CPU." in first.err
    assert "device      CPU" in first.out
    assert "GPU" not in first.err + first.out
    assert cli("show", "a", "--json").json["lineage"]["devices"] == ["CPU"]
    assert cli(*command, "--json").json["devices"] == []  # nothing was encoded


@pytest.mark.extended
@pytest.mark.usefixtures("_unseen_gpu")
def test_a_gpu_that_the_framework_cannot_see(cli, capfd, monkeypatch):
    onnx_model("model.onnx")
    for encoder, fix in ((vit_folder(), '".[gpu]"'), ("model.onnx", "onnxruntime-gpu")):
        done = cli("encode", "photos", "--name", "a", "--encoder", encoder, "--json")
        assert fix in done.json["warnings"][-1]
        assert done.err.count("has a GPU that") == 1
    model = transfer_model()[0]
    encode(encoder=lambda images: model(images))
    assert "GPU that TensorFlow cannot see" in capfd.readouterr().err
    encode(encoder=pooled)  # it uses no framework
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    encode(encoder=transfer_model()[0])
    assert "has a GPU that" not in capfd.readouterr().err


@pytest.mark.extended
@pytest.mark.usefixtures("_unseen_gpu", "torch")
def test_a_worker_reports_a_gpu_that_pytorch_cannot_see(cli):
    Path("model.py").write_text("import torch; net = torch.nn.AvgPool2d(8)")
    options = ("--size", 16, "--normalize", "unit", "--workers", 1, "--json")
    done = cli("encode", "photos", "--name", "a", "--encoder", "py:model:net", *options)
    assert "GPU that PyTorch cannot see" in done.json["warnings"][-1]
    assert "GPU that PyTorch cannot see" in done.err


@pytest.mark.extended
def test_without_nvidia_smi_pytorch_is_asked(torch, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert not needs_pytorch()
    monkeypatch.setattr(gpus, "_DRIVER_FILES", ["photos"])
    assert needs_pytorch()
    assert gpus.visible_gpus() == ["0", "1"]


def test_onnx_runtime_does_not_move_to_the_cpu_unnoticed(monkeypatch):
    state = import_onnx_runtime().capi._pybind_state
    run, failures = state.InferenceSession.run, [state.EPFail("the GPU is lost")]

    def failing_once(session, names, feed, *options):
        if failures and len(*feed.values()) == 3:
            raise failures.pop()
        return run(session, names, feed, *options)

    monkeypatch.setattr(state.InferenceSession, "run", failing_once)
    onnx_model("model.onnx")
    with pytest.raises(LatentryError, match="GPU is lost"):
        encode(encoder="model.onnx")


def test_a_halved_batch_size_holds_for_later_tasks():
    sizes = []

    def run(images):
        sizes.append(len(images))
        if len(images) > 2:
            raise MemoryError
        return pooled(images)

    model = LoadedModel(run)
    for _task in range(2):
        list(Encoder(model, Recipe(size=16), 4).stream(np.zeros((4, 16, 16, 3), np.uint8)))
    assert sizes == [4, 2, 2, 2, 2]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("images", "change", "uses"), [(10, 0, 0), (10**12, 0, 2), (10**12, 1, 1), (10**12, None, 1)]
)
def test_only_a_long_job_is_compiled_and_only_if_its_outputs_hold(
    torch, monkeypatch, images, change, uses
):
    compile_, calls = torch.compile, []

    def counting(function, **options):
        compiled = compile_(function, backend="eager", **options)
        return lambda batch: (calls.append(len(batch)), compiled(batch) + change)[1]

    monkeypatch.setattr(torch, "compile", counting)
    monkeypatch.setattr(torch_model, "COMPILED_ON", ["cpu"])
    model = torch_model.library_model(torch.nn.Identity(), lambda batch: batch.mean((2, 3)))
    model.expect(images)
    pixels = np.ones((2 * TIMED_BATCHES + 5, 4, 4, 3), np.uint8)
    outputs = concat_outputs(Encoder(model, Recipe(size=4), 2).stream(pixels))
    np.testing.assert_array_equal(outputs["latent"], pixels[:, 0, 0])
    assert calls == [2] * uses


@pytest.mark.extended
def test_tf32_is_a_precision_of_its_own():
    config, seen = import_tensorflow().config.experimental, set()

    def encoder(images):
        if len(images) == 3:  # not the probe
            seen.add(config.tensor_float_32_execution_enabled())
        return pooled(images)

    for precision, version in (("float32", "1.0.0"), ("tf32", "2.0.0")):
        seen.clear()
        latents, counts = encode(encoder=encoder, precision=precision)
        assert (seen, latents.version, counts.encoded) == ({precision == "tf32"}, version, 3)
        assert config.tensor_float_32_execution_enabled()  # as it was
    assert encode(encoder=vit_folder(), precision="tf32")[0].lineage.precision == "tf32"


@pytest.mark.extended
@pytest.mark.parametrize("api", ["default", "older", "newer"])
def test_tf32_in_pytorch_and_jax(torch, api, monkeypatch):
    import jax

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul

    def switches():
        return matmul.fp32_precision, cudnn.conv.fp32_precision, jax.default_matmul_precision.value

    original = matmul.fp32_precision
    try:
        if api == "older":
            torch.set_float32_matmul_precision("high")
        elif api == "newer":
            matmul.fp32_precision = "tf32"
        before = switches()
        with tf32_allowed(False):
            assert switches() == ("ieee", "ieee", "float32")
            assert (matmul.allow_tf32, cudnn.allow_tf32) == (False, False)
        with tf32_allowed(True):
            assert switches() == ("tf32", "tf32", "tensorfloat32")
        assert switches() == before
        assert api != "older" or torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
        matmul.fp32_precision = original


INHERITING = """
import torch
from latentry.encoders.tf32 import tf32_allowed

backends, mkldnn, cudnn = torch.backends, torch.backends.mkldnn, torch.backends.cudnn
switches = [mkldnn.conv, mkldnn.matmul, mkldnn.rnn, backends.cuda.matmul, cudnn.conv, cudnn.rnn]

def under_each_parent():
    for parent in ("none", "ieee", "tf32", "bf16"):
        backends.fp32_precision = parent
        yield [switch.fp32_precision for switch in switches]

before = list(under_each_parent())
for has_gpu in {False, hasattr(backends, "_get_fp32_precision_state")}:
    torch.cuda.is_available = lambda: has_gpu
    with tf32_allowed(False):
        assert {switch.fp32_precision for switch in switches[:4]} == {"ieee"}
    assert backends.fp32_precision == "bf16"
    assert list(under_each_parent()) == before
"""


@pytest.mark.extended
def test_float32_overrides_bfloat16_and_switches_go_on_following_their_parent(torch):
    python("-c", INHERITING)


@pytest.mark.extended
def test_apples_gpu_is_used_if_pytorch_sees_it(torch, transformers, monkeypatch):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained("net")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("net")
    moves = []
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(transformers.ResNetModel, "to", lambda _, device: moves.append(device))
    encode(encoder="net")
    assert set(moves) == {"mps"}
    assert torch_device(torch.device("mps")).name == "GPU (Apple MPS)"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"jobs/cpu.max": "800000 100000", "jobs/7/cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cores_stay_within_a_containers_quota(tmp_path, monkeypatch, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": "0::/jobs/7"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    quotas = threads.cpu_quotas(tmp_path)
    monkeypatch.setattr(threads, "cpu_quotas", lambda: quotas)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv(threads.THREADS_VARIABLE, raising=False)
    assert threads.cores() == expected
