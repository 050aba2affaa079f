"""Detect a file's type from its first bytes, regardless of its name."""

import re

HEAD_BYTES = 1024

_IMAGES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PPM": rb"P[1-6]\s+(#[^\n]*\n\s*)*[0-9]+\s+[0-9]+\s",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1.{4,24}avi[fs])",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
}
_IMPOSTORS = {
    "empty": rb"\Z",
    "a Git LFS pointer, not the data: run git lfs pull": rb"version https://git-lfs",
    "an HTML page, not the data: check the link it came from": (
        rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)*<(!doctype html|html|head|body)"
    ),
}


def _first_match(patterns: dict[str, bytes], head: bytes) -> str | None:
    matches = (name for name, pattern in patterns.items() if re.match(pattern, head, re.DOTALL))
    return next(matches, None)


def image_format(data: bytes) -> str | None:
    """Return Pillow's name for the format, or None if Latentry does not decode it."""
    return _first_match(_IMAGES, data[:HEAD_BYTES])


def failed_download(data: bytes) -> str | None:
    """Describe what a failed download left instead of the data, or return None.

    The description completes the phrase "the file is".
    """
    return _first_match(_IMPOSTORS, data[:HEAD_BYTES])
