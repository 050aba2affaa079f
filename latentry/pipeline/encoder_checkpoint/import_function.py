"""encoder_checkpoint, for the user's own code. It is probed on every run."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from latentry.encoders.backends import keras as keras_model
from latentry.encoders.backends.base import DEFAULT_SIZE, existing
from latentry.encoders.backends.function import (
    find_function,
    function_model,
    is_keras_model,
    source_of,
)
from latentry.encoders.batching import Encoder
from latentry.encoders.loading import remember
from latentry.encoders.probe import PROBE_FILE, TOLERANCES, matches, probe_bytes, run_probe
from latentry.errors import LatentryError
from latentry.pipeline.encoder_checkpoint.commit import (
    NewCheckpoint,
    first_outputs,
    output_types,
    reused,
)
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import FunctionSpec
from latentry.schemas.recipe import Recipe
from latentry.store.fs.location import Location
from latentry.store.layout import Store
from latentry.store.stamps import file_digests
from latentry.support.digests import digest_bytes, digest_values

# Tighter than the validation's, since here the batch is always the same.
_SAME_FUNCTION = 1e-4


@dataclass(frozen=True)
class Probed:
    draft: Checkpoint
    function: Any
    weights: dict[str, Location]
    probe: bytes


def probe_function(store: Store, name: str, spec: FunctionSpec) -> Probed:
    """Its digest is that of the checkpoint whose probe outputs it matches, or else a new one."""
    function = find_function(name, spec)
    if is_keras_model(function):
        described = keras_model.describe(function, spec.preprocess, None)
        code, recipe = described.content, described.recipe
    else:
        code, recipe = source_of(function), Recipe(size=DEFAULT_SIZE).with_choices(spec.preprocess)
    weights = _weight_files(spec)
    declared = digest_values(code, list(file_digests(store, weights).values()), recipe)
    model = function_model(function, recipe)
    outputs = first_outputs(model, recipe)
    probe, types = probe_bytes(outputs), output_types(outputs)
    narrow = [TOLERANCES[each.dtype] for each in types.values() if "float16" in each.dtype]
    tolerance = max(narrow, default=_SAME_FUNCTION)
    if not matches(run_probe(Encoder(model, recipe)), probe, tolerance):
        raise LatentryError(
            f"The encoder {name} gives other outputs each time for the same images. "
            "Put it in inference mode, and return a VAE's mean in place of a sample."
        )
    digest = digest_values(declared, digest_bytes(probe))
    checkpoints = store.checkpoints(name)
    for known in checkpoints.newest_first():
        file = checkpoints.directory(known.version) / PROBE_FILE
        stored = file.read() if file.is_file() else b""
        alike = known.outputs == types and known.digest == digest_values(
            declared, digest_bytes(stored)
        )
        if alike and matches(outputs, stored, tolerance):
            digest, probe = known.digest, stored
            break
    named = spec.function if isinstance(spec.function, str) else None
    draft = Checkpoint(
        name=name,
        version="",
        digest=digest,
        notes=spec.notes,
        kind="py",
        origin=f"py:{named or getattr(function, '__name__', type(function).__name__)}",
        recipe=recipe,
        outputs=types,
    )
    remember(draft, model)
    return Probed(draft, function, weights, probe)


def import_function(store: Store, spec: FunctionSpec, probed: Probed) -> Checkpoint | NewCheckpoint:
    draft = probed.draft
    if known := store.checkpoints(draft.name).find(draft.digest, spec.version):
        return reused(known, spec.notes)
    work = store.new_work()
    for name, file in probed.weights.items():
        (work / name).copy_from(file)
    files: dict[str, Location | bytes] = {name: work / name for name in probed.weights}
    files |= {PROBE_FILE: probed.probe, **_keepsake(probed.function)}
    return NewCheckpoint(draft, spec.version, files, leftovers=work)


def _weight_files(spec: FunctionSpec) -> dict[str, Location]:
    files: dict[str, Location] = {}
    for number, listed in enumerate(map(existing, spec.weights)):
        prefix = f"weights/{number}-{listed.name}"
        inside = {f"{prefix}/{name}": listed / name for name, _ in listed.walk(hidden=False)}
        files |= inside or {prefix: listed}
    return files


def _keepsake(function: Any) -> dict[str, bytes]:
    """For people to reproduce it from. Latentry never runs it."""
    if is_keras_model(function):
        with TemporaryDirectory() as folder, suppress(NotImplementedError, TypeError, ValueError):
            function.save(path := Path(folder, "model.keras"))
            return {path.name: path.read_bytes()}
    return {"source.txt": source_of(function).encode()}
