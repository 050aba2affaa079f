"""A diffusers pipeline as a text encoder: what its own `encode_prompt` returns."""

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from latentry.encoders.batching import Outputs
from latentry.encoders.devices import best_torch_device, torch_device
from latentry.encoders.file_backend import Files, ModelDescription
from latentry.encoders.huggingface import captions, library
from latentry.encoders.huggingface.repository import (
    CONFIG,
    PIPELINE,
    Repository,
    Settings,
    read_json,
)
from latentry.errors import SpecError
from latentry.schemas.checkpoint import PromptSettings
from latentry.schemas.latent_key import TEXT_EMBEDDING, TEXT_MASK, TEXT_POOLED, TEXT_TRUNCATED
from latentry.schemas.recipe import Recipe
from latentry.support.digests import digest_values
from latentry.support.messages import first_line
from latentry.tfrecord.values import object_array


@dataclass(frozen=True)
class _Family:
    """Where `encode_prompt` puts each value in its tuple. The embeddings come first."""

    title: str
    pooled: int | None = None
    mask: int | None = None
    is_padded: bool = True  # to a fixed length. Otherwise only a batch is, with zeros


_FAMILIES = {  # by the package of diffusers that has the pipeline
    "stable_diffusion": _Family("SD 1 and 2"),
    "stable_diffusion_xl": _Family("SDXL", pooled=2),
    "stable_diffusion_3": _Family("SD 3", pooled=2),
    "flux": _Family("Flux", pooled=1),
    "flux2": _Family("Flux 2"),
    "pixart_alpha": _Family("PixArt", mask=1),
    "sana": _Family("Sana", mask=1),
    "qwenimage": _Family("Qwen-Image", mask=1, is_padded=False),
    "z_image": _Family("Z-Image", is_padded=False),
}
_LENGTH = "max_sequence_length"
_DENOISER = "transformer"
_LORA, _LORA_HEADER_BYTES = "pytorch_lora_weights.safetensors", 1 << 20


@dataclass(frozen=True, kw_only=True)
class PromptModel(captions.TextModel):
    """A pipeline without its denoiser and its VAE. `run` is a list of its text encoders."""

    pipeline: Any
    family: _Family
    was_cut: list[bool]  # for each text that a tokenizer has been given

    def encode(self, texts: Sequence[str], max_length: int, precision: str) -> Outputs:
        self.was_cut.clear()
        quiet = partial(library.quiet, purpose="A pipeline")  # they warn of each text that is cut
        with self.computing(precision), quiet("diffusers"), quiet("transformers"):
            result = self._encode_prompt(list(texts), max_length)
        # The last tokenizer is the one that takes the most tokens.
        family, was_cut = self.family, np.array(self.was_cut[-len(texts) :], bool)
        rows = [row.float().cpu().numpy() for row in result[0]]
        mask = None if family.mask is None else result[family.mask]
        mask = None if mask is None else mask.bool().cpu().numpy()
        if family.is_padded:
            outputs = {TEXT_EMBEDDING: np.stack(rows)} | ({} if mask is None else {TEXT_MASK: mask})
        else:
            rows = rows if mask is None else [x[real] for x, real in zip(rows, mask, strict=True)]
            outputs = {TEXT_EMBEDDING: object_array(rows)}
            was_cut |= [len(row) >= max_length for row in rows]  # Qwen-Image cuts them afterwards
        if family.pooled is not None:
            outputs[TEXT_POOLED] = result[family.pooled].float().cpu().numpy()
        return outputs | {TEXT_TRUNCATED: was_cut}

    def _encode_prompt(self, texts: list[str], max_length: int) -> Any:
        arguments = {
            "device": sys.modules["torch"].device(best_torch_device()),
            "num_images_per_prompt": 1,
            "do_classifier_free_guidance": False,
            "prompt_2": None,
            "prompt_3": None,
            _LENGTH: max_length,
        }
        known = _parameters(self.pipeline.encode_prompt)
        try:
            return self.pipeline.encode_prompt(
                texts, **{name: value for name, value in arguments.items() if name in known}
            )
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise SpecError(f"The pipeline's encode_prompt fails: {first_line(error)}") from error


def files(repository: Repository, allow_pickle: bool) -> Files:
    """Return the files of a pipeline's text encoders and tokenizers, and no others."""
    index = read_json(file := repository.require(PIPELINE))
    _pipeline_class(index)  # before the weights are downloaded
    _check_no_lora(repository)
    found = {PIPELINE: file}
    if index.get("text_encoder_3") == [None, None]:  # SD 3 gives zeros of its denoiser's width
        found[f"{_DENOISER}/{CONFIG}"] = repository.subfolder(_DENOISER).require(CONFIG)
    for name in _parts(index, "tokenizer"):
        tokenizer = repository.subfolder(name).tokenizer_files(is_required=True, of_processor=True)
        found |= {f"{name}/{path}": file for path, file in tokenizer.items()}
    for name in _parts(index, "text_encoder"):
        model = repository.subfolder(name).model(name).model_files(allow_pickle)
        found |= {f"{name}/{path}": file for path, file in model.items()}
    return found


def _check_no_lora(repository: Repository) -> None:
    if file := repository.find(_LORA):
        names = file.head(_LORA_HEADER_BYTES)
        if b'"text_encoder' in names or b'"lora_te' in names:
            raise SpecError(
                f"The pipeline has a LoRA for its text encoders, {_LORA}, which diffusers applies "
                "only on request. Call load_lora_weights, fuse_lora and unload_lora_weights, and "
                "save the pipeline to a new folder. Or, to go without it, move that file away."
            )


def describe(folder: Path) -> ModelDescription:
    index = _index(folder)
    class_, family = _pipeline_class(index)
    encoders = {
        name: captions.model_digest(folder / name, class_name, _config(folder / name))
        for name, class_name in _parts(index, "text_encoder").items()
    }
    tokenizers = {name: captions.file_digests(folder / name) for name in _parts(index, "tokenizer")}
    has_length = _LENGTH in _parameters(class_.encode_prompt)
    return ModelDescription(
        content=digest_values(class_.__name__, encoders, tokenizers, _denoiser_width(folder)),
        recipe=Recipe(size=1),
        max_tokens=_default_length(class_, _tokenizers(folder, index)),
        prompts=PromptSettings(
            pipeline=class_.__name__, is_padded=family.is_padded, takes_length=has_length
        ),
        libraries=("torch", "transformers", "diffusers"),
    )


def load(folder: Path) -> PromptModel:
    index, was_cut = _index(folder), list[bool]()
    class_, family = _pipeline_class(index)
    tokenizers = _tokenizers(folder, index)
    for tokenizer in tokenizers.values():
        _report_cuts(getattr(tokenizer, "tokenizer", tokenizer), was_cut.extend)
    encoders = {
        name: library.load_as(class_name, folder / name, _config(folder / name)).model
        for name, class_name in _parts(index, "text_encoder").items()
    }
    parameters = _parameters(class_)
    absent = {name: None for name, p in parameters.items() if p.default is p.empty}
    with library.quiet("diffusers", "A pipeline"):
        try:
            pipeline = class_(**absent | tokenizers | encoders)
        except (AttributeError, TypeError, ValueError) as error:
            problem = f"{class_.__name__} cannot be built from its text encoders alone"
            raise SpecError(f"{problem}: {first_line(error)}") from None
    if width := _denoiser_width(folder):
        vars(pipeline)[_DENOISER] = SimpleNamespace(
            config=SimpleNamespace(joint_attention_dim=width)
        )
    modules = sys.modules["torch"].nn.ModuleList(encoders.values()).to(best_torch_device()).eval()
    return PromptModel(
        modules,
        batch_size=8,  # one caption may take many megabytes
        device=torch_device(modules[0].device),
        max_tokens=_default_length(class_, tokenizers),
        pipeline=pipeline,
        family=family,
        was_cut=was_cut,
    )


def _index(folder: Path) -> Settings:
    return dict(read_json(Repository(str(folder)).require(PIPELINE)))


def _denoiser_width(folder: Path) -> int | None:
    is_needed = (folder / _DENOISER).exists()
    return (
        Repository(str(folder / _DENOISER)).config()["joint_attention_dim"] if is_needed else None
    )


def _config(folder: Path) -> Settings:
    library.check_architecture(config := Repository(str(folder)).config())
    return config


def _pipeline_class(index: Settings) -> tuple[Any, _Family]:
    name = str(index.get("_class_name"))
    with library.quiet("diffusers", "A pipeline") as diffusers:
        class_: Any = getattr(diffusers, name, None)
    package = getattr(class_, "__module__", "").removeprefix("diffusers.pipelines.").split(".")[0]
    if package not in _FAMILIES or not hasattr(class_, "encode_prompt"):
        titles = ", ".join(family.title for family in _FAMILIES.values())
        problem = f"Latentry cannot read the prompts of {name}, only those of {titles}."
    elif "image" in _parameters(class_.encode_prompt):
        problem = f"{name} encodes a prompt together with an image."
    elif not _parts(index, "text_encoder"):
        problem = f"This {name} has no text encoder."
    else:
        return class_, _FAMILIES[package]
    raise SpecError(f"{problem} For one text encoder's own output, set plain (--text-plain).")


def _parts(index: Settings, kind: str) -> dict[str, str]:
    """Return the class of each of a pipeline's text encoders or tokenizers, by its folder."""
    parts = {}
    for name in (kind, f"{kind}_2", f"{kind}_3"):
        match index.get(name):
            case ["transformers", str(class_name)]:
                parts[name] = class_name
            case [str(source), _]:
                raise SpecError(
                    f"The pipeline's {name} needs code from {source}, which never runs."
                )
    return parts


def _tokenizers(folder: Path, index: Settings) -> dict[str, Any]:
    parts = _parts(index, "tokenizer").items()
    return {name: library.load_tokenizer(folder / name, class_name) for name, class_name in parts}


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def _default_length(class_: Any, tokenizers: dict[str, Any]) -> int:
    if length := _parameters(class_.encode_prompt).get(_LENGTH):
        return int(length.default)
    return int(max(tokenizer.model_max_length for tokenizer in tokenizers.values()))


def _report_cuts(tokenizer: Any, report: Callable[[Iterable[bool]], None]) -> None:
    """Make a tokenizer report which texts it truncates. It alone sees the prompt template."""
    tokenize = type(tokenizer).__call__

    def reporting(self: Any, text: Any, **options: Any) -> Any:
        if options.get("truncation") and options.get("max_length"):
            special = {"add_special_tokens": options.get("add_special_tokens", True)}
            whole = tokenize(
                self, [text] if isinstance(text, str) else text, verbose=False, **special
            )
            report(len(ids) > options["max_length"] for ids in whole["input_ids"])
        return tokenize(self, text, **options)

    tokenizer.__class__ = type(
        type(tokenizer).__name__, (type(tokenizer),), {"__call__": reporting}
    )
