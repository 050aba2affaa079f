"""Load a model and its image processor with transformers, which calls timm for timm's models."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from latentry.encoders.huggingface import processor
from latentry.encoders.huggingface.adapters import apply_adapter, trained_class
from latentry.encoders.huggingface.repository import VOCABULARIES, Repository, Settings, is_timm
from latentry.errors import SpecError
from latentry.schemas.recipe import Preprocess, Recipe
from latentry.support.imports import import_extra, import_torch
from latentry.support.messages import first_line, some

_LOCAL = {"local_files_only": True, "trust_remote_code": False}
OWN_WRAPPER = "Load it yourself, and pass it to latentry.encode or a py: encoder."

_DESCRIPTIVE_KEYS = {"transformers_version", "dtype", "torch_dtype", "id2label", "label2id"}
# These are not trained, or only in pretraining.
_UNUSED_WEIGHTS = ("mask_token", "num_batches_tracked", "_ids", "_index", "_idxs", "attn_mask")


class Loaded(NamedTuple):
    model: Any
    missing: list[str]  # the weights of a pooler that the files lack
    unused: list[str]  # the tensors in the files that the model has no place for


@contextmanager
def quiet(name: str, purpose: str) -> Iterator[Any]:
    """Import transformers or diffusers, and silence its progress bars and reports in the block."""
    import_torch(purpose)
    module = import_extra(name, "torch", purpose)
    logging = module.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield module
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def quiet_transformers(config: Settings) -> AbstractContextManager[Any]:
    purpose = f"A {_model_type(config)} model"
    if is_timm(config):
        import_extra("timm", "torch", purpose)
    return quiet("transformers", purpose)


@contextmanager
def explaining(problem: str) -> Iterator[None]:
    """Turn any error in the block into a SpecError. The libraries raise nearly every type."""
    try:
        yield
    except (MemoryError, SpecError):
        raise
    except Exception as error:
        raise SpecError(f"{problem}: {first_line(error)}") from None


def _without_directives(config: Any) -> Any:
    """Remove private keys, and those that make transformers fetch code, kernels or other files."""
    if not isinstance(config, dict):
        return config
    named = ("auto_map", "custom_pipelines", "transformers_weights")
    return {
        key: _without_directives(value)
        for key, value in config.items()
        if not (key in named or key.startswith("_") or key.endswith("_implementation"))
    }


def computation(config: Settings) -> Settings:
    """Return the keys of a config that can change the model's outputs."""
    kept = _without_directives(config).items()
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
        raise SpecError(f"The architecture {name} {problem}. {OWN_WRAPPER}")
    if config.get("quantization_config") or "checkpoint_path" in (config.get("model_args") or {}):
        raise SpecError(f"The model is quantised, or loads weights from elsewhere. {OWN_WRAPPER}")


def processor_recipe(folder: Path, choices: Preprocess) -> Recipe:
    """Return the recipe of the model's processor, having checked that it gives the same pixels."""
    config, saved = (repository := Repository(str(folder))).config(), repository.processor()
    with quiet_transformers(config) as transformers:
        try:
            loaded = transformers.AutoImageProcessor.from_pretrained(
                folder, backend="pil", **_LOCAL
            )
        except Exception as error:  # transformers raises nearly every type on bad settings
            raise processor.unsupported(f"it does not load ({first_line(error)})") from None
        settings = loaded.to_dict()
        if is_timm(config):
            recipe = processor.timm_recipe(loaded.data_config)
        elif processor.class_name(saved) not in ("", name := processor.class_name(settings)):
            raise processor.unsupported(f"transformers has no {processor.class_name(saved)} one")
        else:
            size = (config.get("vision_config") or config).get("image_size", 224)
            recipe = processor.transformers_recipe(name, settings, size, choices)
        processor.check_recipe(recipe, partial(loaded, return_tensors="pt"), choices)
    return recipe


def load_model(folder: Path, with_pooler: bool = False, with_head: bool = False) -> Loaded:
    """Load an image model in float32, optionally with a part that `AutoModel` leaves out."""
    check_architecture(config := Repository(str(folder)).config())
    (config.get("model_args") or {}).pop("num_classes", None)  # transformers passes its own
    if with_head:
        return load_as("TimmWrapperForImageClassification", folder, config)
    # For a vision tower that was saved without its text tower, AutoModel is the wrong class.
    saved_as = str((config.get("architectures") or [""])[0])
    if "text_config" in config:
        if (tuned := trained_class(folder)).endswith("VisionModel"):
            tower = {"model_type": f"{config['model_type']}_vision_model"}
            return load_as(tuned, folder, (config.get("vision_config") or {}) | tower)
        if any(name.endswith("ForImageClassification") for name in (tuned, saved_as)):
            return load_as("AutoModelForImageClassification", folder, config)
    options = {"add_pooling_layer": True} if with_pooler else {}
    is_tower = saved_as.endswith("VisionModelWithProjection")
    return load_as(saved_as if is_tower else "AutoModel", folder, config, **options)


def load_as(class_name: str, folder: Path, config: Settings, **options: Any) -> Loaded:
    """Load a model in float32 with this class and config, and apply any adapter."""
    with quiet_transformers(config) as transformers:
        with explaining("transformers cannot load the model"):
            settings = transformers.CONFIG_MAPPING[_model_type(config)]
            model, report = getattr(transformers, class_name).from_pretrained(
                folder,
                config=settings.from_dict(_without_directives(config)),
                dtype="float32",
                use_safetensors=True,
                output_loading_info=True,
                **_LOCAL | options,
            )
        missing, unused = (
            sorted(name for name in report[kind] if not name.endswith(_UNUSED_WEIGHTS))
            for kind in ("missing_keys", "unexpected_keys")
        )
        missing = [name for name in missing if not name.startswith("classifier.")]
        if needed := [name for name in missing if not name.startswith("pooler.")]:
            raise SpecError(
                f"The model's files lack weights that {type(model).__name__} needs, which would "
                f"be random: {some(needed, 3)}. {OWN_WRAPPER}"
            )
        apply_adapter(model, folder)
    prefix = f"{model.base_model_prefix}."
    return Loaded(model.eval(), missing, [name.removeprefix(prefix) for name in unused])


def load_tokenizer(folder: Path, class_name: str = "AutoTokenizer") -> Any:
    # Given no vocabulary, transformers would make a tokenizer to which every word is unknown.
    if not any((folder / name).is_file() for name in VOCABULARIES):
        raise SpecError("The model has no tokenizer.")
    with (
        quiet("transformers", "A tokenizer") as transformers,
        explaining("The model's tokenizer does not load"),
    ):
        return getattr(transformers, class_name).from_pretrained(folder, **_LOCAL)


def is_clip_tower(config: Settings) -> bool:
    """Return whether a timm model's head is the projection of an image-text model."""
    timm = import_extra("timm", "torch", "A timm model")
    name = f"{config.get('architecture')}.{config['pretrained_cfg'].get('tag')}"
    if name not in timm.list_pretrained(["*clip*", "*_pe_core_*"]):
        return False
    published = timm.get_pretrained_cfg(name).to_dict()
    is_unchanged = config.get("num_classes") == published["num_classes"] > 0
    is_classifier = timm.data.infer_imagenet_subset(published) or "label_names" in config
    return is_unchanged and not is_classifier


def _model_type(config: Settings) -> str:
    return "timm_wrapper" if is_timm(config) else str(config.get("model_type"))
