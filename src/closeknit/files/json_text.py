"""Parses a series of JSON values, with the same limits and checks as for YAML."""

import json
import re
from collections import Counter
from typing import Any

import numpy as np

from closeknit.apis.scalars import shown
from closeknit.errors import InputError
from closeknit.files.yaml_text import MAX_DEPTH

_NOT_SPACE = re.compile(r"\S")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


class NotJSON(InputError):
    """The text is not JSON. It may still be YAML, which can also open with a brace."""


def json_documents(text: str) -> list[Any]:
    """The JSON values in a text, in order. Raises InputError."""
    _check_depth(text)
    if "\\ud" in text or "\\uD" in text:
        # Half a surrogate pair cannot be printed. Kubernetes replaces it too.
        text = _ESCAPE.sub(lambda match: match[1] or "\\ufffd", text)
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=str)
    documents, end = [], 0
    while first := _NOT_SPACE.search(text, end):
        try:
            document, end = decoder.raw_decode(text, first.start())
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise NotJSON(f"{where}: not valid JSON: {error.msg.removesuffix(' at')}") from None
        except ValueError:
            raise InputError("a number has too many digits") from None
        documents.append(document)
    return documents


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {shown(key)} is repeated in one object")
    return mapping


def _check_depth(text: str) -> None:
    """Counts the brackets that are outside strings, with no loop in Python."""
    data = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    if (opens.astype(np.int8) * 2 - 1).cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise InputError(f"nesting passes the limit of {MAX_DEPTH} levels")
