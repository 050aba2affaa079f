"""Text files, as editors and spreadsheets save them."""

import codecs

from latentry.errors import SpecError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def decode_text(data: bytes, source: object) -> str:
    for encoding in _candidates(data):
        try:
            if "\0" not in (text := data.decode(encoding)):
                return text.lstrip("\ufeff")
        except UnicodeDecodeError:
            continue
    raise SpecError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _candidates(data: bytes) -> list[str]:
    if marked := [encoding for mark, encoding in _MARKS.items() if data.startswith(mark)]:
        return marked[:1]
    if 0 in data[:2]:
        return ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    return ["utf-8", "cp1252"]
