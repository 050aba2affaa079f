"""Turn the bytes of a text file into text."""

import codecs

import webencodings

from latentry.errors import SpecError


def decode_text(data: bytes, source: object, encoding: str | None = None) -> str:
    """Decode by the byte-order mark, else by `encoding`, else as UTF-8."""
    name = encoding or "utf-8"
    try:
        fallback = webencodings.Encoding(name, codecs.lookup(name))
        text: str = webencodings.decode(data, fallback, errors="strict")[0]
    except UnicodeError:
        raise not_text(source, encoding) from None
    if "\0" in text:  # UTF-16 without a mark is also valid UTF-8
        raise not_text(source, encoding)
    return text


def not_text(source: object, encoding: str | None) -> SpecError:
    return SpecError(
        f"{source} is not text in {encoding or 'UTF-8'}. Save it as UTF-8. Or, if all the source's "
        "text files are alike, set their encoding (--encoding), such as cp1252, cp1251 or gbk."
    )
