"""Apply a LoRA or another PEFT adapter to its base model, and check that all of it took effect."""

import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from latentry.encoders.huggingface.repository import (
    ADAPTER,
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    Settings,
    read_json,
)
from latentry.errors import SpecError
from latentry.store.fs import locate
from latentry.support.imports import import_extra
from latentry.support.messages import first_line, some

_MERGE_ADVICE = "Merge it with peft's merge_and_unload, and save it to a new folder."
_LOADS_MORE = ("megatron_config", "adapters")  # a module to import, and further weights
_DESCRIPTIVE = re.compile("base_model_name_or_path|revision|peft_version|auto_mapping|.*_dropout")
# No output uses these.
_HEADS = ("classifier.", "fc.", "head.fc.", "head.weight", "head.bias", "decoder.", "lm_head.")
_PEFT_PREFIX = "base_model.model."


def adapter_settings(folder: Path) -> Settings | None:
    """Return the keys of a checkpoint's adapter that can change its outputs, if it has one."""
    if not (file := locate(folder / ADAPTER / ADAPTER_CONFIG)).is_file():
        return None
    return {  # peft saves its sets in any order, and each version adds keys that are unset
        key: sorted(value, key=str) if isinstance(value, list) else value
        for key, value in read_json(file).items()
        if value and not _DESCRIPTIVE.fullmatch(key)
    }


def trained_class(folder: Path) -> str:
    """Return the class of the model that a checkpoint's adapter was trained on, or its ending."""
    if not (file := locate(folder / ADAPTER / ADAPTER_CONFIG)).is_file():
        return ""
    if name := (read_json(file).get("auto_mapping") or {}).get("base_model_class"):
        return str(name)
    with (
        suppress(SafetensorError),
        safe_open(folder / ADAPTER / ADAPTER_WEIGHTS, "numpy") as weights,
    ):
        if any(
            n.removeprefix(_PEFT_PREFIX).startswith("classifier.") for n in weights.offset_keys()
        ):
            return "ForImageClassification"
    return ""


def apply_adapter(model: Any, folder: Path) -> None:
    """Put a checkpoint's adapter, if it has one, into a PyTorch model."""
    if (settings := adapter_settings(folder)) is None:
        return
    if keys := settings.keys() & _LOADS_MORE:
        raise SpecError(f"The adapter's {some(keys)} would load more than itself. {_MERGE_ADVICE}")
    peft = import_extra("peft", "torch", "An adapter")
    safetensors = import_extra("safetensors.torch", "torch", "An adapter")
    try:
        with warnings.catch_warnings(action="ignore"):  # the result is checked instead
            saved = safetensors.load_file(folder / ADAPTER / ADAPTER_WEIGHTS)
            config = peft.PeftConfig.from_pretrained(folder / ADAPTER)
            tensors = {_current_name(model, name): tensor for name, tensor in saved.items()}
            if not hasattr(model, "decode"):  # an autoencoder uses its decoder
                tensors = {name: x for name, x in tensors.items() if not name.startswith(_HEADS)}
            # A LoRA's own list of modules may have their old names.
            targets = {name.partition(".lora_")[0] for name in tensors if ".lora_" in name}
            config.target_modules = targets or config.target_modules
            config.modules_to_save = None  # their tensors replace those of the base
            peft.inject_adapter_in_model(config, model)
            peft.set_peft_model_state_dict(model, dict(tensors))
    except MemoryError:
        raise
    except Exception as error:  # peft raises nearly every type on a bad adapter
        raise SpecError(f"The adapter does not load: {first_line(error)} {_MERGE_ADVICE}") from None
    _check_applied(model.eval(), tensors)


def _current_name(model: Any, name: str) -> str:
    """Rename a tensor that was saved with a task's head, or by an older transformers."""
    name = name.removeprefix(_PEFT_PREFIX)
    if not hasattr(model, "base_model_prefix"):
        return name
    conversions = import_extra("transformers.conversion_mapping", "torch", "An adapter")
    for conversion in conversions.get_model_conversion_mapping(model):
        name = conversion.rename_source_key(name)[0]
    prefix = f"{model.base_model_prefix}."
    name = name.removeprefix(prefix)
    is_in_base = model.base_model is not model and hasattr(model.base_model, name.split(".")[0])
    return prefix + name if is_in_base and not name.startswith(_HEADS) else name


def _check_applied(model: Any, tensors: dict[str, Any]) -> None:
    """Raise if a tensor's values are nowhere in the model. peft only warns of it."""
    held: dict[tuple[int, ...], list[Any]] = {}
    for tensor in model.state_dict().values():
        held.setdefault(tuple(tensor.shape), []).append(tensor)
    dropped = [
        name
        for name, tensor in tensors.items()
        if not any(tensor.to(x.dtype).equal(x) for x in held.get(tuple(tensor.shape), ()))
    ]
    if dropped:
        raise SpecError(
            f"The adapter has weights that {type(model).__name__} has no place for: "
            f"{some(dropped, 3)}. {_MERGE_ADVICE}"
        )
