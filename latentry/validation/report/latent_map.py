"""Draw the report's map: a 2D projection of the latents that keeps neighbours close."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from latentry.images.pictures import data_uri, image_bytes
from latentry.validation.sample import Sample

_COLOURS = (
    "#2563eb", "#ea580c", "#16a34a", "#dc2626", "#9333ea", "#92400e", "#db2777", "#0d9488",
    "#ca8a04", "#0ea5e9", "#4d7c0f", "#1e1b4b",
)  # fmt: skip
_OTHER = "#9ca3af"
_WIDTH, _HEIGHT, _MARGIN = 1000, 640, 16
_STEPS = 120


def draw_map(sample: Sample) -> tuple[str, dict[str, str]]:
    """Return the map as a data URI, and its legend. Colours show labels, or else splits."""
    groups = sample.splits
    if (sample.labels >= 0).any():
        groups = np.array([*sample.names, "unlabelled"], object)[sample.labels]
    names, counts = np.unique(groups, return_counts=True)
    largest = names[np.argsort(-counts, kind="stable")[: len(_COLOURS)]]
    legend = dict(zip(sorted(largest), _COLOURS, strict=False))
    points = _layout(sample)
    points = (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    points = 2 * (points * (_WIDTH - 2 * _MARGIN, _HEIGHT - 2 * _MARGIN) + _MARGIN)
    canvas = Image.new("RGB", (2 * _WIDTH, 2 * _HEIGHT), "white")  # halved below, to antialias
    pen, radius = ImageDraw.Draw(canvas), np.clip(240 / len(sample) ** 0.5, 4, 14)
    for point, group in zip(points.tolist(), groups, strict=True):
        pen.circle(point, radius, fill=legend.get(group, _OTHER))
    picture = canvas.reduce(2).quantize(128, Image.Quantize.FASTOCTREE)
    others = {"all others": _OTHER} if len(names) > len(legend) else {}
    return data_uri(image_bytes(picture, "png"), "png"), legend | others


def _layout(sample: Sample) -> NDArray[Any]:
    """Project the sample to 2D with UMAP's forces on the neighbour graph, initialised by PCA.

    This runs for every release, and takes under a second. scikit-learn's t-SNE takes about ten.
    """
    random, vectors = np.random.default_rng(0), sample.directions
    axes = random.normal(size=(max(vectors.shape[1], 1), 2)).astype(np.float32)
    for _ in range(8 if vectors.shape[1] > 1 else 0):
        axes = np.linalg.qr(vectors.T @ (vectors @ axes))[0]
    start = vectors @ axes
    # Points are complex numbers, which halves the cost of indexing.
    points = (start[:, 0] + 1j * start[:, 1]) * 4 / max(start.std(), 1e-9)
    points = (points + random.normal(size=len(points)) * 0.01).astype(np.complex64)
    for step in range(_STEPS):
        pulls = points[sample.neighbours] - points[:, None]
        pushes = points[:, None] - points[random.integers(len(points), size=pulls.shape)]
        squared = np.abs(pushes) ** 2
        forces = pulls / (1 + np.abs(pulls) ** 2) + 3 * pushes / ((0.1 + squared) * (1 + squared))
        points += forces.sum(1) * 0.4 * (1 - step / _STEPS)
    return np.stack([points.real, points.imag], axis=1)
