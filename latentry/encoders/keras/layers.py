"""Cut a Keras model at a layer, which may be a nested model or be inside one."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from latentry.errors import SpecError
from latentry.support.imports import import_keras
from latentry.support.messages import choices, some


def cut_at_layer(model: Any, layer: str) -> Any:
    """Return a model that ends at the layer. A nested one is OUTER/INNER, or a unique INNER."""
    paths = list(_layer_paths(model))
    matches = [layer] if layer in paths else [path for path in paths if path.endswith(f"/{layer}")]
    if len(matches) > 1:
        raise SpecError(f"Several layers are named {layer!r}. Use one of: {some(matches)}.")
    if not matches:
        paths.reverse()  # the last layers are the likeliest
        hint = choices(layer, sorted(paths, key=lambda path: path.count("/")), "layers")
        raise SpecError(f"The Keras model has no layer {layer!r}. {hint}")
    return _up_to_layer(model, matches[0].split("/"))


def _layer_paths(model: Any) -> Iterator[str]:
    for layer in getattr(model, "layers", ()):
        yield layer.name
        yield from (f"{layer.name}/{path}" for path in _layer_paths(layer))


def _up_to_layer(model: Any, path: list[str]) -> Any:
    keras, layer = import_keras(), model.get_layer(path[0])
    last = _up_to_layer(layer, path[1:]) if path[1:] else layer
    if isinstance(model, keras.Sequential):
        before = model.layers[: model.layers.index(layer)]
        return keras.Sequential([keras.Input(batch_shape=model.input_shape), *before, last])
    # A nested model's `output` belongs to its own graph, so look for its call in this one.
    nodes = set(chain.from_iterable(getattr(model, "_nodes_by_depth", {}).values()))
    call = next((node for node in layer._inbound_nodes if node in nodes), None)
    if call is None:
        raise SpecError(f"{model.name} is subclassed, so it cannot be cut. Remove layer.")
    if path[1:]:
        return keras.Model(model.inputs[0], last(call.input_tensors[0]))
    return keras.Model(model.inputs[0], call.outputs[0] if len(call.outputs) == 1 else call.outputs)
