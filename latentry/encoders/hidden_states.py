"""Name the parts of a PyTorch model's hidden state: `cls`, `tokens`, `feature_map` and `mean`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

_CLASS_TOKENS = ("cls_token", "class_token", "class_embedding")
_OTHER_TOKENS = ("distillation_token", "dist_token", "register_tokens", "reg_token")


@dataclass(frozen=True)
class HiddenLayout:
    """How a model arranges its hidden states."""

    prefix: dict[str, int]  # how many tokens of each kind come before the patches
    channels_last: bool = False  # in its feature maps

    @classmethod
    def of(cls, model: Any) -> Self:
        tower = getattr(model, "vision_model", model)
        prefix = {
            name.rpartition(".")[2]: weight.numel() // weight.shape[-1]
            for name, weight in tower.named_parameters()
            if name.endswith((*_CLASS_TOKENS, *_OTHER_TOKENS))
        }
        formats: Collection[Any] = [getattr(part, "output_fmt", "") for part in timm_models(tower)]
        return cls(prefix, "NHWC" in formats)

    def parts(self, hidden: Any, size: Sequence[int]) -> dict[str, Any]:
        """Split a batch of hidden states. The result is empty unless they have a grid of cells."""
        if hidden.ndim == 4:
            places = channel_places(hidden.shape, size)
            if "last" in places and (self.channels_last or "first" not in places):
                hidden = hidden.permute(0, 3, 1, 2)
            return {"mean": hidden.float().mean((2, 3)), "feature_map": hidden}
        # Some models have a class token only in their head.
        for count in (sum(self.prefix.values()), 0) if hidden.ndim == 3 else ():
            if _is_grid((patches := hidden[:, count:]).shape[1], *size):
                has_cls = count and self.prefix.keys() & _CLASS_TOKENS
                named = {"cls": hidden[:, 0]} if has_cls else {}
                return named | {"mean": patches.float().mean(1), "tokens": patches}
        return {}


def channel_places(shape: Sequence[int], size: Sequence[int]) -> list[str]:
    """Return where a batch of feature maps may have its channels, given the images' size."""
    grids = {"first": shape[2:], "last": shape[1:3]} if len(shape) == 4 else {}
    return [place for place, grid in grids.items() if _fits(*grid, *size)]


def timm_models(model: Any) -> list[Any]:
    """Return the timm model that this module is or wraps, in a list that may be empty."""
    return [part for part in (model, *model.children()) if hasattr(part, "feature_info")][:1]


def _fits(rows: int, columns: int, height: int, width: int) -> bool:
    """Return whether a grid has the proportions of the image, up to rounding."""
    return abs(rows * width - columns * height) < max(height, width)


@cache
def _is_grid(cells: int, height: int, width: int) -> bool:
    rows = (count for count in range(1, cells + 1) if cells % count == 0)
    return cells > 1 and any(_fits(row, cells // row, height, width) for row in rows)
