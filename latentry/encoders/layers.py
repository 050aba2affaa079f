"""Take the outputs of a PyTorch model's inner layers from one forward pass, which stops there."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from latentry.encoders.hidden_states import HiddenLayout, channel_places, timm_models
from latentry.errors import SpecError
from latentry.schemas.checkpoint import output_of_layer
from latentry.schemas.project import Layer
from latentry.support.messages import choices, counted

HIDDEN_STATE = "hidden_state"  # the output that is a layer's tensor, unchanged


class _Tap(NamedTuple):
    """Where a hook reads a tensor: at a module's output, or at its input."""

    module: Any
    is_input: bool = False


class _Done(BaseException):
    """Ends a forward pass. A model's own `except Exception` lets it through."""


class CutModel:
    """A function from a batch of images to the named outputs of some layers."""

    def __init__(self, model: Any, forward: Callable[..., Any], layers: Sequence[Layer]) -> None:
        self._model, self._forward, self._layers = model, forward, layers
        self._layouts: dict[Layer, HiddenLayout] = {}
        self._taps: dict[Layer, _Tap] = {}

    def __call__(self, images: Any) -> dict[str, Any]:
        if not self._taps:
            self._taps = self._find_taps(images[:1])
            self._layouts = self._find_layouts(images[:1])
        outputs: dict[str, Any] = {}
        for layer, hidden in self._read(images).items():
            parts = self._layouts[layer].parts(hidden, images.shape[2:]) | {HIDDEN_STATE: hidden}
            if layer == 0 and self._module_name(0) is None:  # it has not seen the image yet
                parts.pop("cls", None)
            outputs |= {output_of_layer(name, layer, self._layers): x for name, x in parts.items()}
        return outputs

    def _read(self, images: Any) -> dict[Layer, Any]:
        wanted, found = set(self._taps.values()), {}

        def keep(tap: _Tap, tensor: Any) -> None:
            found[tap] = tensor.clone()  # the next layer may change it in place
            # An export cannot be interrupted, but its converter drops what no output needs.
            if len(found) == len(wanted) and not sys.modules["torch"].compiler.is_compiling():
                raise _Done

        with _listening(list(wanted), keep), suppress(_Done):
            self._forward(images)
        return {layer: found[tap] for layer, tap in self._taps.items()}

    def _find_layouts(self, image: Any) -> dict[Layer, HiddenLayout]:
        """Find each layer's channel axis. If it is ambiguous, run half of the image too."""
        whole = self._read(image)
        layouts = dict.fromkeys(self._layers, HiddenLayout.of(self._model))
        if not any(len(channel_places(x.shape, image.shape[2:])) > 1 for x in whole.values()):
            return layouts
        with suppress(Exception):  # a model with a fixed input size may raise any type
            for layer, half in self._read(image[:, :, : image.shape[2] // 2]).items():
                is_last = half.ndim == 4 and half.shape[1] != whole[layer].shape[1]
                layouts[layer] = replace(layouts[layer], channels_last=is_last)
        return layouts

    def _find_taps(self, image: Any) -> dict[Layer, _Tap]:
        """Find each layer, among the modules that a forward pass runs exactly once."""
        modules = {name: module for name, module in self._model.named_modules() if name}
        taps = [_Tap(module, is_input) for module in modules.values() for is_input in (False, True)]
        names = {layer: self._module_name(layer) for layer in self._layers}
        states = self._hidden_states(image, [int(n) for n, name in names.items() if name is None])
        runs, equal = Counter[_Tap](), dict[Layer, list[_Tap]]()

        def watch(tap: _Tap, tensor: Any) -> None:
            runs[tap] += 1
            for number, state in states.items():
                if tensor.dtype == state.dtype and tensor.equal(state):
                    equal.setdefault(number, []).append(tap)

        with _listening(taps, watch):
            self._forward(image)
        usable = {name: tap for name, module in modules.items() if runs[tap := _Tap(module)] == 1}
        found = {}
        for layer, name in names.items():
            options = equal.get(layer, []) if name is None else [usable.get(name)]
            if not (first := next((tap for tap in options if tap and runs[tap] == 1), None)):
                problem = f"The model has no layer {layer}. Give the name of one of its modules."
                if name in modules:
                    times = counted(runs[_Tap(modules[name])], "time")
                    problem = f"A layer must give a tensor once, but {name} does so {times}."
                outermost_first = sorted(usable, key=lambda name: name.count("."))
                raise SpecError(f"{problem} {choices(str(layer), outermost_first, 'modules')}")
            found[layer] = first
        return found

    def _module_name(self, layer: Layer) -> str | None:
        """Return the module that a layer stands for, or None for a hidden state of transformers."""
        paths: dict[Any, str] = {module: name for name, module in self._model.named_modules()}
        for inner in timm_models(self._model):  # use timm's names and numbers, even in a wrapper
            if isinstance(layer, int):
                layer = _item([dict(level)["module"] for level in inner.feature_info], layer)
            return paths.get(dict(inner.named_modules()).get(str(layer)), str(layer))
        if isinstance(layer, str):
            return layer
        if hasattr(self._model, "base_model_prefix"):
            return None
        blocks = getattr(getattr(self._model, "transformer", None), "resblocks", self._model)
        containers = sys.modules["torch"].nn.Sequential, sys.modules["torch"].nn.ModuleList
        return paths[_item(blocks, layer)] if isinstance(blocks, containers) else str(layer)

    def _hidden_states(self, image: Any, numbers: list[int]) -> dict[int, Any]:
        result = self._forward(image, output_hidden_states=True) if numbers else {}
        return {number: _item(result.get("hidden_states") or (), number) for number in numbers}


def _item(layers: Sequence[Any], number: int) -> Any:
    if not -len(layers) <= number < len(layers):
        known = f"its layers are 0 to {len(layers) - 1}" if layers else "it numbers none"
        raise SpecError(f"The model has no layer {number}: {known}. A module's name works too.")
    return layers[number]


@contextmanager
def _listening(taps: Sequence[_Tap], listener: Callable[[_Tap, Any], None]) -> Iterator[None]:
    """Call the listener with the tensor that passes each tap, or with the first of several."""

    def hook(tap: _Tap, *arguments: Any) -> None:
        value = arguments[-1]
        value = tuple(value.values()) if isinstance(value, Mapping) else value
        value = value[0] if isinstance(value, tuple | list) and value else value
        if sys.modules["torch"].is_tensor(value):
            listener(tap, value)

    with ExitStack() as hooks:
        for module, is_input in taps:
            add = module.register_forward_pre_hook if is_input else module.register_forward_hook
            hooks.enter_context(add(partial(hook, _Tap(module, is_input))))
        yield
