"""What defines a latent, apart from its image."""

from collections.abc import Iterable
from typing import Any, Self

from latentry.schemas.base import LenientModel, Model
from latentry.schemas.checkpoint import Checkpoint
from latentry.schemas.project import LatentsSpec
from latentry.schemas.recipe import Recipe
from latentry.support.digests import digest_values

# Raise this only when Latentry's own pixels or latents move by more than the validation's
# tolerance: it makes every user encode again.
OUTPUT_REVISION = 1


class LatentKey(LenientModel):
    """Latents with equal keys are comparable, and one is reused for an image with equal bytes.

    The cache key, Dagster's code version, the lineage, `diff` and the release notes all come
    from this model. A new field needs a default, and a key of the same name in `LatentsSpec`.
    """

    checkpoint: Checkpoint
    recipe: Recipe
    output: tuple[str, ...]
    precision: str
    dtype: str

    @classmethod
    def of(cls, spec: LatentsSpec, checkpoint: Checkpoint, defaults: Iterable[str]) -> Self:
        """Resolve a set's spec against its checkpoint, and that encoder's default outputs."""
        output = [spec.output] if isinstance(spec.output, str) else spec.output or defaults
        recipe = checkpoint.recipe.model_copy(update={"mirror": True} if spec.mirror else {})
        resolved = {"checkpoint": checkpoint, "recipe": recipe, "output": sorted(set(output))}
        return cls.model_validate(dict(spec) | resolved)

    @classmethod
    def code_version(cls, spec: LatentsSpec) -> str:
        """Digest the part of the key that is known before the checkpoint is."""
        return digest_values(spec.output, spec.dtype, spec.precision, spec.mirror, *cls._set(spec))

    @property
    def digest(self) -> str:
        required = self.checkpoint.digest, self.recipe, self.output, self.precision, self.dtype
        return digest_values(*required, OUTPUT_REVISION, *self._set(self))

    @property
    def record_keys(self) -> dict[str, str]:
        """Each output's key in a record."""
        several = len(self.output) > 1
        return {name: f"latent/{name}" if several else "latent" for name in self.output}

    @property
    def channel_axes(self) -> dict[str, int]:
        """The channel axes that are not last, counted from the end, by record key.

        They change a release's statistics but not its latents, so the digest leaves them out.
        """
        ranks = {name: len(tensor.shape) for name, tensor in self.checkpoint.outputs.items()}
        axes = {name: axis - ranks[name] for name, axis in self.checkpoint.channel_axes.items()}
        return {
            key: axes[name] for name, key in self.record_keys.items() if axes.get(name, -1) < -1
        }

    @property
    def settings(self) -> dict[str, Any]:
        """Every part by name, as `diff` and the release notes show it."""
        return {
            "checkpoint": f"{self.checkpoint.ref} ({self.checkpoint.digest[:8]})",
            **self.recipe.model_dump(mode="json"),
            "output": ", ".join(self.output),
            **self.model_dump(mode="json", exclude={"checkpoint", "recipe", "output"}),
        }

    @classmethod
    def _set(cls, source: Model) -> list[tuple[str, Any]]:
        """List the optional fields that differ from their default, so older digests still hold."""
        optional = {n: f.default for n, f in cls.model_fields.items() if not f.is_required()}
        return [(n, value) for n, value in source if n in optional and value != optional[n]]
