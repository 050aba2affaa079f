"""Encode Pillow images as file bytes and data URIs."""

import base64
import io

from PIL import Image


def image_bytes(image: Image.Image, format_: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format_, **options)
    return buffer.getvalue()


def data_uri(data: bytes, format_: str) -> str:
    return f"data:image/{format_};base64,{base64.b64encode(data).decode()}"
