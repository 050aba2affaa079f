"""Find out whether a model scales its own input, by watching what reaches its first weights.

Each function takes a probe batch in 0..255. A model without weights is judged by its outputs.
"""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from latentry.encoders.batching import by_name
from latentry.encoders.torch_model import inference, placement, uncompiled
from latentry.ingest.natives import to_array
from latentry.support.imports import import_extra, import_keras, import_onnx_runtime

_LARGEST = 10  # standardised pixels stay well within this
_ONNX_LAYERS = ("Conv", "ConvInteger", "QLinearConv", "MatMul", "Gemm", "Einsum")
_TENSORFLOW_LAYERS = ("Conv", "DepthwiseConv", "MatMul", "BatchMatMul", "Einsum")


class _SeenError(Exception):
    """Stops a model at its first weights. Its arguments are the tensors that they were given."""


def keras_scales_input(model: Any, images: Any) -> bool:
    keras = import_keras()
    if any("int" in each.dtype for each in getattr(model, "inputs", None) or ()):
        return True
    layers = [layer for layer in model._flatten_layers() if not layer._layers and layer.weights]
    layers = [layer for layer in layers if not isinstance(layer, keras.layers.Normalization)]
    seen: list[Any] = []

    def record(*inputs: Any, **_: Any) -> None:
        seen.extend(map(keras.ops.convert_to_numpy, keras.tree.flatten(inputs)))
        raise _SeenError

    own_calls = [vars(layer).get("call") for layer in layers]
    try:
        for layer in layers:
            vars(layer)["call"] = record
        with suppress(Exception):  # Keras wraps what a layer raises
            inputs = keras.tree.map_structure(
                lambda _: images, getattr(model, "_inputs_struct", None)
            )
            seen.extend(
                map(keras.ops.convert_to_numpy, keras.tree.flatten(model(inputs, training=False)))
            )
    finally:
        for layer, call in zip(layers, own_calls, strict=True):
            if call:
                vars(layer)["call"] = call
            else:
                vars(layer).pop("call", None)
    return _are_scaled(seen)


def torch_scales_input(module: Any, images: Any) -> bool:
    torch, module = sys.modules["torch"], uncompiled(module)
    if isinstance(module, torch.jit.ScriptModule):  # its operations cannot be watched
        return False

    class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __torch_function__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            tensors = [x for x in (*args, *(kwargs or {}).values()) if torch.is_tensor(x)]
            data = [x for x in tensors if not isinstance(x, torch.nn.Parameter)]
            if data and len(data) < len(tensors):
                raise _SeenError(max(data, key=torch.numel))
            return function(*args, **kwargs or {})

    batch = torch.from_numpy(images).permute(0, 3, 1, 2).to(*placement(module)).contiguous()
    try:
        with inference(module, "float32"), Watch():
            result = module(batch)
        return _are_scaled(by_name(tuple(result) if isinstance(result, list) else result).values())
    except _SeenError as seen:
        return _are_scaled(seen.args)


def onnx_scales_input(file: Path, batch: Any) -> bool:
    onnx = import_extra("onnx", "onnx", "An ONNX encoder")
    model = onnx.load(file, load_external_data=False)
    if first := next((node for node in model.graph.node if node.op_type in _ONNX_LAYERS), None):
        del model.graph.output[:]
        model.graph.output.append(onnx.ValueInfoProto(name=first.input[0]))
    onnx.save(model, cut := file.with_name(f".cut-{file.name}"))  # beside any external weights
    try:
        session = import_onnx_runtime().InferenceSession(cut, providers=["CPUExecutionProvider"])
        return _are_scaled(session.run(None, {session.get_inputs()[0].name: batch}))
    finally:
        cut.unlink()


def signature_scales_input(signature: Any, batch: Any) -> bool:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    with suppress(Exception):  # a graph that cannot be inlined does not show it plainly
        frozen = convert_variables_to_constants_v2(signature)
        layers = (
            op for op in frozen.graph.get_operations() if op.type.startswith(_TENSORFLOW_LAYERS)
        )
        first = next(layers, None)
        watched = [first.inputs[0]] if first else frozen.outputs
        return _are_scaled(frozen.prune(frozen.inputs[0], watched)(batch))
    return False


def _are_scaled(tensors: Iterable[Any]) -> bool:
    """Return whether all values are small. Two distinct values mean clipping, not scaling."""
    arrays = [to_array(tensor).astype(np.float64) for tensor in tensors]
    return bool(arrays) and all(
        np.abs(x).max() <= _LARGEST and len(np.unique(x)) > 2 for x in arrays
    )
