"""An ONNX model, channels first or last, with a dynamic or fixed batch size."""

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from latentry.encoders.backend import LoadOptions
from latentry.encoders.batching import Graph, LoadedModel, full_batches, with_fixed_batch
from latentry.encoders.devices import CUDA_PROVIDER, onnx_device
from latentry.encoders.file_backend import (
    FileBackend,
    Files,
    ModelDescription,
    existing,
    recipe_for_input,
)
from latentry.encoders.input_range import onnx_scales_input
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import OnnxSpec
from latentry.support.digests import digest_values
from latentry.support.imports import import_extra, import_onnx_runtime
from latentry.support.messages import first_line
from latentry.support.threads import cores

_GRAPH = "model.onnx"

_INPUT_TYPES = {"float": "float32", "float16": "float16", "double": "float64", "uint8": "uint8"}


class OnnxBackend(FileBackend):
    kind = "onnx"
    spec = OnnxSpec
    usage = "an .onnx file"
    suffixes = (".onnx",)
    libraries = ("onnxruntime",)
    revision = 4
    needs_normalize = True

    def files(self, spec: OnnxSpec, commit: str | None) -> Files:
        """Return the graph file and any external data files, which hold a large model's weights."""
        onnx, file = import_extra("onnx", "onnx", "An ONNX encoder"), existing(spec.path)
        try:
            graph = onnx.load_model_from_string(file.read()).graph
        except Exception as error:
            raise SpecError(f"{file} is damaged or is not ONNX: {first_line(error)}") from None
        tensors = [*graph.initializer, *(attr.t for node in graph.node for attr in node.attribute)]
        names = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
        if outside := [n for n in names if n.startswith("/") or ".." in PurePosixPath(n).parts]:
            raise SpecError(f"{file} has weights outside its folder: {outside[0]}. Re-export it.")
        return {
            _GRAPH: file,
            **{name: existing((file.parent / name).url) for name in sorted(names)},
        }

    def describe(self, spec: OnnxSpec, folder: Path, digests: dict[str, str]) -> ModelDescription:
        _, shape, dtype, channels_first = _open(folder, "float32")
        onnx = import_extra("onnx", "onnx", "An ONNX encoder")
        nodes = onnx.load(folder / _GRAPH, load_external_data=False).graph.node
        # Dynamic quantisation takes its scale from the whole batch, so images would affect others.
        is_dynamic = any(node.op_type.startswith("DynamicQuantize") for node in nodes)
        settings: dict[str, Any] = {"one_at_a_time": True} if is_dynamic else {}
        return ModelDescription(
            content=digest_values(digests, settings or None),
            recipe=recipe_for_input(shape, dtype, spec.preprocess, spec.path),
            settings=settings,
            channels_first=channels_first,
        )

    def scales_input(self, spec: OnnxSpec, folder: Path, images: Any) -> bool:
        _, shape, dtype, channels_first = _open(folder, "float32")
        batch = (
            next(full_batches(images, shape[0]))
            if isinstance(shape[0], int) and shape[0] > 0
            else images
        )
        batch = np.ascontiguousarray(
            batch.transpose(0, 3, 1, 2) if channels_first else batch, dtype
        )
        return "int" in dtype or onnx_scales_input(folder / _GRAPH, batch)

    def can_convert(self, checkpoint: Checkpoint) -> bool:
        return not checkpoint.settings.get("one_at_a_time")

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        model = _open(folder, options.precision)[0]
        return with_fixed_batch(model, 1) if checkpoint.settings.get("one_at_a_time") else model


def _open(folder: Path, precision: str) -> tuple[LoadedModel, list[Any], str, bool]:
    """Return the model, its input's NHWC shape and type, and whether it takes channels first."""
    runtime = import_onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores(), 4
    providers: list[Any] = ["CPUExecutionProvider"]
    if CUDA_PROVIDER in runtime.get_available_providers():
        runtime.preload_dlls()  # CUDA libraries that pip installed are not on the search path
        providers.insert(0, (CUDA_PROVIDER, {"use_tf32": int(precision == "tf32")}))
    try:
        session = runtime.InferenceSession(str(folder / _GRAPH), options, providers=providers)
    except Exception as error:
        raise SpecError(f"The ONNX model is damaged or unsupported: {first_line(error)}") from None
    session.disable_fallback()  # or it would move to the CPU after an error, and tell no one
    first, *others = session.get_inputs()
    dtype = _INPUT_TYPES.get(first.type.removeprefix("tensor(").removesuffix(")"))
    if others or not dtype:
        inputs = ", ".join(f"{arg.name} {arg.type}" for arg in session.get_inputs())
        raise SpecError(f"The ONNX model takes {inputs}. Export the part that takes only images.")
    shape = list(first.shape or [None] * 4)
    # Exports from PyTorch often make every axis dynamic, and PyTorch is channels first.
    channels_first = len(shape) == 4 and shape[3] != 3 and (shape[1] == 3 or shape[3] != 1)
    names = [output.name for output in session.get_outputs()]

    def run(images: Any) -> Any:
        batch = images.transpose(0, 3, 1, 2) if channels_first else images
        outputs = session.run(names, {first.name: np.ascontiguousarray(batch, dtype)})
        return dict(zip(names, outputs, strict=True))

    def export(files: Path, _: object, outputs: list[str]) -> Graph:
        return Graph(files / _GRAPH, channels_first, outputs)

    model = LoadedModel.on(onnx_device(session.get_providers()), run, export)
    nhwc = [shape[axis] for axis in (0, 2, 3, 1)] if channels_first else shape
    return with_fixed_batch(model, shape[0]), nhwc, dtype, channels_first
