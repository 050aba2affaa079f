"""Captions: the text of `a.txt` beside `a.png`."""

import re
from collections.abc import Sequence

import pyarrow as pa

from latentry.sources.entries import INFERRED_PREFIX, METADATA_PREFIX, Scan, path_id
from latentry.support.messages import counted, some
from latentry.support.text import decode_text

CAPTION = "caption"
CAPTION_SUFFIXES = (".txt", ".caption")

_NUMBERS = re.compile(r"[-+0-9.e\s]*")


def add_captions(
    scan: Scan, files: Sequence[tuple[str, bytes] | None], encoding: str | None
) -> None:
    """Add the column `caption`. `files` has the name and content of each row's caption file."""
    if not any(files):
        return
    texts = [decode_text(file[1], path_id(file[0]), encoding) if file else None for file in files]
    captions = pa.array([text and text.strip() for text in texts], pa.string())
    scan.table = scan.table.append_column(INFERRED_PREFIX + CAPTION, captions)
    scan.has_text = True
    if any(texts) and all(_NUMBERS.fullmatch(text) for text in texts if text):
        scan.warnings.append(
            "The text files beside the images hold only numbers, as YOLO's boxes do. They are "
            "stored as the column caption, unless you set boxes (--boxes)."
        )


def warn_of_overruled_captions(scan: Scan) -> None:
    """Warn about images whose caption file differs from the metadata's column."""
    names = "id", INFERRED_PREFIX + CAPTION, METADATA_PREFIX + CAPTION
    rows = zip(*(scan.table[name].to_pylist() for name in names), strict=True)
    if ids := [id_ for id_, in_file, used in rows if in_file and in_file != str(used).strip()]:
        scan.warn_of(ids, "its caption file is not used")
        scan.warnings.append(
            "The metadata has a column caption that differs, so the caption file of "
            f"{counted(len(ids), 'image')} is not used: {some(ids, 3)}. To use the files, rename "
            "or remove that column in its table."
        )
