"""Find the files of a model, in a folder or on the Hugging Face hub. Code is never among them."""

import json
import os
from typing import Any

from latentry.encoders.file_backend import Files, existing
from latentry.errors import LatentryError, SpecError
from latentry.store.fs import Location, locate
from latentry.support.messages import first_line

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PICKLED_WEIGHTS = "pytorch_model.bin"
DIFFUSERS_WEIGHTS = "diffusion_pytorch_model.safetensors"
PIPELINE = "model_index.json"
VOCABULARIES = (
    *("tokenizer.json", "vocab.json", "vocab.txt"),
    *("spiece.model", "tokenizer.model", "sentencepiece.bpe.model"),
)

_PROCESSOR = "processor_config.json"  # since transformers 5, it may hold the image processor's too
_IMAGE_PROCESSOR = "preprocessor_config.json"
_TOKENIZER = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")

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
        return Repository(locate(self.name).parent.url).subfolder(name)

    def model(self, part: str) -> "Repository":
        """Return this repository, or its subfolder `part` if it is a diffusers pipeline."""
        return self.subfolder(part) if not self.find(CONFIG) and self.find(PIPELINE) else self

    def missing(self, what: str, advice: str) -> LatentryError:
        return SpecError(f"{self.name} has no {what}. {advice}")

    def require(self, file_name: str) -> Location:
        if "/" in file_name or not (file := self.find(file_name)):
            raise self.missing(
                file_name, "Use a model that transformers, timm or diffusers has saved."
            )
        return file

    def config(self) -> Settings:
        return read_json(self.require(CONFIG))

    def processor(self) -> Settings:
        """Return the image processor's settings, from where transformers would take them."""
        if is_timm(config := self.config()):
            return config
        if (file := self.find(_PROCESSOR)) and (nested := read_json(file).get("image_processor")):
            return dict(nested)
        if not (file := self.find(_IMAGE_PROCESSOR)):
            advice = "If it is an image model, save its image processor there with save_pretrained."
            raise self.missing(_IMAGE_PROCESSOR, advice)
        return read_json(file)

    def files(self, allow_pickle: bool) -> Files:
        if is_diffusers(config := self.config()):
            names = DIFFUSERS_WEIGHTS, "diffusion_pytorch_model.bin"
            return {CONFIG: self.require(CONFIG), **self._weights(allow_pickle, *names)}
        self.processor()  # fail before the weights, which may take minutes to download
        optional = [] if is_timm(config) else [_PROCESSOR, _IMAGE_PROCESSOR]
        if "text_config" in config:
            optional += [*VOCABULARIES, *_TOKENIZER]
        found = {name: file for name in optional if (file := self.find(name))}
        return {CONFIG: self.require(CONFIG), **found, **self._weights(allow_pickle)}

    def text_files(self, allow_pickle: bool) -> Files:
        """Return a text encoder's files. In a pipeline, its tokenizer is in a folder beside it."""
        config, (_, is_part, number) = self.require(CONFIG), self.name.rpartition("/text_encoder")
        source = self.sibling(f"tokenizer{number}") if is_part and "/" not in number else self
        for folder in (self, source):
            if found := {name: file for name in VOCABULARIES if (file := folder.find(name))}:
                found |= {name: file for name in _TOKENIZER if (file := folder.find(name))}
                return {CONFIG: config, **found, **self._weights(allow_pickle)}
        raise self.missing("tokenizer", "Save the model's tokenizer there with save_pretrained.")

    def _weights(
        self, allow_pickle: bool, safe: str = WEIGHTS, pickled: str = PICKLED_WEIGHTS
    ) -> Files:
        for name in [safe, pickled] if allow_pickle else [safe]:
            if file := self.find(name):
                return {name: file}
            if index := self.find(f"{name}.index.json"):
                shards = sorted(set(map(str, read_json(index).get("weight_map", {}).values())))
                suffix = os.path.splitext(name)[1]  # transformers would unpickle any other
                if not shards or not all(shard.endswith(suffix) for shard in shards):
                    raise SpecError(f"The model's {index.name} must list {suffix} files.")
                return {index.name: index, **{shard: self.require(shard) for shard in shards}}
        variant = safe.replace(".", ".fp16.")
        advice = (
            f"If it has a variant such as {variant}, rename that in a local copy. If it has a "
            f"{pickled}, that is a pickle, which could run code. To read only its tensors, "
            "with PyTorch's weights_only loader, set allow_pickle (--allow-pickle)."
        )
        if allow_pickle:
            raise self.missing(f"{safe} or {pickled}", "Save it with save_pretrained.")
        raise self.missing(safe, advice)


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
        return HubRepository("/".join([self._repo, *self._folders[:-1], name]), self._revision)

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
        return LatentryError(
            f"Cannot reach the Hugging Face hub for the {what} of {self.name}: {self._failure}. "
            "Check the network, or use a local folder that contains the model."
        )


def is_timm(config: Settings) -> bool:
    return "pretrained_cfg" in config


def is_diffusers(config: Settings) -> bool:
    return "_class_name" in config and "model_type" not in config


def read_json(file: Location) -> Settings:
    try:
        return dict(json.loads(file.read()))
    except (ValueError, TypeError) as error:
        raise SpecError(f"The model's {file.name} is damaged: {first_line(error)}.") from None
