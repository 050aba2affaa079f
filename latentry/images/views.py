"""Decode an image once, and cut its views from it, in its bucket if the set has buckets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from latentry.images.decode import Cutout, Picture, Pixels, decode, decode_with
from latentry.images.previews import first_previews
from latentry.images.resize import Convert, Place, crop_corner, fit, resized_extent
from latentry.images.samples import PixelOptions
from latentry.schemas.framing import FLIP, PLAIN, Size
from latentry.schemas.latent_key import LatentKey
from latentry.support.digests import id_hashes


class Geometry(NamedTuple):
    """A view's sizes and crop position. Fields are named like their columns, height first."""

    bucket: Size
    original_size: Size
    crop_offset: Size  # in the resized image, after any flip


class Frame(NamedTuple):
    """The pixels of one view."""

    pixels: Pixels
    geometry: Geometry | None = None  # with buckets
    previews: Sequence[bytes] = ()


Frames = tuple[list[Frame] | None, str | None]  # like `Decoded`


def decode_views(
    picture: Picture | Image.Image | Cutout,
    digest: str,
    key: LatentKey,
    views: Sequence[str],
    options: PixelOptions,
) -> Frames:
    """Return the named views of an image. Its `digest` seeds the crops."""
    if key.has_plain_pixels:
        return oriented_views(*decode(picture, key.recipe, options), views)

    def render(image: Image.Image, convert: Convert) -> list[Frame]:
        recipe, original = key.recipe, (image.height, image.width)
        if key.buckets:
            recipe = recipe.model_copy(update={"size": key.buckets.size_for(*original)})
        places = {view: _place(digest, view) for view in views}
        crops = {at: np.asarray(fit(image, recipe, convert, at)) for at in set(places.values())}
        frames = []
        for view in views:
            left, top = crop_corner(image.size, recipe, places[view])
            if (view == FLIP) != recipe.mirror:
                left = resized_extent(image.size, recipe)[0] - recipe.size[1] - left
            geometry = Geometry(recipe.size, original, (top, left)) if key.buckets else None
            frames.append(Frame(_oriented(crops[places[view]], view), geometry))
        return frames

    # A JPEG that is decoded at a fraction of its size would lose its original size.
    opening = key.recipe.model_copy(update={"fast": False}) if key.buckets else key.recipe
    return decode_with(render, picture, opening, options)


def views_with_previews(
    picture: Picture | Cutout,
    digest: str,
    key: LatentKey,
    views: Sequence[str],
    options: PixelOptions,
    previews: int,
) -> Frames:
    """Like `decode_views`. The plain view also gets the first `previews` kinds of preview."""
    frames, note = decode_views(picture, digest, key, views, options)
    if frames and previews and views[0] == PLAIN:
        frames[0] = frames[0]._replace(previews=first_previews(frames[0].pixels, previews))
    return frames, note


def oriented_views(pixels: Pixels | None, note: str | None, views: Sequence[str]) -> Frames:
    return None if pixels is None else [Frame(_oriented(pixels, view)) for view in views], note


def _oriented(pixels: Pixels, view: str) -> Pixels:
    return pixels[:, ::-1] if view == FLIP else pixels


def _place(digest: str, view: str) -> Place | None:
    if view in (PLAIN, FLIP):
        return None
    across, down = (id_hashes([f"{digest} x", f"{digest} y"], view) >> np.uint64(32)) / 2**32
    return float(across), float(down)
