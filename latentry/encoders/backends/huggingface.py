"""A Hugging Face model, from the hub or from a folder.

ViT, ViT-MAE and DINOv2 run on Latentry's own ViT, and their checkpoints have an `architecture`.
All other models run in their own library, on PyTorch.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from latentry.encoders.backend import LoadOptions, after_prefix
from latentry.encoders.batching import LoadedModel
from latentry.encoders.devices import only_pytorch_sees_gpu
from latentry.encoders.file_backend import FileBackend, Files, ModelDescription, existing
from latentry.encoders.huggingface import keras_vit, library, torch_encoder
from latentry.encoders.huggingface.repository import CONFIG, HubRepository, Repository
from latentry.encoders.huggingface.weights import convert_pickles
from latentry.encoders.vit_backend import VitBackend
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import HuggingFaceSpec
from latentry.store.fs import locate
from latentry.support.progress import log


class HuggingFaceBackend(VitBackend, FileBackend):
    kind = "hf"
    spec = HuggingFaceSpec
    usage = "hf:REPO or a Hugging Face folder"
    revision = 2

    def match(self, reference: Any) -> dict[str, Any] | None:
        model = after_prefix(reference, "hf:")
        if isinstance(path := model or reference, str) and (locate(path) / CONFIG).is_file():
            return {"path": path}
        if model and model.startswith((".", "/", "~")):  # no repository's name starts like this
            return {"path": model}
        repo, _, revision = (model or "").partition("@")
        return {"repo": repo, "revision": revision or None} if model else None

    def resolve_commit(self, spec: HuggingFaceSpec) -> str | None:
        if not spec.repo:
            return None
        # The hub's cache names each snapshot after its commit.
        commit = HubRepository(spec.repo, spec.revision).require(CONFIG).parent.name
        log.info(f"Fetching {spec.repo} at {commit[:12]}.")
        return commit

    def files(self, spec: HuggingFaceSpec, commit: str | None) -> Files:
        if not spec.repo:
            return Repository(existing(str(spec.path)).url).files(spec.allow_pickle)
        repository = HubRepository(spec.repo, commit or spec.revision)
        if not keras_vit.can_run(config := repository.config()):
            library.check_architecture(config)  # before the weights are downloaded
        return repository.files(spec.allow_pickle)

    def convert(self, folder: Path) -> None:
        convert_pickles(folder)

    def describe(
        self, spec: HuggingFaceSpec, folder: Path, digests: dict[str, str]
    ) -> ModelDescription:
        config = Repository(str(folder)).config()
        runner = keras_vit if keras_vit.can_run(config) else torch_encoder
        description: ModelDescription = runner.describe(folder, config, spec.preprocess)
        if "auto_map" in config:
            log.warning(
                f"{spec.repo or spec.path} has code of its own, which is never run. It is loaded "
                f"as a plain {config.get('model_type')} model."
            )
        return description

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        if not checkpoint.architecture:
            return torch_encoder.load(checkpoint, folder)
        if torch_encoder.can_replace_vit(checkpoint, folder) and only_pytorch_sees_gpu():
            return torch_encoder.load_as_vit(checkpoint, folder, options.outputs)
        return super().load(checkpoint, folder, options)

    def load_weights(self, vit: Any, folder: Path) -> None:
        keras_vit.load_weights(vit, folder)

    def default_outputs(self, checkpoint: Checkpoint) -> Collection[str]:
        vectors = [name for name in ("pooled", "cls", "mean") if name in checkpoint.outputs]
        return vectors[:1] or checkpoint.outputs

    def libraries_of(self, checkpoint: Checkpoint) -> Collection[str]:
        return checkpoint.libraries or self.libraries
