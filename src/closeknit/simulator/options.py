"""Parses options that are written `name=value,name=value`."""

import re
from typing import TypeVar

import msgspec

from closeknit.errors import InputError

T = TypeVar("T")


def parse_options(text: str, kind: type[T], example: str) -> T:
    given = dict(each.strip().partition("=")[::2] for each in text.split(",") if each)
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = re.sub(r"Object (contains )?|\$\.", "", str(error))
        raise InputError(f"{problem}; write it as {example}") from None
