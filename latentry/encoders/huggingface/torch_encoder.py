"""Any image or image-text model of transformers or timm, as an encoder with named outputs."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from latentry.encoders.backend import LoadOptions, check_step
from latentry.encoders.batching import Graph, LoadedModel
from latentry.encoders.devices import Device, best_torch_device
from latentry.encoders.file_backend import ModelDescription
from latentry.encoders.huggingface import library
from latentry.encoders.huggingface.repository import WEIGHTS, Repository, Settings, is_timm
from latentry.encoders.huggingface.text import text_encoder
from latentry.encoders.huggingface.weights import weights_digest
from latentry.encoders.torch_model import torch_export, torch_model
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import check_patches
from latentry.schemas.recipe import Preprocess
from latentry.support.digests import digest_values

_CLASS_TOKENS = ("cls_token", "class_embedding")
_OTHER_TOKENS = ("distillation_token", "dist_token", "register_tokens", "reg_token")


def describe(folder: Path, config: Settings, choices: Preprocess) -> ModelDescription:
    library.check_architecture(config)
    own = library.processor_recipe(folder, choices)
    recipe, patch = own.with_choices(choices), config.get("vision_config", config).get("patch_size")
    if recipe.size != own.size and isinstance(patch, int):
        check_patches(recipe.size, patch)
    return ModelDescription(
        content=digest_values(*weights_digest(folder), library.computation(config)),
        recipe=recipe,
        settings={"resized": True} if recipe.size != own.size else {},
        channels_first=True,
        libraries=("torch", "transformers", *(["timm"] if is_timm(config) else [])),
    )


def load(checkpoint: Checkpoint, folder: Path, step: int | None) -> LoadedModel:
    model, missing = library.load_model(folder)
    is_classifier = hasattr(model, "classifier") and hasattr(model, "vision_model")
    if is_classifier:
        model = model.vision_model  # of a fine-tuned CLIP or SigLIP
    is_contrastive = hasattr(model, "logit_scale") or hasattr(model, "temperature")
    if model.config.is_encoder_decoder or ("text_config" in model.config and not is_contrastive):
        raise SpecError(
            f"{type(model).__name__} generates its output, and has no one vector for an image. "
            "Pass its vision tower to latentry.encode or a py: encoder."
        )
    forward = model.get_image_features if is_contrastive else model.forward
    options = {}
    patch = getattr(getattr(model.config, "vision_config", model.config), "patch_size", 1)
    check_step(step, patch if isinstance(patch, int) else 1, checkpoint)
    if step or checkpoint.settings.get("resized"):
        if "interpolate_pos_encoding" in inspect.signature(forward).parameters:
            options["interpolate_pos_encoding"] = True
        elif hasattr(getattr(model, "timm_model", None), "set_input_size"):
            model.timm_model.set_input_size(img_size=checkpoint.recipe.size)
    model.to(best_torch_device())
    name_outputs = _output_namer(model, has_pooler=not missing, is_classifier=is_classifier)
    loaded = torch_model(
        model, lambda images: name_outputs(forward(images, **options), images.shape[2:])
    )
    config = Repository(str(folder)).config()

    def export(*arguments: Any) -> Graph:
        with library.quiet_transformers(config):  # tracing reads properties that log warnings
            return torch_export(loaded)(*arguments)

    encode_text = text_encoder(model, folder) if is_contrastive else None
    return replace(loaded, encode_text=encode_text, export=export)


def can_replace_vit(checkpoint: Checkpoint, folder: Path) -> bool:
    """Return whether transformers computes what Latentry's own ViT does. Its ViT-MAE masks."""
    is_square = checkpoint.architecture and not checkpoint.architecture.position_grid
    has_weights = any((folder / name).is_file() for name in (WEIGHTS, f"{WEIGHTS}.index.json"))
    is_mae = Repository(str(folder)).config()["model_type"] == "vit_mae"
    return bool(is_square and has_weights and not is_mae)


def load_as_vit(checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
    """Load a checkpoint of Latentry's own ViT in transformers, with the same outputs."""
    model = load(
        checkpoint.model_copy(update={"settings": {"resized": True}}), folder, options.step
    )
    wanted = ("cls", *options.outputs)

    def run(images: Any) -> dict[str, Any]:
        return {name: x for name, x in model.run(images).items() if name in wanted}

    return replace(model, run=run, device=Device(f"{model.device.name} through PyTorch"))


def _output_namer(
    model: Any, has_pooler: bool, is_classifier: bool
) -> Callable[[Any, tuple[int, int]], dict[str, Any]]:
    """Return a function from the model's result to `pooled`, `cls`, `mean`, `tokens` and so on."""
    prefix = {
        name.rpartition(".")[2]: weight.numel() // weight.shape[-1]
        for name, weight in getattr(model, "vision_model", model).named_parameters()
        if name.endswith((*_CLASS_TOKENS, *_OTHER_TOKENS))
    }
    if model.config.model_type == "dinov3_convnext":  # it puts the pooled vector before the patches
        prefix = {"cls_token": 1}
    # ViT's pooler is a dense layer that only transformers has, and that is usually untrained.
    has_pooler = has_pooler and not hasattr(getattr(model, "pooler", None), "dense")
    channels_last = getattr(getattr(model, "timm_model", None), "output_fmt", "") == "NHWC"

    def name_outputs(result: Any, size: tuple[int, int]) -> dict[str, Any]:
        outputs, hidden = {}, result.get("last_hidden_state")
        pooled = result.get("image_embeds", result.get("pooler_output"))
        if has_pooler and pooled is not None:
            outputs["pooled"] = pooled.flatten(1)
        if (axes := getattr(hidden, "ndim", 0)) == 4:
            feature_map = hidden.permute(0, 3, 1, 2) if channels_last else hidden
            outputs |= {"mean": feature_map.float().mean((2, 3)), "feature_map": feature_map}
        elif axes == 3:
            outputs |= _named_tokens(hidden, prefix, size)
        if is_classifier:  # its head takes the mean, so fine-tuning left the pooler behind
            outputs["pooled"] = outputs["mean"]
        return outputs

    return name_outputs


def _named_tokens(hidden: Any, prefix: dict[str, int], size: tuple[int, int]) -> dict[str, Any]:
    """Split a sequence into the class token and the patches, if what is left is a grid of them."""
    for count in (sum(prefix.values()), 0):  # some models have a class token only in their head
        if _is_grid((patches := hidden[:, count:]).shape[1], *size):
            named = {"cls": hidden[:, 0]} if count and prefix.keys() & _CLASS_TOKENS else {}
            return named | {"mean": patches.float().mean(1), "tokens": patches}
    return {"last_hidden_state": hidden}


@cache
def _is_grid(cells: int, height: int, width: int) -> bool:
    """Return whether so many cells make a rectangle with the proportions of the image."""
    rows = (count for count in range(1, cells + 1) if cells % count == 0)
    return cells > 1 and any(
        abs(row * width - cells // row * height) < max(height, width) for row in rows
    )
