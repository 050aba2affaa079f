"""Encode Pillow images as file bytes and data URIs."""

import base64
import io
from typing import Any

from PIL import Image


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
