"""A Hugging Face model, from the hub or from a folder."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from latentry.encoders import transformers_vit
from latentry.encoders.backend import after_prefix
from latentry.encoders.file_backend import (
    PICKLE_ADVICE,
    FileBackend,
    Files,
    ModelDescription,
    existing,
)
from latentry.encoders.vit_backend import VitBackend
from latentry.errors import LatentryError, SpecError
from latentry.schemas.project import HuggingFaceSpec
from latentry.store.fs import Location, locate
from latentry.support.messages import first_line
from latentry.support.progress import log

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
MODEL_TYPES = ("vit", "vit_mae", "dinov2")

_WEIGHTS = "model.safetensors"
_WEIGHTS_INDEX = "model.safetensors.index.json"


class HuggingFaceBackend(VitBackend, FileBackend):
    kind = "hf"
    spec = HuggingFaceSpec
    usage = "hf:REPO or a Hugging Face folder"
    default_outputs = ("cls",)

    def match(self, reference: Any) -> dict[str, Any] | None:
        model = after_prefix(reference, "hf:")
        if isinstance(path := model or reference, str) and (locate(path) / CONFIG).is_file():
            return {"path": path}
        repo, _, revision = (model or "").partition("@")
        return {"repo": repo, "revision": revision or None} if model else None

    def resolve_commit(self, spec: HuggingFaceSpec) -> str | None:
        if not (spec.repo and (config := _download(spec.repo, CONFIG, spec.revision))):
            return None
        commit = config.parent.name  # the hub's cache names each snapshot after its commit
        log.info(f"Fetching {spec.repo} at {commit[:12]}.")
        return commit

    def files(self, spec: HuggingFaceSpec, commit: str | None) -> Files:
        if repo := spec.repo:  # a commit that is in the hub's cache needs no network
            return _collect(lambda name: _download(repo, name, commit or spec.revision), repo)
        folder = existing(str(spec.path))
        return _collect(lambda name: f if (f := folder / name).is_file() else None, folder.url)

    def describe(
        self, spec: HuggingFaceSpec, folder: Path, digests: dict[str, str]
    ) -> ModelDescription:
        config, processor = (_read_json(locate(folder / name)) for name in (CONFIG, PREPROCESSOR))
        return transformers_vit.describe(folder, config, processor, spec.preprocess)

    def load_weights(self, vit: Any, folder: Path) -> None:
        transformers_vit.load_weights(vit, folder)


def _read_json(file: Location) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read()))
    except (ValueError, TypeError) as error:
        raise SpecError(f"The model's {file.name} is damaged: {first_line(error)}.") from None


def _collect(find: Callable[[str], Location | None], model: str) -> dict[str, Location]:
    """Return the model's config and weight files, using `find` to locate each by name."""

    def required(name: str) -> Location:
        if "/" in name or not (file := find(name)):
            raise SpecError(f"{model} has no {name}. Save it there with save_pretrained.")
        return file

    # Check the config first, because the weights may take minutes to download.
    if (kind := _read_json(required(CONFIG)).get("model_type")) not in MODEL_TYPES:
        raise SpecError(
            f"{model} has the unsupported architecture {kind}; hf: takes {', '.join(MODEL_TYPES)}. "
            "Export it to ONNX, or wrap it in a py: encoder."
        )
    if find(_WEIGHTS):
        weights = [_WEIGHTS]
    elif index := find(_WEIGHTS_INDEX):
        weights = sorted(set(_read_json(index).get("weight_map", {}).values()))
    elif os.path.isfile(f"{model}/pytorch_model.bin"):
        raise SpecError(f"{model}/pytorch_model.bin {PICKLE_ADVICE}")
    else:
        raise SpecError(f"{model} has no {_WEIGHTS}. A pytorch_model.bin {PICKLE_ADVICE}")
    return {name: required(name) for name in (CONFIG, PREPROCESSOR, *weights)}


def _download(repo: str, name: str, revision: str | None) -> Location | None:
    """Download a file to the hub's cache, or return None if the repository does not have it."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, hf_hub_download

    try:
        return locate(hf_hub_download(repo, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise SpecError(
            f"Cannot find or access {repo} at {revision or 'main'} on the Hugging Face hub. "
            "Check the name, or log in with: hf auth login"
        ) from None
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise LatentryError(
            f"Cannot reach the Hugging Face hub for {repo}: "
            f"{first_line(error.__cause__ or error)}. "
            "Check the network, or use a local folder that contains the model."
        ) from None
