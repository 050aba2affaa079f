"""Load a model and its image processor with transformers, which calls timm for timm's models."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from latentry.encoders.huggingface import processor
from latentry.encoders.huggingface.repository import Repository, Settings, is_timm
from latentry.errors import SpecError
from latentry.schemas.recipe import Preprocess, Recipe
from latentry.support.imports import import_extra, import_torch
from latentry.support.messages import first_line, some

LOCAL = {"local_files_only": True, "trust_remote_code": False}

_OWN_WRAPPER = "Load it yourself, and pass it to latentry.encode or a py: encoder."
_DESCRIPTIVE_KEYS = {"transformers_version", "dtype", "torch_dtype", "id2label", "label2id"}
_UNUSED_WEIGHTS = ("mask_token", "num_batches_tracked")


@contextmanager
def quiet_transformers(config: Settings) -> Iterator[Any]:
    """Import transformers for a model, and silence its progress bars and reports in the block."""
    purpose = f"A {_model_type(config)} model"
    import_torch(purpose)
    transformers = import_extra("transformers", "torch", purpose)
    if is_timm(config):
        import_extra("timm", "torch", purpose)
    logging = transformers.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def without_directives(config: Any) -> Any:
    """Remove private keys, and those that make transformers fetch code, kernels or other files."""
    if not isinstance(config, dict):
        return config
    named = ("auto_map", "custom_pipelines", "transformers_weights")
    return {
        key: without_directives(value)
        for key, value in config.items()
        if not (key in named or key.startswith("_") or key.endswith("_implementation"))
    }


def computation(config: Settings) -> Settings:
    """Return the keys of a config that can change the model's outputs."""
    kept = without_directives(config).items()
    return {key: value for key, value in kept if key not in _DESCRIPTIVE_KEYS}


def check_architecture(config: Settings) -> None:
    """Raise unless the libraries themselves can build the model from its config alone."""
    with quiet_transformers(config) as transformers:
        name = _model_type(config)
        if is_timm(config):
            timm = import_extra("timm", "torch", "A timm model")
            name = str(config.get("architecture"))
            is_known = ":" not in name and timm.is_model(name)
        else:
            known = transformers.CONFIG_MAPPING
            is_known = name in known and known[name] in transformers.MODEL_MAPPING
    if not is_known:
        problem = "needs its repository's code, which is never run"
        if "auto_map" not in config:
            problem = "is not an encoder that transformers or timm knows. Upgrading them may help"
        raise SpecError(f"The architecture {name} {problem}. {_OWN_WRAPPER}")
    if config.get("quantization_config") or "checkpoint_path" in (config.get("model_args") or {}):
        raise SpecError(f"The model is quantised, or loads weights from elsewhere. {_OWN_WRAPPER}")


def processor_recipe(folder: Path, choices: Preprocess) -> Recipe:
    """Return the recipe of the model's processor, having checked that it gives the same pixels."""
    config, saved = (repository := Repository(str(folder))).config(), repository.processor()
    with quiet_transformers(config) as transformers:
        try:
            loaded = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **LOCAL)
        except Exception as error:  # transformers raises nearly every type on bad settings
            raise processor.unsupported(f"it does not load ({first_line(error)})") from None
        settings = loaded.to_dict()
        if is_timm(config):
            recipe = processor.timm_recipe(loaded.data_config)
        elif processor.class_name(saved) not in ("", name := processor.class_name(settings)):
            raise processor.unsupported(f"transformers has no {processor.class_name(saved)} one")
        else:
            size = config.get("vision_config", config).get("image_size", 224)
            recipe = processor.transformers_recipe(name, settings, size, choices)
        processor.check_recipe(recipe, partial(loaded, return_tensors="pt"), choices)
    return recipe


def load_model(folder: Path) -> tuple[Any, list[str]]:
    """Load the model in float32. Also return the weights that it did not find."""
    check_architecture(config := Repository(str(folder)).config())
    (config.get("model_args") or {}).pop("num_classes", None)  # transformers passes its own
    # For a vision tower that was saved without its text tower, AutoModel is the wrong class.
    saved_as = str((config.get("architectures") or [""])[0])
    is_tower = saved_as.endswith("VisionModelWithProjection") or (
        "text_config" in config and saved_as.endswith("ForImageClassification")
    )
    return load_as(saved_as if is_tower else "AutoModel", folder, config)


def load_as(class_name: str, folder: Path, config: Settings) -> tuple[Any, list[str]]:
    """Like `load_model`, with this class and config."""
    with quiet_transformers(config) as transformers:
        try:
            class_ = getattr(transformers, class_name)
            settings = transformers.CONFIG_MAPPING[_model_type(config)]
            model, report = class_.from_pretrained(
                folder,
                config=settings.from_dict(without_directives(config)),
                dtype="float32",
                use_safetensors=True,
                output_loading_info=True,
                **LOCAL,
            )
        except MemoryError:
            raise
        except Exception as error:
            raise SpecError(f"transformers cannot load the model: {first_line(error)}") from None
    missing = sorted(name for name in report["missing_keys"] if not name.endswith(_UNUSED_WEIGHTS))
    if needed := [name for name in missing if not name.startswith("pooler.")]:
        raise SpecError(
            f"The model's files lack weights that {type(model).__name__} needs, which would be "
            f"random: {some(needed, 3)}. {_OWN_WRAPPER}"
        )
    return model.eval(), missing


def _model_type(config: Settings) -> str:
    return "timm_wrapper" if is_timm(config) else str(config.get("model_type"))
