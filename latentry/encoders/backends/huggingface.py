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
from latentry.encoders.huggingface import captions, keras_vit, library, torch_encoder, vae
from latentry.encoders.huggingface.pins import pinned_commit
from latentry.encoders.huggingface.repository import (
    CONFIG,
    PIPELINE,
    HubRepository,
    Repository,
    is_diffusers,
)
from latentry.encoders.huggingface.weights import convert_pickles
from latentry.encoders.vit_backend import VitBackend
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import HuggingFaceSpec, HuggingFaceTextSpec
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.support.progress import log


class HuggingFaceBackend(VitBackend, FileBackend):
    kind = "hf"
    spec: type[HuggingFaceSpec] = HuggingFaceSpec
    usage = "hf:REPO or a Hugging Face folder"
    revision = 2
    part = "vae"  # of a diffusers pipeline

    def match(self, reference: Any) -> dict[str, Any] | None:
        model = after_prefix(reference, "hf:")
        if isinstance(path := model or reference, str) and any(
            (locate(path) / name).is_file() for name in (CONFIG, PIPELINE)
        ):
            return {"path": path}
        if model and model.startswith((".", "/", "~")):  # no repository's name starts like this
            return {"path": model}
        repo, _, revision = (model or "").partition("@")
        return {"repo": repo, "revision": revision or None} if model else None

    def repository(self, spec: HuggingFaceSpec, commit: str | None) -> Repository:
        if spec.repo:
            return HubRepository(spec.repo, commit or spec.revision).model(self.part)
        return Repository(existing(str(spec.path)).url).model(self.part)

    def commit(self, store: Store, name: str, spec: HuggingFaceSpec) -> str | None:
        return spec.repo and pinned_commit(store, name, spec, lambda: self._ask_hub(spec))

    def _ask_hub(self, spec: HuggingFaceSpec) -> str:
        # The hub's cache names each snapshot after its commit.
        config = self.repository(spec, None).require(CONFIG)
        commit = config.url.rpartition("/snapshots/")[2].partition("/")[0]
        log.info(f"Fetching {spec.repo} at {commit[:12]}.")
        return commit

    def files(self, spec: HuggingFaceSpec, commit: str | None) -> Files:
        config = (repository := self.repository(spec, commit)).config()
        if is_diffusers(config):  # these checks come before the weights are downloaded
            vae.check_architecture(config)
        elif spec.repo and not keras_vit.can_run(config):
            library.check_architecture(config)
        return repository.files(spec.allow_pickle)

    def convert(self, folder: Path) -> None:
        convert_pickles(folder)

    def describe(
        self, spec: HuggingFaceSpec, folder: Path, digests: dict[str, str]
    ) -> ModelDescription:
        config = Repository(str(folder)).config()
        if is_diffusers(config):
            return vae.describe(folder, config, spec.preprocess)
        runner = keras_vit if keras_vit.can_run(config) else torch_encoder
        description: ModelDescription = runner.describe(folder, config, spec.preprocess)
        if "auto_map" in config:
            log.warning(
                f"{spec.repo or spec.path} has code of its own, which is never run. It is loaded "
                f"as a plain {config.get('model_type')} model."
            )
        return description

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        if checkpoint.vae:
            return vae.load(checkpoint, folder, options.step)
        if not checkpoint.architecture:
            return torch_encoder.load(checkpoint, folder, options.step)
        can_replace = torch_encoder.can_replace_vit(checkpoint, folder)
        if can_replace and (options.step or only_pytorch_sees_gpu()):
            return torch_encoder.load_as_vit(checkpoint, folder, options)
        return super().load(checkpoint, folder, options)

    def can_convert(self, checkpoint: Checkpoint) -> bool:
        # Validation needs a VAE's decoder too, so its framework would be loaded all the same.
        return not checkpoint.vae

    def load_weights(self, vit: Any, folder: Path) -> None:
        keras_vit.load_weights(vit, folder)

    def default_outputs(self, checkpoint: Checkpoint) -> Collection[str]:
        vectors = [name for name in ("pooled", "cls", "mean") if name in checkpoint.outputs]
        return checkpoint.outputs if checkpoint.vae or not vectors else vectors[:1]

    def libraries_of(self, checkpoint: Checkpoint) -> Collection[str]:
        return checkpoint.libraries or self.libraries


class HuggingFaceTextBackend(HuggingFaceBackend):
    """A set's text encoder. No reference matches it: a project gives it its kind."""

    kind = "hf_text"
    spec = HuggingFaceTextSpec
    revision = 1
    part = "text_encoder"

    def match(self, reference: Any) -> None:
        return None

    def files(self, spec: HuggingFaceSpec, commit: str | None) -> Files:
        captions.text_class((repository := self.repository(spec, commit)).config())
        return repository.text_files(spec.allow_pickle)

    def describe(
        self, spec: HuggingFaceSpec, folder: Path, digests: dict[str, str]
    ) -> ModelDescription:
        return captions.describe(folder)

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        return captions.load(folder)
