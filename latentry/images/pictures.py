"""Encode Pillow images as file bytes and data URIs."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from latentry.images.color import to_rgb
from latentry.images.decode import Cutout, Pixels


def image_bytes(image: Image.Image, format_: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format_, **options)
    return buffer.getvalue()


def data_uri(data: bytes, format_: str) -> str:
    return f"data:image/{format_};base64,{base64.b64encode(data).decode()}"


def thumbnail_uri(pixels: Any, side: int, quality: int = 60) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((side, side), reducing_gap=1)
    return data_uri(image_bytes(image, "webp", quality=quality, method=0), "webp")


def in_context(cutout: Cutout, side: int, is_whole: bool) -> Pixels:
    """Draw a box's outline on its image, or on the part around it, at most `side` pixels a side."""
    (left, top, right, bottom), image = cutout.corners, cutout.image
    reach = max(image.size) if is_whole else max(right - left, bottom - top) // 2 + 8
    x, y = max(left - reach, 0), max(top - reach, 0)
    area = x, y, min(right + reach, image.width), min(bottom + reach, image.height)
    picture = to_rgb(image.crop(area), color_profiles=True)
    scale = side / max(picture.size)
    picture = picture.resize(
        (max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)),
        reducing_gap=2,
    )
    corners = np.array([left - x, top - y, right - x, bottom - y]) * scale
    for colour, grown in (("black", 3), ("yellow", 2)):  # visible on any background
        outline = corners + np.array([-grown, -grown, grown, grown])
        ImageDraw.Draw(picture).rectangle(outline.tolist(), outline=colour, width=2)
    return np.asarray(picture)
