"""Commit a newly trained or imported encoder to the store."""

from latentry.encoders.backend import NewCheckpoint
from latentry.errors import LatentryError
from latentry.images.pictures import data_uri
from latentry.schemas.checkpoint import Checkpoint
from latentry.store.fs import Location
from latentry.store.layout import Store

LOSS_CURVE = "loss.png"
RECONSTRUCTIONS = "reconstructions.jpeg"


def write_checkpoint(store: Store, new: NewCheckpoint | Checkpoint) -> Checkpoint:
    """Commit the weights, unless they are in the store already."""
    if isinstance(new, Checkpoint):
        return new
    work, files = store.new_work(), dict(new.files)
    for name, source in new.files.items():
        if isinstance(source, Location):  # copied, not linked: the user may overwrite it in place
            files[name] = copy = work / name
            copy.copy_from(source)
            if name in new.digests and copy.digest() != new.digests[name]:
                raise LatentryError(f"{source} changed while it was being imported. Run again.")
    for name, model in new.keras_models.items():
        files[name] = file = work / name
        with file.scratch() as folder:
            folder.mkdir()
            model.save_weights(folder / name)  # Keras requires the .weights.h5 suffix
            file.adopt(folder / name)
    checkpoint = store.checkpoints(new.draft.name).add(new.draft, files, new.version)
    for folder_or_file in filter(None, (work, new.leftovers)):
        folder_or_file.remove()
    return checkpoint


def training_figures(store: Store, checkpoint: Checkpoint) -> dict[str, str]:
    """Return the checkpoint's training figures as data URIs, keyed by file name."""
    directory = store.checkpoints(checkpoint.name).directory(checkpoint.version)
    files = {name: directory / name for name in (LOSS_CURVE, RECONSTRUCTIONS)}
    figures = {name: file.read() for name, file in files.items() if file.is_file()}
    return {name: data_uri(data, name.rpartition(".")[2]) for name, data in figures.items()}
