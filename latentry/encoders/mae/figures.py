"""Figures for judging a trained MAE: its loss curve and example reconstructions."""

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
    pixels: Pixels, predicted: dict[str, Any], architecture: VitArchitecture, recipe: Recipe
) -> bytes:
    """Draw a JPEG with three rows: the images, their masked versions and the reconstructions.

    `predicted` is the result of `Trainer.predict` on `pixels`.
    """
    patch, step = architecture.patch, _TILE + _GAP
    patches = predicted["pixels"].reshape(len(pixels), -1, patch, patch, 3)
    patches = (patches * recipe.normalize.std + recipe.normalize.mean).clip(0, 255)
    patches = patches[..., ::-1] if recipe.channels == "bgr" else patches
    sheet = Image.new("RGB", (len(pixels) * step - _GAP, 3 * step - _GAP), "white")
    for number, original in enumerate(pixels[:, :, ::-1] if recipe.mirror else pixels):
        visible, filled = original.copy(), original.copy()
        masked = predicted["order"][number, -patches.shape[1] :]
        for index, values in zip(masked, patches[number], strict=True):
            row, column = divmod(int(index), architecture.grid[1])
            cell = np.s_[row * patch : (row + 1) * patch, column * patch : (column + 1) * patch]
            visible[cell], filled[cell] = _MASK_GREY, values
        for line, image in enumerate((original, visible, filled)):
            tile = Image.fromarray(image).resize((_TILE, _TILE), Image.Resampling.BOX)
            sheet.paste(tile, (number * step, line * step))
    return image_bytes(sheet, "jpeg", quality=80)
