"""A file gives the same text however an editor or a shell saved it."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_toolkit.errors import InputError
from ci_toolkit.textfile import decode, read_text, write_atomically

TEXTS = ["", "a", "six\n", "é", "name: Zoë\n", "# “why” costs €5\n", "# coding: koi8-r\n# ñ\n"]
SAVED = {
    **{name: (b"", name) for name in ("utf-8", "cp1252")},
    "utf-8 marked": (codecs.BOM_UTF8, "utf-8"),
    "powershell": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16-be marked": (codecs.BOM_UTF16_BE, "utf-16-be"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_each_encoding_and_line_end_gives_the_same_text(tmp_path, saved):
    mark, encoding = SAVED[saved]
    for text in TEXTS:
        for end in ("\n", "\r\n", "\r"):
            (tmp_path / "file").write_bytes(mark + text.replace("\n", end).encode(encoding))
            assert read_text(tmp_path / "file") == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf_8_is_never_taken_for_anything_else(text):
    assert "".join(decode([text.encode()])) == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x7fELF\2\1\1\0\0", "not a text file"),
        ("no mark".encode("utf-16-le"), "not a text file"),
        (b"#" * 101, "limit of 100 bytes"),
    ],
    ids=["program", "unmarked", "large"],
)
def test_what_is_no_small_text_is_refused(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=f"file: .*{cause}"):
        read_text(tmp_path / "file", limit=100)


def test_a_failed_write_leaves_the_old_content_and_nothing_else(tmp_path):
    write_atomically(tmp_path / "file", "old")
    with pytest.raises(TypeError):
        write_atomically(tmp_path / "file", None)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
