"""The user's own code as an encoder: `MODULE:FUNCTION`, a callable, or a Keras model."""

import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from latentry.encoders import probe
from latentry.encoders.backend import (
    DEFAULT_SIZE,
    Backend,
    LoadOptions,
    NewCheckpoint,
    Observation,
    after_prefix,
    channel_axes,
)
from latentry.encoders.backends.keras import describe_keras_model, wrap_keras_model
from latentry.encoders.batching import LoadedModel
from latentry.encoders.file_backend import existing
from latentry.encoders.model_cache import cache_model
from latentry.encoders.user_code.code import source_of
from latentry.encoders.user_code.identity import EXACT, Inspection, inspect_encoder
from latentry.encoders.user_code.importing import find_function, source_files
from latentry.errors import LatentryError
from latentry.schemas import Checkpoint, Recipe
from latentry.schemas.project import FunctionSpec
from latentry.store.fs import Location, locate
from latentry.store.layout import Store
from latentry.store.stamps import file_digests
from latentry.support.digests import digest_bytes, digest_values
from latentry.support.messages import some
from latentry.support.progress import log

_BATCH = 32
_TRACING_ADVICE = (
    " If you changed its weights, jax.jit or tf.function may still use those that it was traced "
    "with: pass them as arguments."
)

# The digests of the `weights` files, for each callable and state that this process has seen.
_files_seen: dict[tuple[int, str], dict[str, str]] = {}


class FunctionBackend(Backend):
    kind = "py"
    spec = FunctionSpec
    usage = "py:MODULE:FUNCTION"

    def match(self, reference: Any) -> dict[str, Any] | None:
        function = reference if callable(reference) else after_prefix(reference, "py:")
        return None if function is None else {"function": function}

    def observe(self, store: Store, name: str, spec: FunctionSpec) -> Observation:
        # Before the import, so that a file that is replaced during it is noticed when it is copied.
        digests = file_digests(store, weights := _weight_files(spec))
        function = find_function(name, spec)
        recipe, code = _describe(function, spec)
        model = _wrap(function, recipe)
        found = inspect_encoder(name, model, recipe, function, *spec.weight_objects)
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
            channel_axes=channel_axes(spec.channel_axis, outputs),
            libraries=found.libraries,
            fingerprint=_fingerprint(found, digests, recipe),
        )
        old_code = digest_values(code, list(digests.values()), recipe)
        digest = _choose_digest(store, draft, found, old_code)
        draft = draft.model_copy(update={"digest": digest})
        cache_model(draft, LoadOptions(spec=spec), model)

        def checkpoint() -> Checkpoint | NewCheckpoint:
            if stored := store.checkpoints(name).reuse(draft.digest, spec):
                current = ("channel_axes", "libraries", "fingerprint")
                return stored.model_copy(update={key: getattr(draft, key) for key in current})
            _warn_if_outputs_are_unchanged(store, name, found)
            if found.hidden and not (weights or spec.weight_objects):
                log.warning(
                    f"Cannot inspect all that {name} uses: {some(found.hidden, 3)}. A change "
                    "there is noticed only if the outputs for a probe batch change. List its files "
                    "in weights, or set a new encoder_version when it changes."
                )
            files = {
                probe.PROBE_FILE: probe.probe_bytes(found.outputs),
                **_source_snapshot(function),
            }
            return NewCheckpoint(draft, spec.version, weights | files, digests)

        return Observation(draft.digest, checkpoint)

    def stamp(self, store: Store, spec: FunctionSpec) -> object:
        files = [*_weight_files(spec).values(), *map(locate, source_files(spec))]
        return {file.url: file.stat() for file in files}

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        spec = options.spec if isinstance(options.spec, FunctionSpec) else FunctionSpec()
        name, recipe = checkpoint.name, checkpoint.recipe
        model = _wrap(function := find_function(name, spec), recipe)
        # A worker, or a later step, imports the module again. It may have been edited since.
        if isinstance(spec.function, str) and checkpoint.fingerprint:
            found = inspect_encoder(name, model, recipe, function, *spec.weight_objects)
            digests = {key: file.digest() for key, file in _weight_files(spec).items()}
            if _fingerprint(found, digests, recipe) != checkpoint.fingerprint:
                raise LatentryError(
                    f"The code, weights or settings of {spec.function} differ here from those of "
                    f"{checkpoint.ref}. If they were edited, run the whole job again."
                )
        return model


def _describe(function: Any, spec: FunctionSpec) -> tuple[Recipe, str]:
    """Return the recipe, and what stood for the code in digests made without a fingerprint."""
    if _is_keras_model(function):
        description = describe_keras_model(function, spec.preprocess, None)
        return description.recipe, description.content
    return Recipe(size=DEFAULT_SIZE).with_choices(spec.preprocess), source_of(function)


def _fingerprint(found: Inspection, files: dict[str, str], recipe: Recipe) -> str:
    return digest_values(found.state, list(files.values()), recipe)


def _choose_digest(store: Store, draft: Checkpoint, found: Inspection, old_code: str) -> str:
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
        for known in (known for known in checkpoints.newest_first() if known.kind == draft.kind):
            fingerprint = known.fingerprint or store.adopted_fingerprint(known.digest)
            if fingerprint not in (None, draft.fingerprint):
                continue
            file = checkpoints.directory(known.version) / probe.PROBE_FILE
            stored = file.read() if file.is_file() else b""
            # An older checkpoint's digest covers only the function's own source and its probe.
            if not fingerprint and known.digest != digest_values(old_code, digest_bytes(stored)):
                continue
            is_taken |= bool(fingerprint)
            tolerance = found.tolerance if fingerprint and not has_hidden_state else EXACT
            is_candidate = (
                stored and known.outputs == draft.outputs and version in ("", known.version)
            )
            if is_candidate and probe.matches(found.outputs, stored, tolerance):
                if not fingerprint:
                    store.adopt_fingerprint(known.digest, draft.fingerprint)
                return known.digest
    if not (is_taken or has_hidden_state):
        return draft.fingerprint
    return digest_values(draft.fingerprint, digest_bytes(probe.probe_bytes(found.outputs)), version)


def _warn_if_outputs_are_unchanged(store: Store, name: str, found: Inspection) -> None:
    """Point out a new checkpoint that may be needless, or whose function may be out of date."""
    checkpoints = store.checkpoints(name)
    for version in checkpoints.versions()[-1:]:
        file = checkpoints.directory(version) / probe.PROBE_FILE
        if file.is_file() and file.read() == probe.probe_bytes(found.outputs):
            may_be_traced = {"jax", "jaxlib", "tensorflow"} & set(found.libraries)
            log.warning(
                f"The code, state or recipe of {name} has changed, so it is a new checkpoint, "
                f"although its outputs for a probe batch are exactly those of {name}@{version}."
                + (_TRACING_ADVICE if may_be_traced else "")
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
    return LoadedModel(function, _BATCH)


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
