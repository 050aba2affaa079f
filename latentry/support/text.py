"""Decode text files in the encodings that editors and spreadsheets use."""

import re
from contextlib import suppress
from typing import NamedTuple

import filetype
from charset_normalizer import from_bytes

from latentry.errors import SpecError

_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]


class Text(NamedTuple):
    text: str
    is_guess: bool = False  # it is not Unicode, and was read as Windows-1252


def decode_text(data: bytes, source: object, encoding: str | None = None) -> Text:
    """Decode a file's bytes. `encoding` applies if they are not Unicode."""
    # Not left to the library, which mistakes a UTF-8 column of ✓ for Windows-1252.
    for known in filter(None, ("utf-8-sig", encoding)):
        with suppress(UnicodeError):
            if "\0" not in (text := data.decode(known)):
                return Text(text)
    candidates = _ENCODINGS[:-1] if encoding else _ENCODINGS
    for match in from_bytes(
        data, cp_isolation=candidates, threshold=100, preemptive_behaviour=False
    ):
        # A wrong UTF-16 guess has NULs, or no ASCII at all.
        if "\0" not in (text := str(match)) and re.search(r"[\t-~]|^\Z", text):
            return Text(text, is_guess=match.encoding == "cp1252")
    if archive := filetype.archive_match(data):
        raise SpecError(f"{source} is a .{archive.extension} file, not text. Unpack or export it.")
    raise SpecError(
        f"{source} is not text in UTF-8, UTF-16 or {encoding or 'Windows-1252'}. Save it as "
        "UTF-8, or name its encoding (--encoding)."
    )


def guess_warning(subject: object, assumed: str = "Windows-1252 (cp1252)") -> str:
    return (
        f"{subject}: the text is not UTF-8, so it was read as {assumed}. If that garbles it, set "
        "encoding (--encoding), such as cp1251 or gbk."
    )
