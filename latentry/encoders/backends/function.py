"""The user's own code as an encoder: `MODULE:FUNCTION`, a callable, or a Keras or PyTorch model."""

import sys
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

from latentry.encoders import probe
from latentry.encoders.backend import (
    DEFAULT_SIZE,
    TAKES_TENSORS,
    Backend,
    LoadOptions,
    NewCheckpoint,
    Observation,
    after_prefix,
    channel_axes,
)
from latentry.encoders.backends.keras import describe_keras_model, wrap_keras_model
from latentry.encoders.batching import Encoder, LoadedModel, by_name, model_input
from latentry.encoders.devices import CPU, function_device
from latentry.encoders.file_backend import existing
from latentry.encoders.input_range import keras_scales_input, torch_scales_input
from latentry.encoders.layers import HIDDEN_STATE, CutModel
from latentry.encoders.model_cache import cache_model
from latentry.encoders.torch_model import (
    TorchModel,
    evaluation_mode,
    is_torch_module,
    torch_model,
    uncompiled,
)
from latentry.encoders.user_code.code import source_of
from latentry.encoders.user_code.differences import STATE_FILE, EncoderState, describe_differences
from latentry.encoders.user_code.identity import EXACT, Inspection, inspect_encoder
from latentry.encoders.user_code.importing import find_function, source_files
from latentry.encoders.user_code.traces import (
    checking_traces,
    forget_old_traces,
    has_tensorflow_traces,
)
from latentry.errors import DamagedError, LatentryError, SpecError
from latentry.schemas import Checkpoint, Recipe
from latentry.schemas.checkpoint import layer_settings
from latentry.schemas.project import FunctionSpec, Layer, Precision
from latentry.store.fs import Location, locate
from latentry.store.layout import Store
from latentry.store.stamps import file_digests
from latentry.support.digests import digest_bytes, digest_values
from latentry.support.messages import some
from latentry.support.progress import log

_BATCH = 32

# The digests of the `weights` files, for each callable and state that this process has seen.
_files_seen: dict[tuple[int, str], dict[str, str]] = {}


class FunctionBackend(Backend):
    kind = "py"
    spec = FunctionSpec
    usage = "py:MODULE:FUNCTION"
    holds_model = False

    def match(self, reference: Any) -> dict[str, Any] | None:
        function = reference if callable(reference) else after_prefix(reference, "py:")
        return None if function is None else {"function": function}

    def observe(self, store: Store, name: str, spec: FunctionSpec) -> Observation:
        # Before the import, so that a file that is replaced during it is noticed when it is copied.
        digests = file_digests(store, weights := _weight_files(spec))
        function = find_function(name, spec)
        recipe = _describe(function, spec)[0]
        cut = layer_settings(spec.layer)
        model, found = _inspect(name, function, recipe, spec, cut.get("layers", []))
        is_module = isinstance(model, TorchModel)
        if not isinstance(spec.function, str) and digests:
            _check_files_were_read(name, function, found, digests)
        reference = spec.function if isinstance(spec.function, str) else None
        outputs = probe.output_types(found.outputs)
        draft = Checkpoint(
            name=name,
            version=spec.version or "",
            digest="",
            notes=spec.notes,
            kind=self.kind,
            origin=f"py:{reference or getattr(function, '__name__', type(function).__name__)}",
            recipe=recipe,
            outputs=outputs,
            channel_axes=channel_axes(spec.channel_axis, outputs, is_module, recipe.size),
            settings={TAKES_TENSORS: True, **cut} if is_module else {},
            libraries=found.libraries,
            fingerprint=_fingerprint(found, list(digests.values()), recipe, *cut.get("layers", [])),
        )
        draft = draft.model_copy(update={"digest": _choose_digest(store, draft, found)})
        cache_model(draft, LoadOptions(spec=spec), model)

        def checkpoint() -> Checkpoint | NewCheckpoint:
            if stored := store.checkpoints(name).reuse(draft.digest, spec):
                current = ("channel_axes", "libraries", "settings")
                return stored.model_copy(update={key: getattr(draft, key) for key in current})
            _warn_if_outputs_are_unchanged(store, name, found, draft.recipe)
            if found.hidden and not (weights or spec.weight_objects):
                log.warning(
                    f"Cannot inspect all that {name} uses: {some(found.hidden, 3)}. A change "
                    "there is noticed only if the outputs for a probe batch change. List its files "
                    "in weights, or set a new encoder_version when it changes."
                )
            values = found.values | {f"the file {weights[n].name}": digests[n][:8] for n in weights}
            files = {
                probe.PROBE_FILE: probe.probe_bytes(found.outputs),
                STATE_FILE: EncoderState(values=values).model_dump_json().encode(),
                **_source_snapshot(function),
            }
            update = {"differences": describe_differences(store.checkpoints(name), values)}
            return NewCheckpoint(
                draft.model_copy(update=update), spec.version, weights | files, digests
            )

        if not (is_module or _is_keras_model(function)):
            return Observation(draft.digest, checkpoint, "function")
        watch = torch_scales_input if is_module else keras_scales_input
        scales_input = partial(watch, function, probe.probe_input(recipe))
        return Observation(
            draft.digest, checkpoint, "module" if is_module else "model", scales_input
        )

    def stamp(self, store: Store, spec: FunctionSpec) -> object:
        files = [*_weight_files(spec).values(), *map(locate, source_files(spec))]
        return {file.url: file.stat() for file in files}

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        spec = options.spec if isinstance(options.spec, FunctionSpec) else FunctionSpec()
        name, recipe = checkpoint.name, checkpoint.recipe
        function = find_function(name, spec)
        # A worker, or a later step, imports the module again. It may have been edited since.
        model, found = _inspect(name, function, recipe, spec, checkpoint.layers)
        if not isinstance(spec.function, str):
            return model
        digests = [file.digest() for file in _weight_files(spec).values()]
        if _fingerprint(found, digests, recipe, *checkpoint.layers) != checkpoint.fingerprint:
            raise LatentryError(
                f"The code, weights or settings of {spec.function} differ here from those of "
                f"{checkpoint.ref}. If they were edited, run the whole job again."
            )
        return model

    def recognise(self, checkpoint: Checkpoint, stored: bytes, spec: FunctionSpec) -> LoadedModel:
        function, recipe = find_function(checkpoint.name, spec), checkpoint.recipe
        model, found = _inspect(checkpoint.name, function, recipe, spec, checkpoint.layers)
        digests = [file.digest() for file in _weight_files(spec).values()] or [
            file.digest for name, file in checkpoint.files.items() if name.startswith("weights/")
        ]
        if checkpoint.fingerprint:
            is_same = (
                _fingerprint(found, digests, recipe, *checkpoint.layers) == checkpoint.fingerprint
            )
        else:  # format version 1 has a digest of the function's own source and its probe outputs
            code = digest_values(_describe(function, spec)[1], digests, recipe)
            is_same = digest_values(code, digest_bytes(stored)) == checkpoint.digest
        tolerance = _probe_tolerance(checkpoint, found)
        has_same_outputs = probe.matches(found.outputs, stored, tolerance)
        if not (is_same and has_same_outputs):
            advice = "Its outputs for a probe batch differ, so its latents would not be comparable."
            if has_same_outputs:
                advice = (
                    "Its code or weights differ, although a probe batch does not show it. If "
                    "encode was given objects in weights, pass those too."
                )
            raise LatentryError(f"This is not the encoder that made {checkpoint.ref}. {advice}")
        return model

    def default_outputs(self, checkpoint: Checkpoint) -> Collection[str]:
        return checkpoint.first_outputs(HIDDEN_STATE) if checkpoint.layers else checkpoint.outputs

    def precisions(self, checkpoint: Checkpoint) -> Collection[str]:
        is_module = checkpoint.settings.get(TAKES_TENSORS)
        return get_args(Precision) if is_module else super().precisions(checkpoint)


def _inspect(
    name: str, function: Any, recipe: Recipe, spec: FunctionSpec, layers: list[Layer]
) -> tuple[LoadedModel, Inspection]:
    model = _cut(function, layers) if layers else _wrap(function, recipe)
    # A module's mode is part of its state, and it is the same encoder in either.
    with evaluation_mode(function) if isinstance(model, TorchModel) else nullcontext():
        inspect = partial(inspect_encoder, name, recipe, function, *spec.weight_objects)
        found = inspect(model=model)
        if needs_checking := has_tensorflow_traces(found.traced):
            model = checking_traces(name, model, found.tolerance)
        if forget_old_traces(found.traced, found.state) or needs_checking:
            found = inspect(model=model)
    return _on_device(model, found.libraries), found


def _on_device(model: LoadedModel, libraries: Collection[str]) -> LoadedModel:
    """Set a plain function's device, guessing it from the libraries that the function uses."""
    is_known = isinstance(model, TorchModel) or model.device != CPU
    return model if is_known else replace(model, device=function_device(libraries))


def _probe_tolerance(checkpoint: Checkpoint, found: Inspection) -> float:
    """Return the probe's tolerance. It allows for rounding only if the fingerprint is complete."""
    return found.tolerance if checkpoint.fingerprint and not found.hidden else EXACT


def _describe(function: Any, spec: FunctionSpec) -> tuple[Recipe, str]:
    """Return the recipe, and a Keras model's digest or else the function's source."""
    if _is_keras_model(function):
        description = describe_keras_model(function, spec.preprocess, None)
        return description.recipe, description.content
    return Recipe(size=DEFAULT_SIZE).with_choices(spec.preprocess), source_of(function)


def _fingerprint(found: Inspection, files: list[str], recipe: Recipe, *layers: Layer) -> str:
    return digest_values(found.state, files, recipe, *layers)


def _choose_digest(store: Store, draft: Checkpoint, found: Inspection) -> str:
    """Return the digest of the stored checkpoint that this encoder is, or else a new digest.

    A checkpoint must have the same fingerprint and, in case the fingerprint missed something, the
    same probe outputs. If some state is known to be hidden, a new version also counts as a change.
    """
    assert draft.fingerprint
    has_hidden_state = bool(found.hidden)
    version = draft.version if has_hidden_state else ""
    is_taken = False
    for name in dict.fromkeys([draft.name, *store.checkpoint_names()]):
        checkpoints = store.checkpoints(name)
        for known in (c for c in checkpoints.newest_first() if c.fingerprint == draft.fingerprint):
            is_taken = True
            try:
                stored = checkpoints.read(known, probe.PROBE_FILE)
            except DamagedError:
                log.warning(
                    f"{known.ref} is not reused, because its {probe.PROBE_FILE} is damaged."
                )
                continue
            if (
                known.outputs == draft.outputs
                and version in ("", known.version)
                and probe.matches(found.outputs, stored, _probe_tolerance(known, found))
            ):
                return known.digest
    if not (is_taken or has_hidden_state):
        return draft.fingerprint
    return digest_values(draft.fingerprint, digest_bytes(probe.probe_bytes(found.outputs)), version)


def _warn_if_outputs_are_unchanged(
    store: Store, name: str, found: Inspection, recipe: Recipe
) -> None:
    """Warn if a new checkpoint has exactly the probe outputs of the previous one."""
    checkpoints = store.checkpoints(name)
    for version in checkpoints.versions()[-1:]:
        file = checkpoints.directory(version) / probe.PROBE_FILE
        # The probe is not decoded or resized, so it says nothing of those steps.
        is_alike = checkpoints.get(version).recipe.for_pixels() == recipe.for_pixels()
        if is_alike and file.is_file() and file.read() == probe.probe_bytes(found.outputs):
            log.warning(
                f"The code, state or recipe of {name} has changed, so it is a new checkpoint, "
                f"although its outputs for a probe batch are exactly those of {name}@{version}."
            )


def _check_files_were_read(
    name: str, function: Any, found: Inspection, digests: dict[str, str]
) -> None:
    """Refuse a callable whose `weights` files have changed while it has stayed the same."""
    outputs = digest_bytes(probe.probe_bytes(found.outputs))
    key = (
        id(getattr(function, "__self__", function)),
        digest_values(found.state, outputs, list(digests)),
    )
    if _files_seen.setdefault(key, digests) != digests and not found.reads:
        raise LatentryError(
            f"The weights files of {name} have changed, but the encoder in memory has not, so it "
            "may still hold the old weights. Load it again, or name it as py:MODULE:FUNCTION. If "
            "it does not read those files, leave them out: weights in memory are already covered."
        )


def _wrap(function: Any, recipe: Recipe) -> LoadedModel:
    if _is_keras_model(function):
        return wrap_keras_model(function, recipe)
    if is_torch_module(function) and not _converts_arrays(function, recipe):
        return torch_model(function)
    return LoadedModel(function, _BATCH)


def _cut(function: Any, layers: list[Layer]) -> LoadedModel:
    if not is_torch_module(function):
        raise SpecError(
            "layer is for a PyTorch module, or a model in files. Remove it, and let your function "
            "return that layer's output."
        )
    module = uncompiled(function)  # compiled code would not stop at a hook
    return torch_model(module, CutModel(module, module, layers))


def _converts_arrays(module: Any, recipe: Recipe) -> bool:
    """Return whether a module is written, like a function, to take a numpy NHWC batch."""
    module, pixels = uncompiled(module), probe.probe_pixels(recipe.size)
    try:
        with evaluation_mode(module):
            outputs = by_name(module(model_input(pixels, recipe)))
    except Exception:  # as nearly every module does
        return False
    if any(hasattr(output, "detach") for output in outputs.values()):
        return True
    try:  # array methods, such as `mean`, work on both
        Encoder(torch_model(module), recipe).encode(pixels)
    except LatentryError:
        return True
    return False


def _is_keras_model(function: object) -> bool:
    return "keras" in sys.modules and isinstance(function, sys.modules["keras"].Model)


def _weight_files(spec: FunctionSpec) -> dict[str, Location]:
    files: dict[str, Location] = {}
    for number, path in enumerate(map(existing, spec.weights)):
        prefix = f"weights/{number}-{path.name}"
        inside = {f"{prefix}/{name}": path / name for name, _ in path.walk(hidden=False)}
        files |= inside or {prefix: path}
    return files


def _source_snapshot(function: Any) -> dict[str, bytes]:
    """Return a copy of the model or its source, kept for reference. Latentry never runs it."""
    if _is_keras_model(function):
        with TemporaryDirectory() as folder, suppress(NotImplementedError, TypeError, ValueError):
            function.save(path := Path(folder, "model.keras"))
            return {path.name: path.read_bytes()}
    return {"source.txt": source_of(function).encode()}
