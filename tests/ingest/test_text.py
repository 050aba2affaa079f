"""Text files decode to the characters that were saved."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentry import SpecError
from latentry.support.text import decode_text

WESTERN = ["Café", "Straße", "€", "5°", "½", "“x”", "©", "µm", "007", "cat"]
OTHER = ["猫", "собака", "😀", "قطة", "Łódź", "№", "→", "✓"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@settings(max_examples=300)
@given(st.sampled_from([*UNICODE, "cp1252"]), st.integers(1, 30), st.data())
def test_tables_in_every_supported_encoding(encoding, repeats, data):
    words = st.sampled_from(WESTERN + OTHER * (encoding in UNICODE))
    cells = data.draw(st.lists(words, min_size=1, max_size=3)) * repeats
    text = "file,note\r\n" + "".join(f"{n}.png,{cell}\r\n" for n, cell in enumerate(cells))
    assert decode_text(text.encode(encoding), "a.csv").text == text


@pytest.mark.parametrize("data", ["id,name\n1,猫、犬\n".encode("shift_jis") * 2, b"a,b\n1,2\n\0\0"])
def test_other_bytes_are_refused_by_name(data):
    with pytest.raises(SpecError, match=r"a\.csv is not text.*Save it as UTF-8"):
        decode_text(data, "a.csv")
