"""The decoder's corrections. Each changes the digest of the files that it affects, and no others.

Latents are cached by that digest, so those files are encoded again.
"""

import io
from collections.abc import Callable
from typing import IO

from PIL import Image

from latentry.images.color import is_misnamed_srgb
from latentry.images.decode import pillow_settings
from latentry.images.samples import has_undeclared_band, is_white_zero
from latentry.images.sniff import HEAD_BYTES, image_format
from latentry.support.digests import digest_bytes, digest_stream, digest_values

# The names are part of digests. A test may read only the header.
CORRECTIONS: dict[str, Callable[[Image.Image], bool]] = {
    "deep WhiteIsZero": is_white_zero,
    "linear sRGB profile": lambda image: is_misnamed_srgb(image.info.get("icc_profile")),
    "undeclared fourth band": has_undeclared_band,
}

# Bytes that mark a colour profile. JPEG and PNG are the commonest, so each gets only one search.
_SIGNS = {"JPEG": (b"ICC_PROFILE",), "PNG": (b"iCCP",)}
_OTHER_SIGNS = (b"ICC_PROFILE", b"iCCP", b"ICCP", b"colrprof")
SMALL_FILE = 1 << 22


def file_digest(content: bytes | IO[bytes]) -> str:
    """Return the digest of an image file's content, or of a seekable stream of it."""
    stream = io.BytesIO(content) if isinstance(content, bytes) else content
    stream.seek(0)
    head = stream.read(SMALL_FILE)
    is_whole = len(head) < SMALL_FILE
    format_, names = image_format(head[:HEAD_BYTES]), []
    # Most files can be ruled out much faster than Pillow opens them.
    signs = _SIGNS.get(str(format_), _OTHER_SIGNS)
    if format_ and (format_ == "TIFF" or not is_whole or any(sign in head for sign in signs)):
        stream.seek(0)
        names = _affecting(stream, format_)
    stream.seek(0)
    digest = digest_bytes(head) if is_whole else digest_stream(stream)
    return digest_values(digest, *names) if names else digest


@pillow_settings()
def _affecting(stream: IO[bytes], format_: str) -> list[str]:
    try:
        image = Image.open(stream, formats=[format_])
        return [name for name, affects in CORRECTIONS.items() if affects(image)]
    except Exception:  # decoding rejects it, with the reason
        return []
