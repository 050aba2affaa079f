"""Any image or image-text model of transformers or timm, as an encoder with named outputs."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from latentry.encoders.backend import LoadOptions, check_step
from latentry.encoders.batching import Graph, LoadedModel
from latentry.encoders.devices import Device, best_torch_device
from latentry.encoders.file_backend import ModelDescription
from latentry.encoders.hidden_states import HiddenLayout
from latentry.encoders.huggingface import library
from latentry.encoders.huggingface.adapters import trained_class
from latentry.encoders.huggingface.repository import WEIGHTS, Repository, Settings, is_timm
from latentry.encoders.huggingface.text import text_encoder
from latentry.encoders.huggingface.unused import check_unused
from latentry.encoders.huggingface.weights import weights_digest
from latentry.encoders.layers import CutModel
from latentry.encoders.torch_model import library_model, torch_export, torch_model
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint, layer_settings
from latentry.schemas.project import HuggingFaceSpec, check_patches
from latentry.support.digests import digest_values


def describe(folder: Path, config: Settings, spec: HuggingFaceSpec) -> ModelDescription:
    variant = _variant(folder, config, spec.layer is not None) | layer_settings(spec.layer)
    own = library.processor_recipe(folder, spec.preprocess)
    recipe = own.with_choices(spec.preprocess)
    patch = (config.get("vision_config") or config).get("patch_size")
    if recipe.size != own.size and isinstance(patch, int):
        check_patches(recipe.size, patch)
    content = *weights_digest(folder), library.computation(config), *filter(None, [variant])
    return ModelDescription(
        content=digest_values(*content),
        recipe=recipe,
        settings=variant | ({"resized": True} if recipe.size != own.size else {}),
        channels_first=True,
        libraries=("torch", "transformers", *(["timm"] if is_timm(config) else [])),
    )


def _variant(folder: Path, config: Settings, has_layer: bool) -> Settings:
    """Return what the model's standard embedding needs beyond `AutoModel`'s plain outputs.

    Raise if it has no such embedding, or if trained tensors would be dropped.
    """
    library.check_architecture(config)
    if is_timm(config) and library.is_clip_tower(config):
        return {"with_head": True}
    model, _, unused = library.load_model(folder)
    _image_forward(model)
    backbone = getattr(model, "timm_model", model).named_children()
    is_part = has_layer or bool(trained_class(folder))  # the user has chosen a part of the model
    check_unused(unused, [name for name, part in backbone if part.state_dict()], config, is_part)
    is_optional = "add_pooling_layer" in inspect.signature(type(model)).parameters
    has_norm = any(name.startswith("pooler.layernorm") for name in unused)
    if is_optional and has_norm:
        return {"with_pooler": True}
    return {"with_class_token": True} if config.get("model_type") in ("cvt", "flava") else {}


def _image_forward(model: Any) -> Any:
    """Return the function that encodes images, or raise if the model has none."""
    if _is_classifier(model):
        return model.vision_model.forward
    is_contrastive = hasattr(model, "logit_scale") or hasattr(model, "temperature")
    forward = getattr(model, "get_image_features", None) if is_contrastive else model.forward
    if model.config.is_encoder_decoder or ("text_config" in model.config and not is_contrastive):
        problem = "generates its output"
    elif not forward or not next(iter(inspect.signature(forward).parameters)).startswith("pixel"):
        problem = "takes text or video"
    else:
        return forward
    raise SpecError(
        f"{type(model).__name__} {problem}, and has no one vector for an image. Pass its vision "
        "tower to latentry.encode or a py: encoder."
    )


def _is_classifier(model: Any) -> bool:
    """Return whether it is a CLIP or a SigLIP that was fine-tuned without its text tower."""
    return hasattr(model, "classifier") and hasattr(model, "vision_model")


def load(checkpoint: Checkpoint, folder: Path, step: int | None) -> LoadedModel:
    with_pooler, with_head = (key in checkpoint.settings for key in ("with_pooler", "with_head"))
    model, missing, _ = library.load_model(folder, with_pooler, with_head)
    forward, is_classifier = _image_forward(model), _is_classifier(model)
    model = model.vision_model if is_classifier else model
    is_contrastive = hasattr(model, "get_text_features")
    if with_head:
        forward = partial(_through_head, model.timm_model)
    elif model.config.model_type == "vit_mae":
        forward = partial(_without_masking, model)
    options = {}
    patch = getattr(getattr(model.config, "vision_config", model.config), "patch_size", 1)
    check_step(step, patch if isinstance(patch, int) else 1, checkpoint)
    if step or checkpoint.settings.get("resized"):
        if "interpolate_pos_encoding" in inspect.signature(forward).parameters:
            options["interpolate_pos_encoding"] = True
        elif hasattr(getattr(model, "timm_model", None), "set_input_size"):
            model.timm_model.set_input_size(img_size=checkpoint.recipe.size)
    model.to(best_torch_device())
    if hasattr(model, "timm_model") and model.device.type == "cpu":
        # Convolutions gain a quarter. Not every model of transformers allows it, but timm's do.
        model.to(memory_format=sys.modules["torch"].channels_last)
    run = partial(forward, **options)
    if "with_class_token" in checkpoint.settings:
        run = partial(_with_class_token, run)
    if checkpoint.layers:
        loaded = torch_model(model, CutModel(model, run, checkpoint.layers))
    else:
        name_outputs = _output_namer(model, has_pooler=not missing, is_classifier=is_classifier)
        loaded = library_model(model, lambda images: name_outputs(run(images), images.shape[2:]))
    config = Repository(str(folder)).config()

    def export(*arguments: Any) -> Graph:
        with library.quiet_transformers(config):  # tracing reads properties that log warnings
            return torch_export(loaded)(*arguments)

    encode_text = text_encoder(model, folder) if is_contrastive else None
    return replace(loaded, encode_text=encode_text, export=export)


def _through_head(tower: Any, images: Any) -> dict[str, Any]:
    hidden = tower.forward_features(images)
    return {"last_hidden_state": hidden, "image_embeds": tower.forward_head(hidden)}


def _with_class_token(forward: Callable[..., Any], images: Any, **options: Any) -> Any:
    """Use the class token as the pooled output. CvT and FLAVA return it in their own ways."""
    result = dict(forward(images, **options))
    tokens = result.get("cls_token_value", result.get("pooler_output"))
    return result if tokens is None else result | {"pooler_output": tokens[:, 0]}


def _without_masking(
    mae: Any, images: Any, interpolate_pos_encoding: bool = False, **options: Any
) -> Any:
    """Run a ViT-MAE on all its patches. Ascending noise keeps it from shuffling them."""
    mae.config.mask_ratio = 0.0
    patches = images.shape[2] * images.shape[3] // mae.config.patch_size**2
    noise = images.new_ones(len(images), patches).float().cumsum(1)
    return mae(images, noise=noise, interpolate_pos_encoding=interpolate_pos_encoding, **options)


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
    layout = HiddenLayout.of(model)
    if model.config.model_type == "dinov3_convnext":  # it puts the pooled vector before the patches
        layout = HiddenLayout({"cls_token": 1})
    # ViT's pooler is a dense layer that only transformers has, and that is usually untrained.
    has_pooler = has_pooler and not hasattr(getattr(model, "pooler", None), "dense")

    def name_outputs(result: Any, size: tuple[int, int]) -> dict[str, Any]:
        outputs, hidden = {}, result.get("last_hidden_state")
        pooled = result.get("image_embeds", result.get("pooler_output"))
        if has_pooler and pooled is not None:
            outputs["pooled"] = pooled.flatten(1)
        if getattr(hidden, "ndim", 0) in (3, 4):
            outputs |= layout.parts(hidden, size) or {"last_hidden_state": hidden}
        if is_classifier:  # its head takes the mean, so fine-tuning left the pooler behind
            outputs["pooled"] = outputs["mean"]
        if not outputs:
            raise SpecError(
                f"{type(model).__name__} returns neither a pooled vector nor a last hidden state. "
                "Choose a layer (--layer)."
            )
        return outputs

    return name_outputs
