"""What a person looks at to judge a trained MAE."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from latentry.images.decode import Pixels
from latentry.images.pictures import image_bytes
from latentry.schemas.checkpoint import Training, VitArchitecture
from latentry.schemas.recipe import Recipe

EXAMPLES = 8

_TILE = 88
_GAP = 4
_MASK_GREY = 160


def loss_curve(training: Training) -> bytes:
    figure = Figure(figsize=(5.2, 2.7), dpi=140, layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*training.losses, strict=True), color="#2563eb", label="train")
    if training.mean_image_loss is not None:
        held_out = zip(*training.held_out_losses, strict=True)
        axes.plot(*held_out, "o-", color="#d97706", markersize=4, label="held out")
        axes.axhline(training.mean_image_loss, color="#6b7280", linestyle=":", label="mean image")
    axes.set(xlabel="step", ylabel="masked loss", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(buffer := io.BytesIO(), format="png")
    return image_bytes(Image.open(buffer).convert("RGB").quantize(64), "png")


def reconstructions(
    pixels: Pixels, predicted: Any, order: Any, architecture: VitArchitecture, recipe: Recipe
) -> bytes:
    """Three rows: the images, what the encoder saw of them, and what the decoder filled in."""
    patch, step = architecture.patch, _TILE + _GAP
    patches = predicted.reshape(len(pixels), -1, patch, patch, 3)
    patches = (patches * recipe.normalize.std + recipe.normalize.mean).clip(0, 255)
    sheet = Image.new("RGB", (len(pixels) * step - _GAP, 3 * step - _GAP), "white")
    for number, original in enumerate(pixels[:, :, ::-1] if recipe.mirror else pixels):
        seen, filled = original.copy(), original.copy()
        masked = order[number, -patches.shape[1] :]
        for index, values in zip(masked, patches[number], strict=True):
            row, column = divmod(int(index), architecture.grid[1])
            cell = np.s_[row * patch : (row + 1) * patch, column * patch : (column + 1) * patch]
            seen[cell], filled[cell] = _MASK_GREY, values
        for line, picture in enumerate((original, seen, filled)):
            tile = Image.fromarray(picture).resize((_TILE, _TILE), Image.Resampling.BOX)
            sheet.paste(tile, (number * step, line * step))
    return image_bytes(sheet, "jpeg", quality=80)
