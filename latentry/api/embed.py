"""`Latents.embed`: run a release's own checkpoint and recipe on new images or text."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from latentry.encoders.backends import backend_for
from latentry.encoders.batching import Encoder, Outputs, concat_outputs
from latentry.encoders.casting import cast_outputs, stored_tensors
from latentry.encoders.loading import load_encoder
from latentry.encoders.probe import PROBE_FILE
from latentry.encoders.tf32 import tf32_allowed
from latentry.encoders.user_code.importing import find_function
from latentry.errors import LatentryError, SpecError
from latentry.project.file import find_store
from latentry.project.parsing import parse_spec
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.features import Tensor
from latentry.schemas.project import FunctionSpec
from latentry.sources.queries import query_pixels
from latentry.store.layout import Store
from latentry.store.references import enclosing_stores
from latentry.store.releases import Release
from latentry.support.messages import some
from latentry.support.progress import log
from latentry.support.threads import chunked
from latentry.tfrecord.leaves import numpy_dtype

_SHARED_OUTPUT = "pooled"  # the one that an image-text model puts in the space of its text
_TEXT_BATCH = 32


class Embedder:
    """The encoder of one release. It is loaded on first use, and then kept."""

    def __init__(self, release: Release, store: str | None) -> None:
        lineage, self._ref = release.metadata.lineage, release.metadata.ref
        column = release.metadata.latent_columns.get("latent")
        if column and column.normalized:
            raise SpecError(
                f"{self._ref} holds normalised latents, which its encoder does not give. Embed "
                "with its parent, and scale the result by the parent's stats."
            )
        if not (lineage.key and column and column.images):
            raise SpecError(f"{self._ref} is saved data, so it has no encoder to embed with.")
        self._store, checkpoint = _find_checkpoint(release, lineage.key.checkpoint, store)
        self._key = lineage.key.model_copy(update={"checkpoint": checkpoint})
        self._source, self._backend = column.images, backend_for(checkpoint.kind)
        self._loaded: Encoder | None = None
        self._imported: dict[str, Any] = {}

    def embed(self, images: Any, text: Any, function: Any, weights: Any) -> Any:
        if (images is None) == (text is None):
            raise SpecError("Pass either images or text.")
        tensors = stored_tensors(self._key)
        encoder = self._encoder(function, weights)
        batches: Iterable[Outputs]
        if text is None:
            batches = encoder.stream(query_pixels(images, self._source, self._key.recipe))
        else:
            batches = self._encode_text(encoder, text)
            tensors = {_SHARED_OUTPUT: tensors[_SHARED_OUTPUT]}
        cast = (cast_outputs(batch, tensors) for batch in batches)
        outputs = concat_outputs([_no_rows(tensors), *cast])
        for name, array in outputs.items():
            is_finite = np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
            if rows := np.flatnonzero(~is_finite).tolist():
                raise LatentryError(
                    f"{name} has NaN or infinity as {array.dtype}, for the inputs at {some(rows)}."
                )
        return outputs if len(self._key.output) > 1 else outputs[self._key.output[0]]

    def _encoder(self, function: Any, weights: Any) -> Encoder:
        if function is not None or weights is not None or not self._backend.holds_model:
            return self._users_encoder(function, weights)
        if not self._loaded:
            self._loaded = load_encoder(self._store, self._key, None, None)
            if warning := self._loaded.model.device.warning:
                log.warning(warning)
        return self._loaded

    def _users_encoder(self, function: Any, weights: Any) -> Encoder:
        """Check the user's encoder on every call, since it may be trained between two."""
        key, checkpoint = self._key, self._key.checkpoint
        if function is None and not self._backend.holds_model:
            raise SpecError(
                f"{self._ref} was made by your own code, {checkpoint.origin}, which is never run "
                "from the store. Pass it as encoder."
            )
        checkpoint.check_runnable()
        if isinstance(function, str) and not self._backend.holds_model:
            if function not in self._imported:
                named = FunctionSpec(function=function.removeprefix("py:"))
                self._imported[function] = find_function(checkpoint.name, named)
            function = self._imported[function]
        fields = {"function": function, "weights": [] if weights is None else weights}
        probe = self._store.checkpoints(checkpoint.name).directory(checkpoint.version) / PROBE_FILE
        model = self._backend.recognise(checkpoint, probe.read(), parse_spec(FunctionSpec, fields))
        return Encoder(model, key.recipe, None, key.output, key.precision)

    def _encode_text(self, encoder: Encoder, text: Any) -> list[Outputs]:
        if not (encode := encoder.model.encode_text):
            raise SpecError(
                f"{self._key.checkpoint.origin} cannot embed text. That needs an image-text model "
                "from Hugging Face, such as CLIP or SigLIP."
            )
        if _SHARED_OUTPUT not in self._key.output:
            raise SpecError(
                f"{self._ref} stores {some(self._key.output)}, but only the output "
                f"{_SHARED_OUTPUT} can be compared with text. Encode the set with that output."
            )
        texts = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
        if others := [item for item in texts if not isinstance(item, str)]:
            raise SpecError(f"text takes strings, not a {type(others[0]).__name__}.")
        with tf32_allowed(self._key.precision == "tf32"):
            return [encode(batch, self._key.precision) for batch in chunked(texts, _TEXT_BATCH)]


def _no_rows(tensors: dict[str, Tensor]) -> Outputs:
    return {
        name: np.empty((0, *filter(None, tensor.shape)), numpy_dtype(tensor.dtype))
        for name, tensor in tensors.items()
    }


def _find_checkpoint(
    release: Release, wanted: Checkpoint, store: str | None
) -> tuple[Store, Checkpoint]:
    """Find the weights by their digest, beside the release or else in the user's store."""

    def stores() -> Iterable[Store]:
        yield from enclosing_stores(release.location)
        yield find_store(store)

    for candidate in stores():
        for name in dict.fromkeys([wanted.name, *candidate.checkpoint_names()]):
            for held in candidate.checkpoints(name).newest_first():
                if held.digest == wanted.digest:
                    place = {"name": held.name, "version": held.version, "files": held.files}
                    return candidate, wanted.model_copy(update=place)
    raise SpecError(
        f"{release.metadata.ref} was made by {wanted.ref}, whose weights are not in the store "
        f"{find_store(store).root}. Name the store that holds them: latentry.load(PATH, store=...)"
    )
