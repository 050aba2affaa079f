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
)
from latentry.encoders.backends.keras import describe_keras_model, wrap_keras_model
from latentry.encoders.batching import Encoder, LoadedModel
from latentry.encoders.file_backend import existing
from latentry.encoders.model_cache import cache_model
from latentry.encoders.user_code import find_function, source_of
from latentry.errors import LatentryError
from latentry.schemas import Checkpoint, Recipe, Tensor
from latentry.schemas.project import FunctionSpec
from latentry.store.checkpoints import Checkpoints
from latentry.store.fs import Location
from latentry.store.layout import Store
from latentry.store.stamps import file_digests
from latentry.support.digests import digest_bytes, digest_values

_BATCH = 32
_PROBE_TOLERANCE = 1e-4  # tighter than in validation, because the probe batch never changes


class FunctionBackend(Backend):
    kind = "py"
    spec = FunctionSpec
    usage = "py:MODULE:FUNCTION"
    libraries = ("tensorflow", "keras")

    def match(self, reference: Any) -> dict[str, Any] | None:
        function = reference if callable(reference) else after_prefix(reference, "py:")
        return None if function is None else {"function": function}

    def observe(self, store: Store, name: str, spec: FunctionSpec) -> Observation:
        """Run the probe, and keep the digest of any checkpoint whose probe outputs match."""
        function = find_function(name, spec)
        if _is_keras_model(function):
            described = describe_keras_model(function, spec.preprocess, None)
            code, recipe = described.content, described.recipe
        else:
            code = source_of(function)
            recipe = Recipe(size=DEFAULT_SIZE).with_choices(spec.preprocess)
        digests = file_digests(store, weights := _weight_files(spec))
        code_digest = digest_values(code, list(digests.values()), recipe)
        model = _wrap(function, recipe)
        probe_data, types = _stable_probe(store.checkpoints(name), code_digest, model, recipe)
        reference = spec.function if isinstance(spec.function, str) else None
        draft = Checkpoint(
            name=name,
            version="",
            digest=digest_values(code_digest, digest_bytes(probe_data)),
            notes=spec.notes,
            kind=self.kind,
            origin=f"py:{reference or getattr(function, '__name__', type(function).__name__)}",
            recipe=recipe,
            outputs=types,
        )
        cache_model(draft, LoadOptions(), model)

        def checkpoint() -> Checkpoint | NewCheckpoint:
            if stored := store.checkpoints(name).reuse(draft.digest, spec):
                return stored
            files = weights | {probe.PROBE_FILE: probe_data} | _source_snapshot(function)
            return NewCheckpoint(draft, spec.version, files, digests)

        return Observation(draft.digest, checkpoint)

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        spec = options.spec if isinstance(options.spec, FunctionSpec) else FunctionSpec()
        return _wrap(find_function(checkpoint.name, spec), checkpoint.recipe)


def _stable_probe(
    checkpoints: Checkpoints, code_digest: str, model: LoadedModel, recipe: Recipe
) -> tuple[bytes, dict[str, Tensor]]:
    """Return the serialised probe outputs and their types.

    If a checkpoint of the same code has outputs that differ only by rounding, return those instead,
    so that its digest stays the same.
    """
    outputs = probe.first_outputs(model, recipe)
    probe_data, types = probe.probe_bytes(outputs), probe.output_types(outputs)
    half_precision = [tensor.dtype for tensor in types.values() if "float16" in tensor.dtype]
    tolerance = max((probe.TOLERANCES[dtype] for dtype in half_precision), default=_PROBE_TOLERANCE)
    if not probe.matches(probe.run_probe(Encoder(model, recipe)), probe_data, tolerance):
        raise LatentryError(
            f"The encoder {checkpoints.folder.name} gives different outputs each time for the same "
            "images. Put it in inference mode, and return a VAE's mean instead of a sample."
        )
    for checkpoint in checkpoints.newest_first():
        file = checkpoints.directory(checkpoint.version) / probe.PROBE_FILE
        stored = file.read() if file.is_file() else b""
        same_code = checkpoint.digest == digest_values(code_digest, digest_bytes(stored))
        if same_code and checkpoint.outputs == types and probe.matches(outputs, stored, tolerance):
            return stored, types
    return probe_data, types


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
