"""Write a VAE's latents as EDM2 and REPA read them: a file for each, and their labels."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from latentry.dataset.view import View
from latentry.errors import LatentryError, SpecError
from latentry.schemas.features import ClassLabel
from latentry.store.fs import Disk
from latentry.support.imports import needing_full_install
from latentry.support.progress import Advance, log
from latentry.tfrecord.shred import rows_of

EDM2 = "edm2"

# By the range of the pixels that each encodes.
_READERS: dict[tuple[float, float], str] = {(0, 1): "EDM2", (-1, 1): "REPA"}


def check_edm2(views: Mapping[str, View]) -> None:
    """Refuse what those programs cannot read, and say which of them the pixel range suits."""
    view = next(iter(views.values()))
    part = view.parts[0]
    key = part.metadata.lineage.key
    is_posterior = key and key.output == ("mean", "std") and part.columns.get("latent") == "latent"
    if not (key and key.checkpoint.vae and is_posterior) or view.scales or view.samplers:
        raise SpecError(
            "edm2 needs the column latent with the mean and std of a diffusers VAE, as they are "
            "stored: not sampled, and not normalised."
        )
    if key.buckets or len(set(key.recipe.size)) > 1:
        raise SpecError("EDM2 and REPA read squares of one size. Encode with size, not buckets.")
    black, white = key.checkpoint.vae.pixel_range
    log.info(
        f"The pixels were in {black:g}..{white:g}, which suits "
        f"{_READERS.get((black, white), 'neither program')}. EDM2 expects 0..1 "
        "(--normalize unit), and REPA -1..1 (the default)."
    )


def write_edm2(view: View, folder: Path, advance: Advance) -> dict[str, str]:
    """Write a file for each view of each row. Return the file that holds each column."""
    key = view.parts[0].metadata.lineage.key
    assert key
    has_labels = isinstance(view.schema.columns.get("label"), ClassLabel)
    view = view.select(["latent", "label"] if has_labels else ["latent"])
    names: list[str] = []
    labels: list[int] = []
    folder.mkdir()
    for columns in view.blocks(np.arange(len(view))):
        for row in rows_of(view.batch(columns)):
            joined = np.concatenate([row["latent"]["mean"], row["latent"]["std"]], -3)
            for latent in joined.astype(np.float32).reshape(-1, *joined.shape[-3:]):
                number = f"{len(names):08}"
                names.append(f"{number[:5]}/img-mean-std-{number}.npy")
                labels.append(int(row.get("label", -1)))
                (folder / number[:5]).mkdir(exist_ok=True)
                np.save(folder / names[-1], latent)
            advance(1)
    if has_labels and 0 < (unlabelled := labels.count(-1)) < len(labels):
        raise SpecError(
            f"edm2 takes a label for every file or for none, but {unlabelled:,} in {folder.name} "
            "have none. Filter those rows out, or export only the column latent."
        )
    if _READERS.get(key.checkpoint.vae.pixel_range if key.checkpoint.vae else (0, 0)) == "REPA":
        _write_repa(view, folder, names, labels)
    pairs = None if -1 in labels else list(zip(names, labels, strict=True))
    (folder / "dataset.json").write_text(json.dumps({"labels": pairs}))
    ids = view.ids.take(np.repeat(np.arange(len(view)), len(key.view_names)))
    table = pa.table({"file": names, "id": ids, "view": key.view_names * len(view)})
    pq.write_table(table, folder.with_suffix(".ids.parquet"))
    files = {"latent": f"{folder.name}/", "id": f"{folder.name}.ids.parquet"}
    return files | ({"label": f"{folder.name}/dataset.json"} if pairs else {})


def _write_repa(view: View, folder: Path, names: list[str], labels: list[int]) -> None:
    """Write the folder that REPA reads. It pairs the sorted images with the sorted latents."""
    part, target = view.parts[0], folder.with_name(f"{folder.name}.repa")
    try:
        with needing_full_install("Exporting the images"):
            from PIL import Image

            from latentry.api.pixels import encoded_pixels
        images = encoded_pixels(part.source.release, part.index("image"))
    except LatentryError as error:
        log.warning(f"{target.name} is left out, because REPA needs the images too. {error}")
        return
    for name, pixels in zip(names, images, strict=True):
        image = (target / "images" / name.replace("-mean-std-", "")).with_suffix(".png")
        image.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(image, compress_level=1)
        (Disk(str(target / "vae-sd" / name)).parent).link(
            {Path(name).name: Disk(str(folder / name))}
        )
    pairs = [(name, max(label, 0)) for name, label in zip(names, labels, strict=True)]
    Disk(str(target / "vae-sd" / "dataset.json")).write(json.dumps({"labels": pairs}).encode())
