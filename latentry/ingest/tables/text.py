"""Text files, as editors and spreadsheets save them."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager

from latentry.errors import SpecError
from latentry.store.fs.location import Location

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


class TextFile:
    """Finds the encoding once, by trying each on the whole file, and never holds it all."""

    def __init__(self, file: Location) -> None:
        self.file = file
        with file.open() as stream:
            start = stream.read(4)
        for self.encoding in _candidates(start):
            if self._decodes():
                return
        raise SpecError(f"{file} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")

    @contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        with io.TextIOWrapper(self.file.open(), self.encoding, newline="") as text:
            yield text

    def read(self, size: int = -1) -> str:
        with self.open() as text:
            return text.read(size)

    def _decodes(self) -> bool:
        try:
            with self.open() as text:
                return not any("\0" in chunk for chunk in iter(lambda: text.read(1 << 20), ""))
        except UnicodeError:
            return False


def _candidates(start: bytes) -> list[str]:
    if marked := [encoding for mark, encoding in _MARKS.items() if start.startswith(mark)]:
        return marked[:1]
    if 0 in start[:2]:
        return ["utf-16-be" if start[0] == 0 else "utf-16-le"]
    return ["utf-8", "cp1252"]
