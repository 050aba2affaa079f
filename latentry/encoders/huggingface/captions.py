"""A text encoder of transformers, such as CLIP's or T5's, that gives a vector for each token."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from latentry.encoders.batching import GPU_BATCH, LoadedModel, Outputs, is_out_of_memory
from latentry.encoders.devices import best_torch_device, torch_device
from latentry.encoders.file_backend import ModelDescription
from latentry.encoders.huggingface import library
from latentry.encoders.huggingface.repository import CONFIG, Repository, Settings
from latentry.encoders.huggingface.weights import weights_digest
from latentry.encoders.tf32 import tf32_allowed
from latentry.encoders.torch_model import inference
from latentry.errors import SpecError
from latentry.schemas.latent_key import TEXT_EMBEDDING, TEXT_POOLED, TEXT_TRUNCATED, TextKey
from latentry.schemas.recipe import Recipe
from latentry.store.checkpoints import MANIFEST
from latentry.support.digests import digest_bytes, digest_values
from latentry.support.threads import chunked
from latentry.tfrecord.values import object_array

_PROBE_TEXT = "A photo of 2 cats."
_PADDING_STEP = 8  # tokens
_USUAL_LIMIT = 512  # for a model with relative positions, whose tokenizer states no limit
_NO_LIMIT = 1_000_000


@dataclass(frozen=True, kw_only=True)
class TextModel(LoadedModel):
    """A model that encodes captions. Its `run` is a PyTorch module that holds its weights."""

    max_tokens: int

    def best_order(self, texts: list[str], key: TextKey) -> Any:
        """Return the positions of the texts, in the order that gives `stream` full batches."""
        return np.arange(len(texts))

    def stream(
        self, texts: Iterable[str], key: TextKey, batch_size: int | None = None
    ) -> Iterator[Outputs]:
        """Yield batches of the columns of a set with text, in the order of the texts."""
        for batch in self.batches(texts, key, batch_size or self.batch_size):
            yield from self._in_memory(batch, key)

    def batches(self, texts: Iterable[str], key: TextKey, size: int) -> Iterator[list[str]]:
        return chunked(texts, size)

    def _in_memory(self, texts: list[str], key: TextKey) -> Iterator[Outputs]:
        """Encode the texts, halving the batch size whenever the model runs out of memory."""
        limit = key.max_length, 1
        for batch in chunked(texts, self.reduced.get(limit, len(texts))):
            try:
                outputs = [self.encode(batch, key.max_length, key.precision)]
            except Exception as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                self.reduced[limit], outputs = len(batch) // 2, []
            yield from outputs or self._in_memory(batch, key)

    def encode(self, texts: Sequence[str], max_length: int, precision: str) -> Outputs:
        raise NotImplementedError

    def apply(self, batch: Any, recipe: Recipe, outputs: Collection[str], precision: str) -> Any:
        """Run the probe batch, with a fixed sentence in place of each image."""
        encoded = self.encode([_PROBE_TEXT] * len(batch), self.max_tokens, precision)
        del encoded[TEXT_TRUNCATED]
        return {name: np.stack(list(values)) for name, values in encoded.items()}

    @contextmanager
    def computing(self, precision: str) -> Iterator[None]:
        module: Any = self.run
        overflows = any(getattr(part, "_keep_in_fp32_modules", None) for part in module.modules())
        if precision == "mixed_float16" and overflows:
            precision = "float32"  # T5 needs some modules in float32, which autocast ignores
        with tf32_allowed(precision == "tf32"), inference(module, precision):
            yield


@dataclass(frozen=True, kw_only=True)
class _PlainModel(TextModel):
    tokenizer: Any
    has_pooler: bool
    padding_step: int = _PADDING_STEP

    def best_order(self, texts: list[str], key: TextKey) -> Any:
        return np.argsort(self._padded_lengths(texts, key.max_length), kind="stable")

    def batches(self, texts: Iterable[str], key: TextKey, size: int) -> Iterator[list[str]]:
        by_length = groupby(texts, lambda text: self._padded_lengths([text], key.max_length)[0])
        return (batch for _, alike in by_length for batch in chunked(alike, size))

    def _padded_lengths(self, texts: Sequence[str], max_length: int) -> list[int]:
        """Return each text's padded length. It ignores the batch, since padding alters rounding."""
        tokens = self.tokenizer(list(texts), truncation=True, max_length=max_length)["input_ids"]
        step = self.padding_step
        return [min(math.ceil(len(ids) / step) * step, max_length) for ids in tokens]

    def encode(self, texts: Sequence[str], max_length: int, precision: str) -> Outputs:
        lengths = list(map(len, self.tokenizer(list(texts), verbose=False)["input_ids"]))
        padded = max(self._padded_lengths(texts, max_length))
        padding = "max_length" if self.padding_step > 1 else False
        options = {"padding": padding, "truncation": True, "max_length": padded}
        tokens = self.tokenizer(list(texts), return_tensors="pt", padding_side="right", **options)
        module: Any = self.run
        with self.computing(precision):
            tokens = tokens.to(module.device)
            result = module(input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"])
        hidden = result.last_hidden_state.float().cpu().numpy()
        outputs = {
            TEXT_EMBEDDING: object_array([row[:n] for row, n in zip(hidden, lengths, strict=True)]),
            TEXT_TRUNCATED: np.array(lengths) > max_length,
        }
        pooled = result.get("text_embeds", result.get("pooler_output"))
        if self.has_pooler and pooled is not None:
            outputs[TEXT_POOLED] = pooled.float().cpu().numpy()
        return outputs


def text_class(config: Settings) -> tuple[str, Settings]:
    """Return the class of transformers to load, and its config."""
    if config.get("model_type") == "clip":  # as diffusers' pipelines load it
        return "CLIPTextModel", config.get("text_config", {}) | {"model_type": "clip_text_model"}
    if config.get("model_type") == "clip_text_model":
        is_projected = config.get("architectures") == ["CLIPTextModelWithProjection"]
        return "CLIPTextModelWithProjection" if is_projected else "CLIPTextModel", config
    with library.quiet_transformers(config) as transformers:
        name, known = config.get("model_type"), transformers.CONFIG_MAPPING
        if name in known and known[name] in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
            library.check_architecture(config)
            return "AutoModelForTextEncoding", config
    raise SpecError(
        f"A {name or config.get('_class_name')} model is not a supported text encoder. Use CLIP, "
        "T5, or another that transformers' AutoModelForTextEncoding loads."
    )


def describe(folder: Path) -> ModelDescription:
    class_name, config = text_class(Repository(str(folder)).config())
    return ModelDescription(
        content=model_digest(folder, class_name, config, file_digests(folder)),
        recipe=Recipe(size=1),
        max_tokens=_max_tokens(library.load_tokenizer(folder), config),
        libraries=("torch", "transformers"),
    )


def model_digest(folder: Path, class_name: str, config: Settings, *others: object) -> str:
    return digest_values(*weights_digest(folder), class_name, library.computation(config), *others)


def file_digests(folder: Path) -> dict[str, str]:
    """Return the digests of a tokenizer's files, which may be beside a model's."""
    files = (path for path in folder.iterdir() if path.is_file() and "safetensors" not in path.name)
    return {
        path.name: digest_bytes(path.read_bytes())
        for path in files
        if path.name not in (CONFIG, MANIFEST)
    }


def load(folder: Path) -> TextModel:
    class_name, config = text_class(Repository(str(folder)).config())
    tokenizer = library.load_tokenizer(folder)
    model, missing, _ = library.load_as(class_name, folder, config)
    model.to(best_torch_device())
    loaded = _PlainModel(
        model,
        batch_size=16 if model.device.type == "cpu" else GPU_BATCH,
        device=torch_device(model.device),
        tokenizer=tokenizer,
        has_pooler=not missing,
        max_tokens=_max_tokens(tokenizer, config),
    )
    return loaded if _ignores_padding(loaded) else replace(loaded, padding_step=1)


def _ignores_padding(model: _PlainModel) -> bool:
    """Return whether padding leaves the embeddings unchanged. For MobileBERT it does not."""
    if model.tokenizer.pad_token is None:
        return False
    plain, padded = (
        replace(model, padding_step=step).encode(["a"], model.max_tokens, "float32")
        for step in (1, 2 * _PADDING_STEP)
    )
    return bool(np.allclose(plain[TEXT_EMBEDDING][0], padded[TEXT_EMBEDDING][0], atol=1e-4))


def _max_tokens(tokenizer: Any, config: Settings) -> int:
    is_clip = config["model_type"] == "clip_text_model"
    positions = config.get("max_position_embeddings", 77 if is_clip else _NO_LIMIT)
    limit = int(min(tokenizer.model_max_length, positions))
    return limit if limit < _NO_LIMIT else _USUAL_LIMIT
