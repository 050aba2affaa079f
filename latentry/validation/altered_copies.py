"""Tell whether two images are one photo after an edit, two shots of one scene, or unrelated.

Their corners say how one maps onto the other, and the pixels then say how well.
"""

from enum import IntEnum
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from latentry.images.decode import Cutout, Picture, Pixels, decode_whole, stored_area
from latentry.images.previews import SKETCH
from latentry.images.samples import PixelOptions
from latentry.validation.copies import largest_mark
from latentry.validation.keypoints import Floats, Keypoints, align, keypoints

_SIDE = 160  # the root of the area at which images are compared
MIN_SIDE = 32
READ_SIDE = 640  # the longest side to read. Most web photos fit it without a resize
REVISION = 2  # increment it when a change gives other verdicts

_MIN_SPOTS = 14  # places with corners that agree. Unrelated photos reach 13 by chance
_CONTAINED = 0.93  # the share of a crop that lies within its original
_MIN_SHARE = 0.25  # and the share of the original that it shows
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Where both images have detail within a window, it must be the same detail.
_BLUR, _WINDOW, _MIN_CONTRAST, _MIN_CORRELATION = 1.0, 9, 6, 0.4
_SAME_COLOURS = 4  # levels apart, on average
_PADDING = 24  # levels from the colour of the corner
_GRID = 64
_TILES = 4
_DETAIL_SIDE, _MERIT_SIDE = 448, 128


class Relation(IntEnum):
    NONE = 0
    COPY = 1
    SCENE = 2
    UNKNOWN = 3  # a likely pair that was not compared


class Prepared(NamedTuple):
    """An image ready to compare, as arrays, which pickle faster than Pillow's images."""

    pixels: Pixels
    detail: Pixels  # grey, and as large as it was read
    keypoints: Keypoints


def prepare(pixels: Pixels) -> Prepared | None:
    if min(pixels.shape[:2]) < MIN_SIDE:
        return None
    image = Image.fromarray(_without_padding(pixels))
    scale = _SIDE / np.sqrt(image.width * image.height)
    size = [int(np.clip(round(side * scale), 2, 4 * _SIDE)) for side in image.size]
    small = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=1.2)
    return Prepared(np.asarray(small), np.asarray(image.convert("L")), keypoints(small))


def relation(first: Prepared | None, second: Prepared | None) -> Relation:
    if not (first and second and (found := align(first.keypoints, second.keypoints))):
        return Relation.NONE
    spots = len(np.unique(found.places.real // 8 + 1j * (found.places.imag // 8)))
    forward = np.vstack([found.matrix.T, [0, 0, 1]])
    if spots < _MIN_SPOTS or not 0.2 < abs(np.linalg.det(forward)) < 5:
        return Relation.NONE
    one, other = Image.fromarray(first.pixels), Image.fromarray(second.pixels)
    (low, *_), (high, *pixels) = sorted(
        (_overlap(one, other, forward), _overlap(other, one, np.linalg.inv(forward))),
        key=lambda overlap: overlap[0],
    )
    if low < _MIN_SHARE or len(tiles := _tile_correlations(*pixels)) < _TILES:
        return Relation.NONE
    fits = _recoloured(*pixels), _recoloured(*pixels[::-1])
    predicted, grey = min(fits, key=lambda fit: (fit[0] - fit[1]).std() / (fit[1].std() + 1))
    error = (predicted - grey).std()
    mark = largest_mark(predicted[None, ..., None], grey[None, ..., None])[0]
    is_same = np.quantile(tiles, 0.2) > 0.75 and error < 0.2 * grey.std() and mark < 24 + 6 * error
    if is_same and np.abs(np.subtract(*pixels)).mean() < _SAME_COLOURS:
        # Then a small difference is no side effect of an edit. It may be a defect, or other text.
        in_colour = largest_mark(*(each[None] for each in pixels))[0]
        is_same = mark < 16 + 6 * error and in_colour < 40 + 6 * error
        is_same = is_same and _has_same_detail_in_overlap(first, second, forward)
    if is_same and high > _CONTAINED:
        return Relation.COPY
    # A shared watermark has many corners too, but the rest of the images does not follow it.
    is_alike = np.median(tiles) > 0.3 and error < 0.6 * grey.std()
    return Relation.SCENE if is_alike else Relation.NONE


def detail(pixels: Pixels) -> Image.Image | None:
    """Return the image in grey, unless it is so small that its square showed all of it."""
    return _for_detail(pixels) if max(pixels.shape) > MIN_SIDE else None


def relation_in_detail(first: Image.Image | None, second: Image.Image | None) -> Relation:
    """Judge a pair that looks the same at 32 pixels, by the `detail` of each."""
    is_same = not (first and second) or first == second or _has_same_detail(first, second)
    return Relation.COPY if is_same else Relation.NONE


def _has_same_detail(first: Image.Image, second: Image.Image) -> bool:
    """Compare two grey images of one frame closely enough to tell one text from another."""
    from scipy.ndimage import gaussian_filter, uniform_filter  # slow to import

    size = np.minimum(first.size, second.size).tolist()
    both = [np.asarray(each.resize(size, Image.Resampling.BILINEAR)) for each in (first, second)]
    smooth = gaussian_filter(np.array(both, np.float32), (0, _BLUR, _BLUR))
    a, b = smooth - uniform_filter(smooth, (1, _WINDOW, _WINDOW))
    aa, bb, ab = uniform_filter(np.stack([a * a, b * b, a * b]), (1, _WINDOW, _WINDOW))
    inside = (slice(_WINDOW // 2, -(_WINDOW // 2)),) * 2
    differs = (np.minimum(aa, bb) > _MIN_CONTRAST**2) & (
        ab < _MIN_CORRELATION * np.sqrt(np.abs(aa * bb))
    )
    return bool(differs[inside].sum() <= _WINDOW)


def _has_same_detail_in_overlap(first: Prepared, second: Prepared, forward: Floats) -> bool:
    """Warp the image that has more pixels in the shared part onto the other, and compare that."""
    images = [_for_detail(each.detail) for each in (first, second)]
    ours, theirs = (
        np.diag([*np.divide(each.pixels.shape[1::-1], image.size), 1])
        for each, image in zip((first, second), images, strict=True)
    )
    mapping = np.linalg.inv(theirs) @ forward @ ours
    if abs(np.linalg.det(mapping)) > 1:
        mapping, images = np.linalg.inv(mapping), images[::-1]
    low, high = _shared_box(images[0], images[1], mapping)
    low, high = np.ceil(low + 0.02 * (high - low)), np.floor(high - 0.02 * (high - low))
    size = (high - low).astype(int).tolist()
    shift = np.array([[1, 0, low[0]], [0, 1, low[1]], [0, 0, 1]])
    return _has_same_detail(
        _warped(images[0], shift, size), _warped(images[1], mapping @ shift, size)
    )


def _for_detail(pixels: Pixels) -> Image.Image:
    (grey := Image.fromarray(pixels).convert("L")).thumbnail((_DETAIL_SIDE, _DETAIL_SIDE))
    return grey


def _shared_box(image: Image.Image, other: Image.Image, mapping: Floats) -> Floats:
    """Return the two corners of the part of `image` that `other` shows too."""
    corners = np.linalg.inv(mapping) @ [[0, other.width], [0, other.height], [1, 1]]
    return np.asarray(np.sort(corners[:2]).T.clip(0, image.size))


def _warped(image: Image.Image, matrix: Floats, size: list[int]) -> Image.Image:
    affine = matrix[:2].ravel().tolist()
    return image.transform(
        (size[0], size[1]), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
    )


def merit(picture: Picture | Cutout, options: PixelOptions) -> tuple[int | None, str | None]:
    """Rank a copy: one in colour first, then by its area, in which padding counts against it."""
    pixels, note = decode_whole(picture, _MERIT_SIDE, options)
    if pixels is None:
        return None, note
    area, share = stored_area(picture), _without_padding(pixels).size / pixels.size
    has_colour = np.ptp(pixels, axis=2).mean() > 2
    return int(1000 * has_colour + round(10 * np.log(area * share**2))), note


def _without_padding(pixels: Pixels) -> Pixels:
    """Cut off the rows and columns at the edges that have the colour of a corner."""
    edges = pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]
    if all(np.abs(edge - pixels[0, 0].astype(np.int16)).max() > _PADDING for edge in edges):
        return pixels  # as most images do, so spare them the rest
    red, green, blue = (np.abs(band - band[0, 0]) > _PADDING for band in pixels.astype(np.int16).T)
    differs = (red | green | blue).T
    rows, columns = (np.flatnonzero(differs.any(axis)) for axis in (1, 0))
    if min(len(rows), len(columns)) < MIN_SIDE // 2:
        return pixels
    return pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _overlap(image: Image.Image, other: Image.Image, mapping: Floats) -> tuple[float, Any, Any]:
    """Return the share of `image` that `other` shows too, and both their pixels in that part."""
    low, high = _shared_box(image, other, mapping)
    share = float(np.prod(high - low) / np.prod(image.size))
    low, high = low + 0.03 * (high - low), high - 0.03 * (high - low)
    step = (high - low) / (2 * _GRID)
    grid = np.array([[step[0], 0, low[0]], [0, step[1], low[1]], [0, 0, 1]])

    def sampled(source: Image.Image, matrix: Floats) -> Any:
        return np.asarray(_warped(source, matrix, [2 * _GRID] * 2).reduce(2), np.float32)

    return share, sampled(image, grid), sampled(other, mapping @ grid)


def _tile_correlations(first: Floats, second: Floats) -> Floats:
    """Correlate the detail of two aligned images, in each tile where either has any."""
    from scipy.ndimage import uniform_filter  # slow to import

    grey, side = np.stack([first, second]) @ _LUMA, _GRID // _TILES
    detail = grey - uniform_filter(grey, (1, 9, 9))
    tiles = detail.reshape(2, _TILES, side, _TILES, side).swapaxes(2, 3).reshape(2, _TILES**2, -1)
    tiles = tiles - tiles.mean(2, keepdims=True)
    spread = tiles.std(2)
    correlations = (tiles[0] * tiles[1]).mean(1) / (spread[0] * spread[1] + 1e-3)
    return np.asarray(correlations[spread.max(0) > 3])


def _recoloured(source: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Fit the grey of `target` from the colours of `source`. Return the fit and that grey."""
    colours, grey = source.reshape(-1, 3) / 128 - 1, target @ _LUMA
    terms = np.hstack([np.ones_like(colours[:, :1]), colours, colours**2, colours**3]).astype("f8")
    weights = np.linalg.solve(terms.T @ terms + 1e-3 * np.eye(10), terms.T @ grey.ravel())
    return (terms @ weights).reshape(grey.shape), grey


def sketch_likeness(first: Pixels, second: Pixels) -> Floats:
    """Return how well one sketch of each pair correlates with some crop of the other."""
    best = np.zeros(len(first), np.float32)
    for whole, part in ((first, second), (second, first)):
        crops = (whole.astype(np.float32) @ _crop_matrices()).reshape(len(whole), -1, SKETCH**2)
        centred = part - part.mean(1, keepdims=True, dtype=np.float32)
        lengths = np.sqrt(np.einsum("ijk,ijk->ij", crops, crops) * (centred**2).sum(1)[:, None])
        best = np.maximum(best, ((crops @ centred[..., None])[..., 0] / (lengths + 1)).max(1))
    return best


@cache
def _crop_matrices() -> Floats:
    """Return the linear maps from a sketch to its centred crops and their mirrors, side by side."""

    def along_one_axis(scale: float, shift: float) -> Floats:
        middle = (SKETCH - 1) / 2
        places = ((np.arange(SKETCH) - middle) * scale + middle + shift).clip(0, SKETCH - 1)
        return np.asarray((1 - np.abs(places[:, None] - np.arange(SKETCH))).clip(0))

    matrices = []
    for scale, shifts in ((1, [0]), (0.88, [-0.8, 0, 0.8]), (0.75, [-1.4, -0.7, 0, 0.7, 1.4])):
        for down, across, way in product(shifts, shifts, (1, -1)):
            matrix = np.kron(along_one_axis(scale, down), along_one_axis(scale, across)[::way])
            matrices.append(matrix - matrix.mean(0))
    return np.concatenate(matrices).T.astype(np.float32)
