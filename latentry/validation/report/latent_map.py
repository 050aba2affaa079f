"""Lay out the report's map, a 2D projection of the latents that keeps neighbours close."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from latentry.dataset.vectors import Vectors
from latentry.images.pictures import data_uri, image_bytes
from latentry.schemas.report import Point
from latentry.validation.report.page import COLOURS

_OTHER = "#9ca3af"
_WIDTH, _HEIGHT = 1000, 640
_MARGIN = 0.03
_PERPLEXITY = 15
_MIN_TSNE_POINTS = 100  # fewer show well enough by their principal components


def layout(unit_vectors: Vectors) -> NDArray[Any]:
    """Project vectors into the unit square, by t-SNE from their principal components."""
    jitter = np.random.default_rng(0).normal(0, 1e-4, (len(unit_vectors), 2))
    vectors = np.hstack([unit_vectors, jitter])  # t-SNE needs two axes, and points that differ
    centred = vectors - vectors.mean(0)
    if len(vectors) < _MIN_TSNE_POINTS:
        left, singular, _ = np.linalg.svd(centred, full_matrices=False)
        points = (left * singular)[:, :2]
    else:
        from sklearn.manifold import TSNE  # slow to import
        from sklearn.utils.extmath import randomized_svd

        left, singular, _ = randomized_svd(centred, 2, random_state=0)
        points = left * singular
        # A short schedule, because this runs for every release.
        options = {"early_exaggeration": 3, "max_iter": 300, "angle": 0.8, "random_state": 0}
        start = points * 1e-2 / points[:, 0].std()
        points = TSNE(perplexity=_PERPLEXITY, init=start, **options).fit_transform(vectors)
    points = (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    return np.asarray(_MARGIN + points * (1 - 2 * _MARGIN))


def still(points: Sequence[Point]) -> str:
    """Draw the map as a data URI. Colours show labels, or else splits."""
    has_labels = any(point.label for point in points)
    groups = [point.label if has_labels else point.split for point in points]
    largest = sorted(name for name, _ in Counter(groups).most_common(len(COLOURS)) if name)
    colours: dict[str | None, str] = dict(zip(largest, COLOURS, strict=False))
    canvas = Image.new("RGB", (2 * _WIDTH, 2 * _HEIGHT), "white")  # halved below, to antialias
    pen, radius = ImageDraw.Draw(canvas), np.clip(240 / len(points) ** 0.5, 4, 14)
    for point, group in zip(points, groups, strict=True):
        centre = point.x * canvas.width, point.y * canvas.height
        pen.circle(centre, radius, fill=colours.get(group, _OTHER))
    picture = canvas.reduce(2).quantize(128, Image.Quantize.FASTOCTREE)
    return data_uri(image_bytes(picture, "png"), "png")
