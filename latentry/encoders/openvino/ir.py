"""Convert a loaded model to OpenVINO's intermediate representation (IR), and run that."""

import json
import logging
import threading
import warnings
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from latentry.encoders.batching import LoadedModel, Outputs, with_fixed_batch
from latentry.encoders.devices import Device
from latentry.support.imports import import_openvino
from latentry.support.progress import only_logging
from latentry.support.threads import cores

GRAPH, WEIGHTS = "model.xml", "model.bin"
DEVICE = Device(runtime="OpenVINO")

# Each core runs a batch of its own, which is fastest while it fits in that core's cache.
_BATCH_PIXELS = 224 * 224
_MAX_BATCH = 32

Files = Mapping[str, bytes]  # GRAPH and WEIGHTS


def convert(model: LoadedModel, folder: Path, size: tuple[int, int], outputs: list[str]) -> Files:
    """Return an IR that takes float32 NHWC batches of one shape, and knows its outputs' names."""
    assert model.export
    ov = import_openvino()
    shape = (int(np.clip(_BATCH_PIXELS // (size[0] * size[1]), 1, _MAX_BATCH)), *size, 3)
    # Tracing's warnings are not needed, because the caller compares the outputs.
    # A conversion that fails would leave the root logger turned down.
    with warnings.catch_warnings(action="ignore"), only_logging("", logging.root.level):
        source, channels_first, tensors = model.export(folder, shape, outputs)
        own_shape = [shape[axis] for axis in (0, 3, 1, 2)] if channels_first else list(shape)
        ir = ov.convert_model(source, input=[ov.PartialShape(own_shape)], share_weights=False)
    if tensors:  # every unused tensor of a TensorFlow graph has become an output too
        ir = ov.Model([ir.output(name) for name in tensors], ir.get_parameters())
    steps = ov.preprocess.PrePostProcessor(ir)
    steps.input().tensor().set_element_type(ov.Type.f32).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW" if channels_first else "NHWC"))
    ir = steps.build()
    ir.set_rt_info(json.dumps(outputs), "outputs")
    return serialise(ir)


def serialise(ir: Any) -> dict[str, bytes]:
    with TemporaryDirectory() as folder:
        import_openvino().save_model(ir, Path(folder, GRAPH), compress_to_fp16=False)
        return {name: Path(folder, name).read_bytes() for name in (GRAPH, WEIGHTS)}


def parse(files: Files) -> Any:
    return _core().read_model(files[GRAPH], files[WEIGHTS])


def compile_ir(ir: Any) -> LoadedModel:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # or it would choose bfloat16 on a newer processor
        "NUM_STREAMS": cores(),
        "INFERENCE_NUM_THREADS": cores(),
        "ENABLE_CPU_PINNING": False,  # workers on one machine would all take its first cores
    }
    compiled = _core().compile_model(ir, "CPU", settings)
    names, of_thread = json.loads(ir.get_rt_info("outputs").astype(str)), threading.local()

    def run(images: Any) -> Outputs:
        if not hasattr(of_thread, "request"):
            of_thread.request = compiled.create_infer_request()
        return dict(zip(names, of_thread.request.infer([images]).to_tuple(), strict=True))

    return with_fixed_batch(LoadedModel(run, threads=cores(), device=DEVICE), ir.input().shape[0])


@cache
def _core() -> Any:
    """Return the only Core, which lives as long as the process.

    Each Core replaces the thread's signal stack, and puts the previous one back when it is freed.
    If two are freed in the wrong order, that stack is gone, and the next signal is a crash.
    """
    return import_openvino().Core()
