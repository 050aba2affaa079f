"""Find the files of a model, in a folder or on the Hugging Face hub. Code is never among them."""

import json
import os
import re
from contextlib import suppress
from typing import Any

from latentry.encoders.file_backend import Files, HubUnreachableError, existing
from latentry.errors import LatentryError, SpecError
from latentry.store.fs import Location, locate
from latentry.support.messages import first_line, some

CONFIG = "config.json"
PIPELINE = "model_index.json"
OPEN_CLIP = "open_clip_config.json"
ADAPTER_CONFIG = "adapter_config.json"
_MODULES = "modules.json"  # of sentence-transformers
MARKERS = (CONFIG, PIPELINE, OPEN_CLIP, ADAPTER_CONFIG, _MODULES)  # a model has one of these

WEIGHTS = "model.safetensors"
DIFFUSERS_WEIGHTS = "diffusion_pytorch_model.safetensors"
OPEN_CLIP_WEIGHTS = "open_clip_model.safetensors"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
PICKLES = {
    WEIGHTS: "pytorch_model.bin",
    DIFFUSERS_WEIGHTS: "diffusion_pytorch_model.bin",
    OPEN_CLIP_WEIGHTS: "open_clip_pytorch_model.bin",
    ADAPTER_WEIGHTS: "adapter_model.bin",
}
ADAPTER = "adapter"  # its folder in a checkpoint, where transformers does not load it unchecked
VOCABULARIES = (
    *("tokenizer.json", "vocab.json", "vocab.txt"),
    *("spiece.model", "tokenizer.model", "sentencepiece.bpe.model"),
)

_PROCESSOR = "processor_config.json"  # since transformers 5, it may hold the image processor's too
_IMAGE_PROCESSOR = "preprocessor_config.json"
_TOKENIZER = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
_CHAT = ("chat_template.jinja", "chat_template.json", _PROCESSOR, _IMAGE_PROCESSOR)

Settings = dict[str, Any]


class Repository:
    """A model in a folder."""

    def __init__(self, name: str) -> None:
        self.name = name

    def find(self, file_name: str) -> Location | None:
        return file if (file := existing(self.name) / file_name).is_file() else None

    def subfolder(self, name: str) -> "Repository":
        return Repository((locate(self.name) / name).url)

    def sibling(self, name: str) -> "Repository":
        """Return a folder beside this one, or its parent if the name is empty."""
        parent = Repository(locate(self.name).parent.url)
        return parent.subfolder(name) if name else parent

    def model(self, part: str) -> "Repository":
        """Return where the model is: here, in a pipeline's subfolder `part`, or with its base."""
        modules = read_json(file, list) if (file := self.find(_MODULES)) else []
        if part == "vae" and any("Dense" in str(module) for module in modules):
            raise SpecError(
                f"{self.name} ends in a Dense module of sentence-transformers, which would be "
                "dropped. Load it yourself, and pass it to latentry.encode or a py: encoder."
            )
        if (adapter := self.find(ADAPTER_CONFIG)) and not self._has_weights():
            return _Adapted(self, self._base(read_json(adapter)).model(part))
        if self.find(CONFIG):
            return self
        match modules:
            case [{"path": str(path)}, *_] if path.replace("_", "").isalnum():
                return self.subfolder(path)
        return self.subfolder(part) if self.find(PIPELINE) else self

    def other_base(self) -> Files:
        """Return the adapter's base weights, if this folder has other weights of its own."""
        with suppress(LatentryError):
            if (adapter := self.find(ADAPTER_CONFIG)) and self._has_weights():
                base = self._base(read_json(adapter))
                return {} if base.name == self.name else base._weights(False, WEIGHTS)
        return {}

    def pipeline(self) -> "Repository | None":
        """Return the diffusers pipeline that this is, or that this is a text encoder of."""
        is_part = re.search(r"/text_encoder(_\d)?$", self.name)
        holder = self.sibling("") if is_part else self
        return holder if (is_part or not self.find(CONFIG)) and holder.find(PIPELINE) else None

    def _has_weights(self) -> bool:
        names = (name for pair in PICKLES.items() if pair[0] != ADAPTER_WEIGHTS for name in pair)
        return any(self.find(name) or self.find(f"{name}.index.json") for name in names)

    def _base(self, adapter: Settings) -> "Repository":
        name = str(adapter.get("base_model_name_or_path") or "")
        for folder in self._folders_named(name) if name else ():
            if folder.is_dir():
                return Repository(folder.url)
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
            return HubRepository(name, adapter.get("revision"))
        raise SpecError(
            f"{self.name} is an adapter, but its base model {name or 'is not named, so it'} cannot "
            f"be found. Correct base_model_name_or_path in its {ADAPTER_CONFIG}, or save the "
            "base model beside it."
        )

    def _folders_named(self, path: str) -> list[Location]:
        """Return the folders that a path in one of its files may mean, the nearest first."""
        here = locate(self.name)
        is_relative = not os.path.isabs(path) and "://" not in path
        return [here.parent / path, locate(path)] if is_relative else [locate(path)]

    def missing(self, what: str, advice: str) -> LatentryError:
        return SpecError(f"{self.name} has no {what}. {advice}")

    def require(self, file_name: str) -> Location:
        if "/" in file_name or not (file := self.find(file_name)):
            advice = "Use a model that transformers, timm, diffusers, open_clip or peft has saved."
            inside = [name for name in self._subfolders() if self.subfolder(name).find(CONFIG)]
            raise self.missing(
                file_name, f"Name a folder in it: {some(inside)}." if inside else advice
            )
        return file

    def _subfolders(self) -> list[str]:
        folder = locate(self.name)
        return sorted(name for name in folder.names() if (folder / name).is_dir())

    def config(self) -> Settings:
        return dict(read_json(self.require(CONFIG)))

    def processor(self) -> Settings:
        """Return the image processor's settings, from where transformers would take them."""
        if is_timm(config := self.config()):
            return config
        if (file := self.find(_PROCESSOR)) and (nested := read_json(file).get("image_processor")):
            return dict(nested)
        if not (file := self.find(_IMAGE_PROCESSOR)):
            advice = "If it is an image model, save its image processor there with save_pretrained."
            raise self.missing(_IMAGE_PROCESSOR, advice)
        return dict(read_json(file))

    def files(self, allow_pickle: bool) -> Files:
        """Return the files of an image model or an autoencoder."""
        if is_diffusers(config := self.config()):
            return self.model_files(allow_pickle, DIFFUSERS_WEIGHTS)
        self.processor()  # fail before the weights, which may take minutes to download
        found = {} if is_timm(config) else self._existing(_PROCESSOR, _IMAGE_PROCESSOR)
        found |= self.tokenizer_files() if "text_config" in config else {}
        return found | self.model_files(allow_pickle)

    def text_files(self, allow_pickle: bool) -> Files:
        """Return a text encoder's files. In a pipeline, its tokenizer is in a folder beside it."""
        _, is_part, number = self.name.rpartition("/text_encoder")
        source = self.sibling(f"tokenizer{number}") if is_part and "/" not in number else self
        found = self.tokenizer_files() or source.tokenizer_files(is_required=True)
        return found | self.model_files(allow_pickle)

    def tokenizer_files(self, is_required: bool = False, of_processor: bool = False) -> Files:
        if found := self._existing(*VOCABULARIES):
            return found | self._existing(*_TOKENIZER, *(_CHAT if of_processor else ()))
        if is_required:
            raise self.missing("tokenizer", "Save the tokenizer there with save_pretrained.")
        return {}

    def model_files(
        self, allow_pickle: bool, weights: str = WEIGHTS, config: str = CONFIG
    ) -> Files:
        """Return a model's config and weights, with those of any adapter."""
        files = {config: self.require(config), **self._weights(allow_pickle, weights)}
        if adapter := self._existing(ADAPTER_CONFIG):
            adapter |= self._weights(allow_pickle, ADAPTER_WEIGHTS)
        return files | {f"{ADAPTER}/{name}": file for name, file in adapter.items()}

    def _existing(self, *names: str) -> Files:
        return {name: file for name in names if (file := self.find(name))}

    def _weights(self, allow_pickle: bool, safe: str) -> Files:
        pickled = PICKLES[safe]
        for name in [safe, pickled] if allow_pickle else [safe]:
            if file := self.find(name) or self.find(name.replace(".", ".fp16.")):
                return {name: file}
            if index := self.find(f"{name}.index.json") or self.find(f"{name}.index.fp16.json"):
                shards = sorted(set(map(str, read_json(index).get("weight_map", {}).values())))
                suffix = os.path.splitext(name)[1]  # transformers would unpickle any other
                if not shards or not all(shard.endswith(suffix) for shard in shards):
                    raise SpecError(f"The model's {index.name} must list {suffix} files.")
                return {
                    f"{name}.index.json": index,
                    **{shard: self.require(shard) for shard in shards},
                }
        advice = (
            f"If it has a {pickled}, that is a pickle, which could run code. To read only its "
            "tensors, with PyTorch's weights_only loader, set allow_pickle (--allow-pickle)."
        )
        if allow_pickle:
            raise self.missing(f"{safe} or {pickled}", "Save it with save_pretrained.")
        raise self.missing(safe, advice)


class _Adapted(Repository):
    """An adapter that was saved alone. Its base has the files that it lacks."""

    def __init__(self, adapter: Repository, base: Repository) -> None:
        super().__init__(base.name)
        self._adapter, self._base_model = adapter, base
        try:
            is_stacked = base.find(ADAPTER_CONFIG) and base.name != adapter.name
            if not base.find(OPEN_CLIP):
                base.require(CONFIG)
        except SpecError as error:
            raise SpecError(
                f"{adapter.name} is an adapter without its base model. {error}"
            ) from None
        if is_stacked:
            raise SpecError(f"The base of {adapter.name} has an adapter too. Merge that one first.")

    def find(self, file_name: str) -> Location | None:
        return self._adapter.find(file_name) or self._base_model.find(file_name)

    def sibling(self, name: str) -> Repository:
        return self._base_model.sibling(name)

    def missing(self, what: str, advice: str) -> LatentryError:
        return (self._adapter if "adapter" in what else self._base_model).missing(what, advice)

    def _subfolders(self) -> list[str]:
        return []


class HubRepository(Repository):
    """A model on the hub. If the hub cannot be reached, the files in its cache are used.

    Its name is `OWNER/REPOSITORY`, or `OWNER/REPOSITORY/SUBFOLDER`.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name)
        self._revision = revision
        self._failure: str | None = None
        self._repo, self._folders = "/".join(name.split("/")[:2]), name.split("/")[2:]

    def subfolder(self, name: str) -> Repository:
        return HubRepository(f"{self.name}/{name}", self._revision)

    def sibling(self, name: str) -> Repository:
        path = filter(None, [self._repo, *self._folders[:-1], name])
        return HubRepository("/".join(path), self._revision)

    def _subfolders(self) -> list[str]:
        return []

    def _folders_named(self, path: str) -> list[Location]:
        return []  # a path on its author's machine means nothing here

    def find(self, file_name: str) -> Location | None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import errors, hf_hub_download

        options: Any = {"revision": self._revision, "local_files_only": bool(self._failure)}
        try:
            return locate(
                hf_hub_download(self._repo, "/".join([*self._folders, file_name]), **options)
            )
        except (
            errors.RepositoryNotFoundError,
            errors.RevisionNotFoundError,
            errors.HFValidationError,
        ):
            raise SpecError(
                f"Cannot find or access {self.name} at {self._revision or 'main'} on the Hugging "
                "Face hub. Check the name, or log in with: hf auth login"
            ) from None
        except Exception as error:  # the hub's client lets its HTTP library's errors through
            cause = error.__cause__ or error
            # A mirror's 404 lacks the header by which the client recognises a missing file.
            if getattr(getattr(cause, "response", None), "status_code", None) != 404:
                self._failure = self._failure or first_line(cause).rstrip(".")
            return None

    def missing(self, what: str, advice: str) -> LatentryError:
        if not self._failure:
            return super().missing(what, advice)
        return HubUnreachableError(
            f"Cannot reach the Hugging Face hub for the {what} of {self.name}: {self._failure}. "
            "Check the network, or use a local folder that contains the model."
        )


def is_timm(config: Settings) -> bool:
    return "pretrained_cfg" in config


def is_diffusers(config: Settings) -> bool:
    return "_class_name" in config and "model_type" not in config


def read_json(file: Location, kind: Any = dict) -> Any:
    try:
        return kind(json.loads(file.read()))
    except (ValueError, TypeError) as error:
        raise SpecError(f"The model's {file.name} is damaged: {first_line(error)}.") from None
