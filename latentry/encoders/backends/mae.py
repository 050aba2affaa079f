"""The backend for an MAE that Latentry trains, and its recipe and architecture before training."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from latentry.encoders.backend import NewCheckpoint, Observation
from latentry.encoders.mae import defaults
from latentry.encoders.vit_backend import VitBackend
from latentry.errors import SpecError
from latentry.schemas.checkpoint import Checkpoint, VitArchitecture
from latentry.schemas.project import MaeSpec
from latentry.schemas.recipe import Recipe
from latentry.store.layout import Store
from latentry.store.references import find_checkpoint
from latentry.support.digests import digest_values
from latentry.support.gpus import has_gpu

ENCODER_WEIGHTS = "encoder.weights.h5"
DECODER_WEIGHTS = "decoder.weights.h5"


class MaeBackend(VitBackend):
    kind = usage = "mae"
    spec = MaeSpec

    def match(self, reference: Any) -> dict[str, Any] | None:
        return {} if isinstance(reference, str) and reference == "mae" else None

    def observe(self, store: Store, name: str, spec: MaeSpec) -> Observation:
        """Return the trained checkpoint, or else a draft without weights, for a dry run."""
        if trained := find_trained(store, name, spec):
            return Observation(trained.digest, lambda: trained)
        recipe = training_recipe(store, name, spec)
        vit = training_architecture(spec, recipe, find_parent(store, spec), has_gpu())
        model = {"recipe": recipe, "outputs": vit.outputs, "architecture": vit}
        placeholders = {"version": "", "digest": "unknown", "origin": "untrained"}
        draft = Checkpoint(name=name, kind=self.kind, **model, **placeholders)
        return Observation(draft.digest, lambda: NewCheckpoint(draft, spec.version))

    def default_outputs(self, checkpoint: Checkpoint) -> Collection[str]:
        return ["mean"]

    def load_weights(self, vit: Any, folder: Path) -> None:
        vit.load_weights(folder / ENCODER_WEIGHTS)


def spec_digest(spec: MaeSpec) -> str:
    """Return the digest that identifies a training run.

    It excludes the images, so that adding images does not retrain a checkpoint.
    """
    return digest_values(spec.model_copy(update={"version": None, "notes": ""}))


def find_trained(store: Store, name: str, spec: MaeSpec) -> Checkpoint | None:
    return store.checkpoints(name).find(spec_digest(spec), spec.version)


def training_recipe(store: Store, name: str, spec: MaeSpec) -> Recipe:
    if trained := find_trained(store, name, spec):
        return trained.recipe
    parent = find_parent(store, spec)
    recipe = parent.recipe if parent else Recipe(size=defaults.default_size(spec.patch))
    recipe = recipe.with_choices(spec.preprocess)
    training_architecture(spec, recipe, parent, gpu=False)  # fail on a bad spec before decoding
    return recipe


def find_parent(store: Store, spec: MaeSpec) -> Checkpoint | None:
    if not spec.parent:
        return None
    parent = find_checkpoint(store, spec.parent)
    if not parent.architecture:
        raise SpecError(
            f"An MAE cannot start from {parent.ref}. Use an mae checkpoint, or a Hugging Face ViT, "
            "ViT-MAE or DINOv2."
        )
    parent.check_runnable()
    return parent


def training_architecture(
    spec: MaeSpec, recipe: Recipe, parent: Checkpoint | None, gpu: bool
) -> VitArchitecture:
    """Return the parent's architecture, or choose one if there is no parent."""
    if not (parent and parent.architecture):
        return defaults.choose_architecture(spec, recipe.size, gpu)
    inherited = {"size": parent.recipe.size, **dict(parent.architecture)}
    requested = {"size": recipe.size, **dict(spec)}
    for key in ("size", "patch", "width", "depth", "heads"):
        if requested[key] not in (None, inherited[key]):
            raise SpecError(f"The parent {parent.ref} has {key} {inherited[key]}. Remove {key}.")
    return parent.architecture
