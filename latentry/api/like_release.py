"""Turn an `encoder` argument that names a release into that release's checkpoint and settings."""

import os
from collections.abc import Collection
from typing import Any

from latentry.api.checkpoints import import_checkpoint
from latentry.dataset.latents import Latents
from latentry.encoders.backends import BACKENDS, backend_for
from latentry.encoders.openvino.quantization import find_quantized
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.latent_key import LatentKey
from latentry.schemas.release import ReleaseMetadata
from latentry.schemas.settings import describe_setting
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.store.references import is_path, open_for_reading
from latentry.store.releases import METADATA, Release
from latentry.support.messages import some

Options = dict[str, Any]

# These describe a source, so they may or may not apply to another.
_PIXEL_KEYS = {"channel_order": "rgb", "value_range": "0 255"}


def like_release(
    store: Store, name: str, encoder: Any, given: Collection[str]
) -> tuple[Any, Options]:
    """Return the encoder, and the options that go with it. Those that are None must stay unset.

    Any other argument than a release is returned as it is, with no options.
    """
    if not (release := _named_release(store, encoder)):
        return encoder, {}
    ref, key = release.metadata.ref, _reusable_key(release.metadata, given)

    def stored(checkpoint: Checkpoint) -> dict[str, str]:
        return {"kind": "checkpoint", "ref": checkpoint.ref}

    held = import_checkpoint(release, key.checkpoint, store, f"{name}_encoder")
    if key.quantized:
        here = find_quantized(store, key.model_copy(update={"checkpoint": held}))
        if not here or here.digest != key.quantized.digest:
            raise SpecError(
                f"{ref} was made by the {key.quantized}, which is not in the store {store.root}. "
                "Use the store that holds it."
            )
    text, buckets, views = key.text, key.buckets, key.views
    own_text = text and import_checkpoint(release, text.checkpoint, store, f"{name}_text_encoder")
    return stored(held), {
        "output": list(key.output),
        "dtype": key.dtype,
        "precision": key.precision,
        "mirror": (key.recipe.mirror and not held.recipe.mirror) or None,
        "buckets": buckets and buckets.size,
        "bucket_step": buckets and buckets.step,
        "upscale": buckets and buckets.upscale,
        "flip": views and views.flip,
        "crops": views and views.crops,
        "crop_seed": views and views.seed,
        "text_encoder": own_text and stored(own_text),
        "text_column": text and text.column,
        "text_plain": None,  # its checkpoint says so
        "text_max_length": text and text.max_length,
    }


def _reusable_key(metadata: ReleaseMetadata, given: Collection[str]) -> LatentKey:
    """Return the release's key, or raise if it is not all that made the latents."""
    ref, key, columns = metadata.ref, metadata.lineage.key, metadata.latent_columns
    if not key or len(columns) > 1:
        parents = some([parent.ref for parent in metadata.lineage.parents])
        problem = f"does not hold one encoder's own latents. Name what it came from: {parents}"
        raise SpecError(f"{ref} {problem if parents else 'is saved data, with no encoder'}.")
    if not backend_for(key.checkpoint.kind).holds_model:
        raise SpecError(
            f"{ref} was made by your own code, {key.checkpoint.origin}, which is never run from "
            "a store. Give that code as the encoder, with the settings that latentry show lists."
        )
    source = images.source if (images := columns["latent"].images) else {}
    for name, plain in _PIXEL_KEYS.items():
        if name in source and name not in given:
            raise SpecError(
                f"The images of {ref} were read with {name} {describe_setting(name, source[name])}"
                f". Say how these are stored, with {name} (--{name.replace('_', '-')}). For "
                f"ordinary files, that is {plain}."
            )
    return key


def _named_release(store: Store, encoder: Any) -> Release | None:
    """Return the release, if the argument is one and is no other kind of encoder."""
    ref = encoder.path if isinstance(encoder, Latents) else encoder
    if not isinstance(ref, str | os.PathLike):
        return None
    ref = os.fspath(ref)
    if any(backend.match(ref) is not None for backend in BACKENDS.values()):
        return None
    folder = locate(ref)
    is_set = not is_path(ref) and ref.partition("@")[0] in store.set_names()
    exists = is_set or ((folder.committed() or folder) / METADATA).is_file()
    return open_for_reading(ref, lambda: store) if exists else None
