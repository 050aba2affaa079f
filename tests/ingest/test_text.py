"""Text files decode to the characters that were saved."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentry import SpecError
from latentry.support.text import decode_text

WESTERN = ["Café", "Straße", "€", "5°", "½", "“x”", "©", "µm", "007", "cat"]
OTHER = ["猫", "собака", "😀", "قطة", "Łódź", "№", "→", "✓"]
MARKED = ["utf-8-sig", "utf-16"]


@settings(max_examples=300)
@given(st.sampled_from([*MARKED, "utf-8", "utf-16-be", "cp1252"]), st.integers(1, 30), st.data())
def test_a_mark_decides_then_the_stated_encoding_then_utf_8(encoding, repeats, data):
    words = st.sampled_from(WESTERN + OTHER * (encoding != "cp1252"))
    cells = data.draw(st.lists(words, min_size=1, max_size=3)) * repeats
    text = "file,note\r\n" + "".join(f"{n}.png,{cell}\r\n" for n, cell in enumerate(cells))
    stated = {"utf-8": [None, encoding]}.get(encoding, [encoding])
    for name in [None, "gbk", encoding] if encoding in MARKED else stated:
        assert decode_text(text.encode(encoding), "a.csv", name) == text


def test_a_stated_encoding_is_used_although_the_bytes_are_valid_utf_8():
    assert decode_text("猫".encode("gbk"), "a.txt", "gbk") == "猫"


@pytest.mark.parametrize("encoding", ["shift_jis", "cp1251", "utf-16-le", "utf-32"])
def test_other_bytes_are_refused_by_name(encoding):
    with pytest.raises(SpecError, match=r"a\.csv .*encoding"):
        decode_text("id,name\n1,собака\n".encode(encoding), "a.csv")
