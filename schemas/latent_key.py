"""What defines a latent, apart from its image, and a caption's embedding, apart from its text."""

from collections.abc import Iterable
from typing import Any, Self

from latentry.schemas.base import LenientModel, Model
from latentry.schemas.checkpoint import Checkpoint, QuantizedModel
from latentry.schemas.framing import PLAIN, Buckets, Views
from latentry.schemas.project import LatentsSpec
from latentry.schemas.recipe import Recipe
from latentry.support.digests import digest_values

# Raise this only when Latentry's own pixels or latents move by more than the validation's
# tolerance: it makes every user encode again.
OUTPUT_REVISION = 1

# The columns of a set with buckets, and of a set with text.
BUCKET, ORIGINAL_SIZE, CROP_OFFSET = "bucket", "original_size", "crop_offset"
TEXT_EMBEDDING, TEXT_POOLED, TEXT_TRUNCATED = "text_embedding", "text_pooled", "text_truncated"
TEXT_MASK = "text_embedding_mask"  # stored if a pipeline pads, and otherwise made for each batch


class TextKey(LenientModel):
    """Embeddings with equal digests are comparable, and one is reused for an equal caption."""

    checkpoint: Checkpoint
    column: str
    max_length: int
    precision: str
    dtype: str

    @classmethod
    def of(cls, spec: LatentsSpec, checkpoint: Checkpoint) -> Self:
        assert spec.text
        length = spec.text.max_length or checkpoint.max_tokens
        resolved = {"checkpoint": checkpoint, "column": spec.text.column, "max_length": length}
        if spec.precision == "int8":  # only images are calibrated on
            resolved["precision"] = "float32"
        return cls.model_validate(dict(spec) | resolved)

    def __str__(self) -> str:
        return f"{self.column} by {self.checkpoint.ref_with_digest}, up to {self.max_length} tokens"

    @property
    def digest(self) -> str:
        settings = self.max_length, self.precision, self.dtype
        return digest_values(self.checkpoint.digest, *settings, OUTPUT_REVISION)


class LatentKey(LenientModel):
    """Latents with equal keys are comparable, and one is reused for an image with equal bytes.

    The cache key, the lineage, `diff` and the release notes all come from this model.
    A new field needs a default, and a key of the same name in `LatentsSpec`.
    """

    checkpoint: Checkpoint
    recipe: Recipe
    output: tuple[str, ...]
    precision: str
    dtype: str
    buckets: Buckets | None = None
    views: Views | None = None
    text: TextKey | None = None
    quantized: QuantizedModel | None = None  # in int8, once the checkpoint has been calibrated

    @classmethod
    def of(
        cls,
        spec: LatentsSpec,
        checkpoint: Checkpoint,
        defaults: Iterable[str],
        text: TextKey | None = None,
    ) -> Self:
        """Resolve a set's spec against its checkpoint, and that encoder's default outputs."""
        output = [spec.output] if isinstance(spec.output, str) else spec.output or defaults
        output = [name for kind in output for name in _of_each_layer(checkpoint, kind)]
        changes: dict[str, Any] = {"mirror": True} if spec.mirror else {}
        if spec.buckets:
            changes |= {"size": (spec.buckets.size,) * 2, "fit": "crop", "resize": None}
        recipe = checkpoint.recipe.model_copy(update=changes)
        resolved = {"checkpoint": checkpoint, "recipe": recipe, "output": sorted(set(output))}
        return cls.model_validate(dict(spec) | resolved | {"text": text})

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """The image encoder's checkpoint, and then the text encoder's if there is one."""
        return [self.checkpoint, self.text.checkpoint] if self.text else [self.checkpoint]

    @property
    def digest(self) -> str:
        required = self.checkpoint.digest, self.recipe, self.output, self.precision, self.dtype
        optional = ((name, _digest_of(part)) for name, part in self._given())
        return digest_values(*required, OUTPUT_REVISION, *optional)

    @property
    def view_digest(self) -> str:
        """The key of one view's latent, which does not depend on the other views or the text."""
        return self.model_copy(update={"views": None, "text": None}).digest

    @property
    def unquantized(self) -> Self:
        """The key with float32 in place of int8."""
        update = {"precision": "float32", "quantized": None} if self.precision == "int8" else {}
        return self.model_copy(update=update)

    @property
    def cache_digests(self) -> list[str]:
        return [self.view_digest, self.text.digest] if self.text else [self.view_digest]

    @property
    def view_names(self) -> list[str]:
        return self.views.names if self.views else [PLAIN]

    @property
    def has_plain_pixels(self) -> bool:
        """Whether every view is the recipe's own pixels, or their mirror image."""
        return not (self.buckets or (self.views and self.views.crops))

    @property
    def is_nested(self) -> bool:
        """Whether `latent` is a dict. A lone VAE mean is one too, to show that it is unscaled."""
        is_lone_mean = self.checkpoint.vae and "std" not in self.checkpoint.outputs
        return len(self.output) > 1 or bool(is_lone_mean)

    @property
    def record_keys(self) -> dict[str, str]:
        """Each output's key in a record."""
        return {name: f"latent/{name}" if self.is_nested else "latent" for name in self.output}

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
        others = {name: value for name, value in self if name not in ("checkpoint", "recipe")}
        if self.precision == "int8":
            others["calibration"] = others.pop("quantized") or "a new calibration"
        return {
            "checkpoint": self.checkpoint.ref_with_digest,
            **self.recipe.model_dump(mode="json"),
            **{
                n: str(v) if isinstance(v, Model) else v for n, v in others.items() if v is not None
            },
            "output": ", ".join(self.output),
        }

    def _given(self) -> list[tuple[str, Any]]:
        """List the optional fields that differ from their default, so older digests still hold."""
        fields = type(self).model_fields
        return [(n, v) for n, v in self if not fields[n].is_required() and v != fields[n].default]


def _of_each_layer(checkpoint: Checkpoint, kind: str) -> list[str]:
    names = checkpoint.first_outputs(kind)
    return names if names and len(names) == len(checkpoint.layers) else [kind]


def _digest_of(part: object) -> str:
    return part.digest if isinstance(part, TextKey | QuantizedModel) else digest_values(part)
