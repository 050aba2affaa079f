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

    def missing(self, what: str, advice: str) -> LatentryError:
        return SpecError(f"{self.name} has no {what}. {advice}")

    def require(self, file_name: str) -> Location:
        if "/" in file_name or not (file := self.find(file_name)):
            raise self.missing(file_name, "Use a model that transformers or timm has saved.")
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
        self.processor()  # fail before the weights, which may take minutes to download
        optional = [] if is_timm(config := self.config()) else [_PROCESSOR, _IMAGE_PROCESSOR]
        if "text_config" in config:
            optional += [*VOCABULARIES, *_TOKENIZER]
        found = {name: file for name in optional if (file := self.find(name))}
        return {CONFIG: self.require(CONFIG), **found, **self._weights(allow_pickle)}

    def _weights(self, allow_pickle: bool) -> Files:
        for name in [WEIGHTS, PICKLED_WEIGHTS] if allow_pickle else [WEIGHTS]:
            if file := self.find(name):
                return {name: file}
            if index := self.find(f"{name}.index.json"):
                shards = sorted(set(map(str, read_json(index).get("weight_map", {}).values())))
                suffix = os.path.splitext(name)[1]  # transformers would unpickle any other
                if not shards or not all(shard.endswith(suffix) for shard in shards):
                    raise SpecError(f"The model's {index.name} must list {suffix} files.")
                return {index.name: index, **{shard: self.require(shard) for shard in shards}}
        advice = (
            f"A {PICKLED_WEIGHTS} is a pickle, which could run code. To read only its tensors, "
            "with PyTorch's weights_only loader, set allow_pickle (--allow-pickle)."
        )
        if allow_pickle:
            raise self.missing(f"{WEIGHTS} or {PICKLED_WEIGHTS}", "Save it with save_pretrained.")
        raise self.missing(WEIGHTS, advice)


class HubRepository(Repository):
    """A model on the hub. If the hub cannot be reached, the files in its cache are used."""

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name)
        self._revision = revision
        self._failure: str | None = None

    def find(self, file_name: str) -> Location | None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import errors, hf_hub_download

        options: Any = {"revision": self._revision, "local_files_only": bool(self._failure)}
        try:
            return locate(hf_hub_download(self.name, file_name, **options))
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


def read_json(file: Location) -> Settings:
    try:
        return dict(json.loads(file.read()))
    except (ValueError, TypeError) as error:
        raise SpecError(f"The model's {file.name} is damaged: {first_line(error)}.") from None
