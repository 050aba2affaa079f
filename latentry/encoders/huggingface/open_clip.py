"""An open_clip model, with its own preprocessing and its text tower."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from latentry.encoders.batching import LoadedModel, Outputs
from latentry.encoders.devices import best_torch_device
from latentry.encoders.file_backend import ModelDescription
from latentry.encoders.huggingface import library, processor
from latentry.encoders.huggingface.adapters import apply_adapter
from latentry.encoders.huggingface.repository import OPEN_CLIP, Repository, Settings, read_json
from latentry.encoders.huggingface.text import EncodeText, warn_of_truncation, with_tokenizer
from latentry.encoders.huggingface.weights import weights_digest
from latentry.encoders.layers import CutModel
from latentry.encoders.torch_model import inference, library_model, torch_export, torch_model
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint, layer_settings
from latentry.schemas.project import HuggingFaceSpec
from latentry.schemas.recipe import Normalization, Preprocess, Recipe
from latentry.support.digests import digest_values
from latentry.support.imports import import_extra, import_torch
from latentry.support.progress import only_logging

_LOADS_MORE = re.compile("trust_remote_code|checkpoint_path|pretrained_cfg|hf[-_]hub:|local-dir:")


def describe(folder: Path, spec: HuggingFaceSpec) -> ModelDescription:
    own = _recipe(_read(folder), spec.preprocess)
    recipe = own.with_choices(spec.preprocess)
    settings = layer_settings(spec.layer) | ({"resized": True} if recipe.size != own.size else {})
    return ModelDescription(
        content=digest_values(*weights_digest(folder), _config(folder), spec.layer),
        recipe=recipe,
        settings=settings,
        channels_first=True,
        libraries=("torch", "open_clip_torch"),
    )


def load(checkpoint: Checkpoint, folder: Path) -> LoadedModel:
    size = checkpoint.recipe.size if checkpoint.settings.get("resized") else None
    model = _read(folder, size).to(best_torch_device())

    def embed(images: Any) -> dict[str, Any]:
        return {"pooled": model.encode_image(images, normalize=False)}

    layers = checkpoint.layers
    if layers:
        loaded = torch_model(model, CutModel(model.visual, embed, layers))
    else:
        loaded = library_model(model, embed)
    return replace(loaded, encode_text=_text_encoder(model, folder), export=torch_export(loaded))


def _config(folder: Path) -> Settings:
    config = dict(read_json(Repository(str(folder)).require(OPEN_CLIP)))
    if found := _LOADS_MORE.search(str(config)):
        raise SpecError(f"The model's config has {found[0]}, so it would load more than itself.")
    return config


@contextmanager
def _using_open_clip(what: str) -> Iterator[Any]:
    import_torch("An open_clip model")
    open_clip = import_extra("open_clip", "torch", "An open_clip model")
    with (
        library.quiet("transformers", "An open_clip model"),
        only_logging("", logging.ERROR),
        library.explaining(f"open_clip cannot load the {what}"),
    ):
        yield open_clip


def _read(folder: Path, size: tuple[int, int] | None = None) -> Any:
    text = _config(folder).get("model_cfg", {}).get("text_cfg", {})
    with _using_open_clip("model") as open_clip:
        if tower := text.get("hf_model_name"):  # open_clip would offer to run this one's code
            auto = import_extra("transformers", "torch", "An open_clip model").AutoConfig
            auto.from_pretrained(tower, trust_remote_code=False)
        model = open_clip.create_model(
            f"local-dir:{folder}", require_pretrained=True, force_image_size=size
        )
    apply_adapter(model, folder)
    return model.eval()


def _recipe(model: Any, choices: Preprocess) -> Recipe:
    """Return the recipe of the model's transform, having checked that it gives the same pixels."""
    with _using_open_clip("transform") as open_clip:
        settings = open_clip.transform.PreprocessCfg(**model.visual.preprocess_cfg)
        transform = open_clip.transform.image_transform_v2(settings, is_train=False)
    size = tuple(np.broadcast_to(settings.size, 2).tolist())
    stretches = settings.resize_mode == "squash"
    recipe = Recipe(
        size=size,
        fit="stretch" if stretches else "crop",
        resize=None if stretches or size[0] != size[1] else size[0],
        filter="bilinear" if settings.interpolation == "bilinear" else "bicubic",
        crop_rounding="nearest",
        normalize=Normalization(mean=settings.mean, std=settings.std).times(255),
    )
    processor.check_recipe(recipe, lambda x: {"pixel_values": transform(x)[None]}, choices)
    return recipe


def _text_encoder(model: Any, folder: Path) -> EncodeText:
    def load_tokenizer() -> Any:
        if _config(folder)["model_cfg"].get("text_cfg", {}).get("hf_tokenizer_name"):
            library.load_tokenizer(folder)  # which refuses one that is absent or has its own code
        with _using_open_clip("tokenizer") as open_clip:
            return open_clip.get_tokenizer(f"local-dir:{folder}")

    def encode(tokenizer: Any, texts: list[str], precision: str) -> Outputs:
        tokens, length = tokenizer(texts), tokenizer.context_length
        with_room = tokenizer(texts, context_length=length + 1)[:, :length]
        warn_of_truncation(int((with_room != tokens).any(1).sum()), length)
        with inference(model, precision):
            features = model.encode_text(tokens.to(best_torch_device()), normalize=False)
            return {"pooled": features.float().cpu().numpy()}

    return with_tokenizer(load_tokenizer, encode)
