"""Run a PyTorch model: uint8 pixels go to its device, and are normalised there."""

import importlib
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from latentry.encoders.batching import (
    GPU_BATCH,
    Export,
    Graph,
    LoadedModel,
    Shape,
    by_name,
    in_model_order,
    in_order,
)
from latentry.encoders.compiling import CompilingLater
from latentry.encoders.devices import torch_device
from latentry.images.decode import Pixels
from latentry.schemas.recipe import Recipe

COMPILED_ON = ("cuda",)

_AUTOCAST_TYPES = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16"}


@dataclass(frozen=True, kw_only=True)
class TorchModel(LoadedModel):
    """A model whose `run` takes normalised NCHW tensors.

    On a GPU, two threads call `apply` at once. While one batch is computed, the next is pinned and
    uploaded on a stream of its own, so the GPU does not wait for either.
    """

    input_form: ClassVar = "a tensor of shape (batch, 3, {height}, {width})"

    module: Any
    # Held while a batch is queued on the device, and while the module's mode is switched.
    turn: AbstractContextManager[Any] = field(default_factory=threading.Lock)
    compiler: CompilingLater | None = None

    def expect(self, images: int) -> None:
        if self.compiler:
            self.compiler.expect(images)

    def prepare(self, pixels: Pixels, recipe: Recipe) -> Any:
        return np.require(in_model_order(pixels, recipe), requirements=["C", "W"])

    def apply(self, batch: Any, recipe: Recipe, outputs: Collection[str], precision: str) -> Any:
        torch = sys.modules["torch"]
        device, dtype = placement(self.module)
        is_cuda = device.type == "cuda"
        streams = torch.cuda if is_cuda else torch.cpu  # on a CPU, these do nothing
        batch = torch.from_numpy(batch)
        statistics = torch.tensor([recipe.normalize.mean, recipe.normalize.std], device="cpu")
        compute = streams.current_stream(device)
        upload = _upload_stream(device) if is_cuda else compute
        with streams.stream(upload):
            batch, statistics = (
                (tensor.pin_memory() if is_cuda else tensor).to(device, non_blocking=is_cuda)
                for tensor in (batch, statistics.float())
            )
        with self.turn, inference(self.module, precision):
            compute.wait_stream(upload)
            mean, std = statistics
            images = ((batch - mean) / std).permute(0, 3, 1, 2).to(dtype).contiguous()
            result = self.run(images)
            named = by_name(tuple(result) if isinstance(result, list) else result)
            fetched = {
                name: _download(value, precision, is_cuda)
                for name, value in named.items()
                if not outputs or name in outputs
            }
            done = streams.Event()
            done.record(compute)
        done.synchronize()  # until then `batch` must live, or the upload stream could reuse it
        return fetched


def torch_model(module: Any, run: Callable[[Any], Any] | None = None) -> TorchModel:
    """Wrap a module, which stays on its device. `run` replaces a plain call of the module."""
    device = placement(module)[0]
    model = TorchModel(run or module, module=module, device=torch_device(device))
    return replace(model, batch_size=GPU_BATCH, threads=2) if device.type == "cuda" else model


def library_model(module: Any, run: Callable[[Any], Any]) -> TorchModel:
    """Like `torch_model`, for a module that is not the user's, and so may be compiled on a GPU."""
    if placement(module)[0].type not in COMPILED_ON:
        return torch_model(module, run)
    compiler = CompilingLater(run)
    return replace(torch_model(module, compiler), compiler=compiler)


def torch_export(model: TorchModel) -> Export:
    def export(_folder: Path, shape: Shape, outputs: list[str]) -> Graph:
        torch = sys.modules["torch"]
        wrapper = torch.nn.ModuleList([model.module])  # so that the export finds the weights
        wrapper.forward = lambda images: in_order(model.run(images), outputs)
        example = torch.zeros(shape, device=placement(wrapper)[0]).permute(0, 3, 1, 2).contiguous()
        with torch.no_grad():
            program = torch.export.export(wrapper, (example,), strict=False)
            folded = torch.export.export(_constants_folded(program), (example,), strict=False)
        return Graph(folded, channels_first=True)

    return export


def _constants_folded(program: Any) -> Any:
    """Let PyTorch compute all that does not depend on the images.

    OpenVINO's antialiased resize gives other values, and models resize position embeddings with it.
    """
    folding = importlib.import_module("torch.fx.experimental.const_fold")
    module = folding.split_const_subgraphs(program.module())
    module.run_folding()
    return module


def is_torch_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def uncompiled(module: Any) -> Any:
    """Return the module that `torch.compile` wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


@contextmanager
def inference(module: Any, precision: str) -> Iterator[None]:
    """Run a module for inference in this precision, whatever autocast the caller is in."""
    torch, device_type = sys.modules["torch"], placement(module)[0].type
    dtype = getattr(torch, _AUTOCAST_TYPES[precision]) if precision in _AUTOCAST_TYPES else None
    autocast = torch.autocast(device_type, dtype, enabled=dtype is not None)
    # Under `inference_mode`, a table that the module builds and keeps could never be trained with.
    with evaluation_mode(module), torch.no_grad(), autocast:
        yield


@contextmanager
def evaluation_mode(module: Any) -> Iterator[None]:
    """Call `eval`, and afterwards give each submodule its mode back: it may be in training."""
    modes = [(part, getattr(part, "training", False)) for part in module.modules()]
    if not any(was_training for _, was_training in modes):
        yield
        return
    with suppress(NotImplementedError):  # an exported program has its mode built in
        module.eval()
    try:
        yield
    finally:
        with suppress(NotImplementedError):
            module.train(modes[0][1])
        for part, was_training in modes:
            part.training = was_training


@cache
def _upload_stream(device: Any) -> Any:
    """Return one stream for each GPU, because PyTorch keeps a pool of memory for each stream."""
    return sys.modules["torch"].cuda.Stream(device)


def placement(module: Any) -> tuple[Any, Any]:
    """Return the device and the type of a module's first floating-point weight."""
    torch = sys.modules["torch"]
    weights = (w for w in chain(module.parameters(), module.buffers()) if w.is_floating_point())
    first = next(weights, None)
    return (torch.device("cpu"), torch.float32) if first is None else (first.device, first.dtype)


def _download(value: Any, precision: str, is_cuda: bool) -> Any:
    if not sys.modules["torch"].is_tensor(value):
        return value
    if precision in _AUTOCAST_TYPES and value.is_floating_point():
        value = value.float()
    return value.to("cpu", non_blocking=is_cuda)
