"""Finds a Hugging Face model's files, on the hub or in a folder."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from latentry.encoders.backends.base import PICKLE_ADVICE, existing
from latentry.errors import LatentryError, SpecError
from latentry.schemas.project import HuggingFaceSpec
from latentry.store.fs.location import Location, locate
from latentry.support.messages import first_line
from latentry.support.progress import log

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
MODEL_TYPES = ("vit", "vit_mae", "dinov2")

_WEIGHTS = "model.safetensors"
_WEIGHTS_INDEX = "model.safetensors.index.json"


def model_files(
    spec: HuggingFaceSpec, commit: str | None
) -> tuple[dict[str, Location], str | None]:
    """By name, and the commit that they come from. A known `commit` needs no network if cached."""
    if spec.path:
        folder = existing(spec.path)
        return _collect(
            lambda name: folder / name if (folder / name).is_file() else None, spec.path
        ), None
    assert spec.repo
    repo = spec.repo
    if not commit and (config := _download(repo, CONFIG, spec.revision)):
        commit = config.parent.name  # the hub's cache files snapshots under their commit
        log.info(f"Fetching {repo} at {commit[:12]}.")
    return _collect(lambda name: _download(repo, name, commit or spec.revision), repo), commit


def read_json(file: Location | Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes() if isinstance(file, Path) else file.read()))
    except (ValueError, TypeError) as error:
        raise SpecError(f"The model's {file.name} is damaged: {first_line(error)}.") from None


def _collect(find: Callable[[str], Location | None], model: str) -> dict[str, Location]:
    def required(name: str) -> Location:
        if "/" in name or not (file := find(name)):
            raise SpecError(f"{model} has no {name}. Save it there with save_pretrained.")
        return file

    # Before the weights, which may take minutes to fetch.
    if (kind := read_json(required(CONFIG)).get("model_type")) not in MODEL_TYPES:
        raise SpecError(
            f"{model} has the unsupported architecture {kind}; hf: takes {', '.join(MODEL_TYPES)}. "
            "Export it to ONNX, or wrap it in a py: encoder."
        )
    if find(_WEIGHTS):
        weights = [_WEIGHTS]
    elif index := find(_WEIGHTS_INDEX):
        weights = sorted(set(read_json(index).get("weight_map", {}).values()))
    elif os.path.isfile(f"{model}/pytorch_model.bin"):
        raise SpecError(f"{model}/pytorch_model.bin {PICKLE_ADVICE}")
    else:
        raise SpecError(f"{model} has no {_WEIGHTS}. A pytorch_model.bin {PICKLE_ADVICE}")
    return {name: required(name) for name in (CONFIG, PREPROCESSOR, *weights)}


def _download(repo: str, name: str, revision: str | None) -> Location | None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, hf_hub_download

    try:
        return locate(hf_hub_download(repo, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise SpecError(
            f"The Hugging Face hub has no {repo} at {revision or 'main'} that you may read. "
            "Check the name, or log in with: hf auth login"
        ) from None
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise LatentryError(
            f"Cannot reach the Hugging Face hub for {repo}: "
            f"{first_line(error.__cause__ or error)}. "
            "Check the network, or give a local folder that holds the model."
        ) from None
