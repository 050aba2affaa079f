"""`Latents.embed` and `decode`: run a release's own checkpoints on new images, text or latents."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from latentry.api.checkpoints import runnable_checkpoint
from latentry.dataset.padding import needs_padding, padded
from latentry.dataset.sampling import unscaled
from latentry.encoders.backends import backend_for
from latentry.encoders.batching import Encoder, Outputs, concat_outputs, model_pixels
from latentry.encoders.casting import (
    cast_outputs,
    empty_outputs,
    output_tensors,
    stack_views,
    text_tensors,
)
from latentry.encoders.loading import load_text_model
from latentry.encoders.probe import PROBE_FILE
from latentry.encoders.runtimes import load_encoder
from latentry.encoders.tf32 import tf32_allowed
from latentry.encoders.user_code.importing import find_function
from latentry.errors import DataError, LatentryError, SpecError
from latentry.images.views import Frame
from latentry.ingest.natives import to_array
from latentry.project.file import find_store
from latentry.project.parsing import parse_spec
from latentry.schemas.checkpoint import Checkpoint, QuantizedModel
from latentry.schemas.features import Tensor
from latentry.schemas.latent_key import TEXT_EMBEDDING, TEXT_MASK, TEXT_TRUNCATED
from latentry.schemas.project import FunctionSpec, Runtime
from latentry.sources.queries import query_views
from latentry.store.layout import Store
from latentry.store.releases import Release
from latentry.support.messages import counted, some
from latentry.support.process_state import restoring_random_state
from latentry.support.progress import log
from latentry.support.threads import chunked

_SHARED_OUTPUT = "pooled"  # the one that an image-text model puts in the space of its text
_TEXT_BATCH = 32


class Embedder:
    """The encoder of one release. It is loaded on first use, and then kept."""

    def __init__(self, release: Release, store: str | None) -> None:
        lineage, self._ref = release.metadata.lineage, release.metadata.ref
        column = release.metadata.latent_columns.get("latent")
        if column and column.normalized:
            parents = some([parent.ref for parent in lineage.parents])
            raise SpecError(
                f"{self._ref} holds normalised latents or sampled ones, not its encoder's. Embed "
                f"or decode with its parent, {parents}. After normalized, apply the parent's "
                "stats yourself."
            )
        if not (lineage.key and column and column.images):
            raise SpecError(f"{self._ref} is saved data, so it has no encoder to embed with.")
        self._release, self._named = release, store
        self._store, checkpoint = self._find(lineage.key.checkpoint)
        self._key = lineage.key.model_copy(update={"checkpoint": checkpoint})
        self._source, self._backend = column.images, backend_for(checkpoint.kind)
        self._loaded: dict[bool, Encoder] = {}  # by whether it is for images
        self._imported: dict[str, Any] = {}

    def embed(self, images: Any, text: Any, function: Any, weights: Any) -> Any:
        """Embed images, or text in the space of the images."""
        if (images is None) == (text is None):
            raise SpecError("Pass either images or text.")
        tensors = output_tensors(self._key)
        encoder = self._encoder(function, weights, for_images=text is None)
        if text is None:
            frames = chain.from_iterable(query_views(images, self._source, self._key))
            outputs = self._encode_frames(encoder, frames)
        else:
            batches = self._encode_text(encoder, text)
            outputs = _cast(batches, {_SHARED_OUTPUT: tensors[_SHARED_OUTPUT]})
        _check_finite(outputs)
        return outputs if self._key.is_nested else outputs[self._key.output[0]]

    def embed_captions(self, text: Any) -> Outputs:
        """Run the set's own text encoder."""
        assert self._key.text
        store, checkpoint = self._find(self._key.text.checkpoint)
        key, texts = self._key.text.model_copy(update={"checkpoint": checkpoint}), _texts(text)
        with restoring_random_state():
            model = load_text_model(store, key)
        order = model.best_order(texts, key)
        in_order = _cast(model.stream([texts[n] for n in order], key), text_tensors(key))
        outputs = {name: values[np.argsort(order)] for name, values in in_order.items()}
        if cut := int(outputs[TEXT_TRUNCATED].sum()):
            log.warning(f"Cut {counted(cut, 'text')} to {key.max_length} tokens.")
        _check_finite(outputs)
        if not needs_padding(tensor := text_tensors(key)[TEXT_EMBEDDING]):
            return outputs
        embeddings, mask = padded(tensor, list(outputs[TEXT_EMBEDDING]))
        return outputs | {TEXT_EMBEDDING: embeddings, TEXT_MASK: mask}

    def decode(self, latent: Any, scaled: bool) -> Any:
        """Decode one latent, an array of them, or a list of those."""
        if not (vae := self._key.checkpoint.vae):
            raise SpecError(f"{self._ref} was not made by a diffusers VAE, so it has no decoder.")
        if isinstance(latent, Mapping):
            if "mean" not in latent:
                raise SpecError('decode takes the latent itself, such as row["latent"].')
            return self.decode(latent["mean"], scaled=False)
        if isinstance(latent, list | tuple) or getattr(latent, "dtype", None) is np.dtype(object):
            return [self.decode(item, scaled) for item in latent]
        values, channels = to_array(latent), self._key.checkpoint.outputs["mean"].shape[0] or 0
        channels *= vae.patch**2 if scaled else 1
        if channels > 1 and np.shape(values)[-4:-2] == (channels, 1):  # one frame of a video
            values = values[..., 0, :, :]
        if np.shape(values)[-3:-2] != (channels,):
            raise SpecError(
                f"A latent has the shape ({channels}, height, width), after any batch axes. This "
                f"one has {np.shape(values)}."
            )
        batch = values.astype(np.float32).reshape(-1, *values.shape[-3:])
        if not np.isfinite(batch).all():
            raise DataError("The latent has NaN or infinity, so it cannot be decoded.")
        decode = self._encoder(None, None, for_images=False).model.decode
        assert decode
        rows = (unscaled(row, vae) if scaled else row for row in batch)
        images = np.array([model_pixels(decode(row[None]), self._key.recipe)[0] for row in rows])
        return images.astype(np.uint8).reshape(*values.shape[:-3], *images.shape[1:])

    def encode_frames(self, frames: Iterable[Frame], function: Any) -> Outputs:
        """Encode images that are decoded already, each with all its views in turn."""
        return self._encode_frames(self._encoder(function, None, for_images=True), frames)

    @restoring_random_state()
    def _find(self, wanted: Checkpoint) -> tuple[Store, Checkpoint]:
        return runnable_checkpoint(self._release, wanted, lambda: find_store(self._named))

    def _encode_frames(self, encoder: Encoder, frames: Iterable[Frame]) -> Outputs:
        views, tensors = len(self._key.view_names), output_tensors(self._key)
        batches = list(encoder.stream_by_size(enumerate(frame.pixels for frame in frames)))
        order = np.argsort([number for numbers, _ in batches for number in numbers])
        outputs = _cast((batch for _, batch in batches), tensors)
        by_view = {n: [x[order[v::views]] for v in range(views)] for n, x in outputs.items()}
        return {n: stack_views(x) if self._key.views else x[0] for n, x in by_view.items()}

    @restoring_random_state()
    def _encoder(self, function: Any, weights: Any, for_images: bool) -> Encoder:
        if function is not None or weights is not None or not self._backend.holds_model:
            return self._users_encoder(function, weights)
        if for_images not in self._loaded:
            self._loaded[for_images] = encoder = self._load(for_images)
            if warning := encoder.model.device.warning:
                log.warning(warning)
        return self._loaded[for_images]

    def _load(self, for_images: bool) -> Encoder:
        """Load the model. Text and decoding need its own framework, even if it was converted."""
        key = self._key if for_images else self._key.unquantized
        if key.quantized:
            quantized = _find_quantized(self._store, key.quantized, self._ref)
            key = key.model_copy(update={"quantized": quantized})
        runtime: Runtime = "auto" if for_images else "native"
        return load_encoder(self._store, key, None, None, runtime)

    def _users_encoder(self, function: Any, weights: Any) -> Encoder:
        """Return the user's encoder, checked on every call because it may have been trained."""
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
        probe = self._store.checkpoints(checkpoint.name).read(checkpoint, PROBE_FILE)
        model = self._backend.recognise(checkpoint, probe, parse_spec(FunctionSpec, fields))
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
                f"{_SHARED_OUTPUT} can be compared with text. Encode the set with it, and no layer."
            )
        with tf32_allowed(self._key.precision == "tf32"):
            batches = chunked(_texts(text), _TEXT_BATCH)
            return [encode(batch, encoder.precision) for batch in batches]


def _texts(text: Any) -> list[str]:
    texts = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
    if others := [item for item in texts if not isinstance(item, str)]:
        raise SpecError(f"text takes strings, not a {type(others[0]).__name__}.")
    return texts


def _cast(batches: Iterable[Outputs], tensors: dict[str, Tensor]) -> Outputs:
    return concat_outputs([empty_outputs(tensors), *(cast_outputs(b, tensors) for b in batches)])


def _check_finite(outputs: Outputs) -> None:
    for name, array in outputs.items():
        if rows := [number for number, row in enumerate(array) if not np.isfinite(row).all()]:
            raise LatentryError(
                f"{name} has NaN or infinity as {array[0].dtype}, for the inputs at {some(rows)}."
            )


def _find_quantized(store: Store, wanted: QuantizedModel, ref: str) -> QuantizedModel:
    for held in store.quantized_models(wanted.name).newest_first():
        if held.digest == wanted.digest:
            return held
    raise SpecError(
        f"{ref} was made by the {wanted}, which is not in the store, or on a hub. Name the store "
        "that holds it, with --store or latentry.load(PATH, store=...)."
    )
