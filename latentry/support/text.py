"""Decode text files in the encodings that editors and spreadsheets use."""

import io
import re

import filetype
from charset_normalizer import from_bytes

from latentry.errors import SpecError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]


def open_text(data: bytes, source: object) -> io.TextIOWrapper:
    """Return a seekable text stream over a file's bytes, with line endings unchanged."""
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    # Try UTF-8 first: the library prefers decodings that look like prose, so it mistakes a UTF-8
    # column of ✓ for Windows-1252. A wrong UTF-16 guess has NULs, or no ASCII at all.
    for match in sorted(matches, key=lambda match: match.encoding != "utf_8"):
        if "\0" not in (text := str(match)) and re.search(r"[\t-~]|^\Z", text):
            return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    if archive := filetype.archive_match(data):
        raise SpecError(f"{source} is a .{archive.extension} file, not text. Unpack or export it.")
    raise SpecError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
