"""Every encoding that is read gives back the text that was saved."""

import codecs

import pytest

from closeknit.errors import InputError
from closeknit.files.text import decode_text

UNICODE = [
    *((b"", name) for name in ("utf-8", "utf-16-le", "utf-16-be")),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
]
TEXTS = [
    "",
    "[]",
    "a: é",
    "a: €5",
    "host,leaf\nÅÄÖ,ÅÄÖ\n",
    "# 訓練 обучение 🚀\nkind: Node\n",
    "[ 0.1] \x1b[01;31m\x1b[KXid\x1b[m\x1b[K 79\n",
    "[ 0.1] boot\n" + "\0" * 40 + "[ 0.2] café\n",
]


@pytest.mark.parametrize(("mark", "encoding"), UNICODE)
def test_unicode_is_read_with_or_without_its_mark(mark, encoding):
    assert [decode_text(mark + text.encode(encoding)) for text in TEXTS] == TEXTS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_joined_files_lose_every_mark(encoding):
    assert decode_text("a: é\n".encode(encoding) * 2) == "a: é\n" * 2


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_a_byte_that_is_not_utf8_is_an_error_that_names_its_line(mark):
    with pytest.raises(InputError, match=r"^line 3: not UTF-8 text; save it as UTF-8$"):
        decode_text(mark + b"a: 1\nb: 2\n\xe9: 3\n")


def test_a_log_loses_only_its_invalid_bytes():
    assert decode_text("café ".encode() + b"\xff x\n", "replace") == "café \ufffd x\n"
    assert decode_text("café\n".encode("utf-16") + b"x", "replace") == "café\n\ufffd"
