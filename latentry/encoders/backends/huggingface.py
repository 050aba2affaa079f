"""A Hugging Face model, from the hub or from a folder.

A plain ViT, ViT-MAE or DINOv2 runs on Latentry's own ViT, and its checkpoint has an `architecture`.
All other models run in their own library, on PyTorch.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from latentry.encoders.backend import LoadOptions, Observation, after_prefix
from latentry.encoders.batching import LoadedModel
from latentry.encoders.devices import needs_pytorch
from latentry.encoders.file_backend import FileBackend, Files, ModelDescription, existing
from latentry.encoders.huggingface import (
    captions,
    keras_vit,
    library,
    open_clip,
    prompts,
    torch_encoder,
    vae,
)
from latentry.encoders.huggingface.pins import pinned_commit
from latentry.encoders.huggingface.repository import (
    ADAPTER,
    CONFIG,
    MARKERS,
    OPEN_CLIP,
    OPEN_CLIP_WEIGHTS,
    PIPELINE,
    HubRepository,
    Repository,
    is_diffusers,
    is_timm,
)
from latentry.encoders.huggingface.weights import convert_pickles, differs_from
from latentry.encoders.layers import HIDDEN_STATE
from latentry.encoders.vit_backend import VitBackend
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import HuggingFaceSpec, HuggingFaceTextSpec
from latentry.store.fs import locate
from latentry.store.layout import Store
from latentry.support.progress import log


class HuggingFaceBackend(VitBackend, FileBackend):
    kind = "hf"
    spec: type[HuggingFaceSpec] = HuggingFaceSpec
    usage = "hf:REPO or a Hugging Face folder"
    revision = 4

    def match(self, reference: Any) -> dict[str, Any] | None:
        model = after_prefix(reference, "hf:")
        if isinstance(path := model or reference, str) and any(
            (locate(path) / name).is_file() for name in MARKERS
        ):
            return {"path": path}
        if model and model.startswith((".", "/", "~")):  # no repository's name starts like this
            return {"path": model}
        repo, _, revision = (model or "").partition("@")
        return {"repo": repo, "revision": revision or None} if model else None

    def repository(self, spec: HuggingFaceSpec, commit: str | None) -> Repository:
        if spec.repo:
            return HubRepository(spec.repo, commit or spec.revision)
        return Repository(existing(str(spec.path)).url)

    def commit(self, store: Store, name: str, spec: HuggingFaceSpec) -> str | None:
        return spec.repo and pinned_commit(store, name, spec, lambda: self._ask_hub(spec))

    def fetch(self, store: Store, name: str, recorded: Checkpoint) -> Observation | None:
        if not (recorded.commit and (repo := after_prefix(recorded.origin, "hf:"))):
            return None
        fields = {"repo": repo, "revision": recorded.commit, "notes": recorded.notes}
        spec = self.spec.model_validate(fields | self._keys_of(recorded))
        return self.observe(store, name, spec, recorded.recipe)

    def _keys_of(self, recorded: Checkpoint) -> dict[str, Any]:
        """Return the further keys of a spec that reads the model as this checkpoint did."""
        # With a fit, a processor whose own geometry is unsupported is no obstacle.
        preprocess = {"size": recorded.recipe.size, "fit": "crop"}
        return {"preprocess": preprocess, "layer": recorded.layers or None}

    def _ask_hub(self, spec: HuggingFaceSpec) -> str:
        # The hub's cache names each snapshot after its commit.
        repository = self.repository(spec, None)
        config = next(filter(None, map(repository.find, MARKERS)), None) or repository.require(
            CONFIG
        )
        commit = config.url.rpartition("/snapshots/")[2].partition("/")[0]
        log.info(f"Fetching {spec.repo} at {commit[:12]}.")
        return commit

    def files(self, spec: HuggingFaceSpec, commit: str | None) -> Files:
        repository = self.repository(spec, commit).model("vae")
        if _suits_open_clip(repository):
            model = repository.model_files(spec.allow_pickle, OPEN_CLIP_WEIGHTS, OPEN_CLIP)
            return model | repository.tokenizer_files()
        if is_diffusers(
            config := repository.config()
        ):  # these checks come before the weights are downloaded
            vae.check_architecture(config)
        elif spec.repo and not keras_vit.can_run(config):
            library.check_architecture(config)
        return repository.files(spec.allow_pickle)

    def convert(self, folder: Path) -> None:
        convert_pickles(folder)

    def describe(
        self, spec: HuggingFaceSpec, folder: Path, digests: dict[str, str]
    ) -> ModelDescription:
        self._check_not_merged(spec, folder)
        if (folder / OPEN_CLIP).is_file():
            return open_clip.describe(folder, spec)
        if is_diffusers(config := Repository(str(folder)).config()):
            if spec.layer is not None:
                raise SpecError("An autoencoder gives its latent. Remove layer.")
            return vae.describe(folder, config, spec.preprocess)
        if keras_vit.can_run(config) and spec.layer is None and not (folder / ADAPTER).exists():
            description = keras_vit.describe(folder, config, spec.preprocess)
        else:
            description = torch_encoder.describe(folder, config, spec)
        if "auto_map" in config:
            log.warning(
                f"{spec.repo or spec.path} has code of its own, which is never run. It is loaded "
                f"as a plain {config.get('model_type')} model."
            )
        return description

    def _check_not_merged(self, spec: HuggingFaceSpec, folder: Path) -> None:
        """Refuse to add an adapter to weights that may hold it already."""
        if (folder / ADAPTER).exists() and (base := self.repository(spec, None).other_base()):
            with self._copied(base) as copy:
                if differs_from(folder, copy):
                    raise SpecError(
                        f"{spec.repo or spec.path} has an adapter, beside weights that are not "
                        "those of the base that it names. If it was merged into them, remove its "
                        "adapter_* files. If not, set its base_model_name_or_path to this folder."
                    )

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        if checkpoint.vae:
            return vae.load(checkpoint, folder, options.step)
        if (folder / OPEN_CLIP).is_file():
            return open_clip.load(checkpoint, folder)
        if not checkpoint.architecture:
            return torch_encoder.load(checkpoint, folder, options.step)
        can_replace = torch_encoder.can_replace_vit(checkpoint, folder)
        if can_replace and (options.step or needs_pytorch()):
            return torch_encoder.load_as_vit(checkpoint, folder, options)
        return super().load(checkpoint, folder, options)

    def can_convert(self, checkpoint: Checkpoint) -> bool:
        # Validation needs a VAE's decoder too, so its framework would be loaded all the same.
        return not checkpoint.vae

    def load_weights(self, vit: Any, folder: Path) -> None:
        keras_vit.load_weights(vit, folder)

    def default_outputs(self, checkpoint: Checkpoint) -> Collection[str]:
        vectors = checkpoint.first_outputs("pooled", "cls", "mean", HIDDEN_STATE)
        return checkpoint.outputs if checkpoint.vae or not vectors else vectors

    def libraries_of(self, checkpoint: Checkpoint) -> Collection[str]:
        return checkpoint.libraries or self.libraries


class HuggingFaceTextBackend(HuggingFaceBackend):
    """A set's text encoder. No reference matches it: a project gives it its kind."""

    kind = "hf_text"
    spec = HuggingFaceTextSpec
    revision = 3

    def match(self, reference: Any) -> None:
        return None

    def _keys_of(self, recorded: Checkpoint) -> dict[str, Any]:
        return {"plain": not recorded.prompts}

    def files(self, spec: Any, commit: str | None) -> Files:
        repository = self.repository(spec, commit)
        if not spec.plain and (pipeline := repository.pipeline()):
            if pipeline is repository:
                return prompts.files(pipeline, spec.allow_pickle)
            raise SpecError(
                f"{repository.name} is one part of a pipeline, whose denoiser takes other "
                f"embeddings than it gives alone. For those, name {pipeline.name}. For this "
                "encoder's own unpadded output, set plain (--text-plain)."
            )
        captions.text_class((model := repository.model("text_encoder")).config())
        return model.text_files(spec.allow_pickle)

    def describe(
        self, spec: HuggingFaceSpec, folder: Path, digests: dict[str, str]
    ) -> ModelDescription:
        self._check_not_merged(spec, folder)
        is_pipeline = (folder / PIPELINE).is_file()
        return prompts.describe(folder) if is_pipeline else captions.describe(folder)

    def load(self, checkpoint: Checkpoint, folder: Path, options: LoadOptions) -> LoadedModel:
        return prompts.load(folder) if checkpoint.prompts else captions.load(folder)


def _suits_open_clip(repository: Repository) -> bool:
    """Prefer transformers if the model was saved for it too, and open_clip to timm's lone tower."""
    if not repository.find(CONFIG):
        return bool(repository.find(OPEN_CLIP))
    if "model_type" in (config := repository.config()) or not repository.find(OPEN_CLIP):
        return False
    return not is_timm(config) or library.is_clip_tower(config)
