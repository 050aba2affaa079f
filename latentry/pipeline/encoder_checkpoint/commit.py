"""encoder_checkpoint: commits an encoder that was just trained or imported."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from latentry.encoders.batching import Encoder, Model, Outputs
from latentry.encoders.probe import run_probe
from latentry.errors import LatentryError
from latentry.images.pictures import data_uri
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.features import Tensor
from latentry.schemas.recipe import Recipe
from latentry.store.fs.location import Location
from latentry.store.layout import Store
from latentry.support.progress import log

LOSS_CURVE = "loss.png"
RECONSTRUCTIONS = "reconstructions.jpeg"


@dataclass(frozen=True)
class NewCheckpoint:
    """Weights that are not in the store yet."""

    draft: Checkpoint
    version: str | None
    files: Mapping[str, Location | bytes]
    keras_models: Mapping[str, Any] = field(default_factory=dict)  # by the file for their weights
    leftovers: Location | None = None  # what to delete once the checkpoint is safe


def write_checkpoint(store: Store, new: NewCheckpoint) -> Checkpoint:
    work, files = store.new_work(), dict(new.files)
    for name, model in new.keras_models.items():
        files[name] = file = work / name
        with file.scratch() as folder:
            folder.mkdir()
            model.save_weights(folder / name)  # Keras insists on the suffix
            file.adopt(folder / name)
    checkpoint = store.checkpoints(new.draft.name).add(new.draft, files, new.version)
    for folder_or_file in filter(None, (work, new.leftovers)):
        folder_or_file.remove()
    return checkpoint


def first_outputs(model: Model, recipe: Recipe) -> Outputs:
    """The probe is where a new encoder first runs, long before any of the user's images."""
    try:
        return run_probe(Encoder(model, recipe))
    except LatentryError as error:
        hint = " If it takes another input size, set size (--size)." if error.__cause__ else ""
        raise LatentryError(f"{error}{hint}") from error.__cause__


def output_types(outputs: Outputs) -> dict[str, Tensor]:
    return {
        name: Tensor(dtype=each.dtype.name, shape=each.shape[1:]) for name, each in outputs.items()
    }


def reused(checkpoint: Checkpoint, notes: str) -> Checkpoint:
    if notes and notes != checkpoint.notes:
        log.warning(f"{checkpoint.ref} keeps its first notes. New notes need a new version.")
    return checkpoint


def checkpoint_pictures(store: Store, checkpoint: Checkpoint) -> dict[str, str]:
    """As data URIs, by file name."""
    directory = store.checkpoints(checkpoint.name).directory(checkpoint.version)
    files = [directory / name for name in (LOSS_CURVE, RECONSTRUCTIONS)]
    return {
        file.name: data_uri(file.read(), file.name.rpartition(".")[2])
        for file in files
        if file.is_file()
    }
