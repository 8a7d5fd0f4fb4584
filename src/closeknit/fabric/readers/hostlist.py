"""Expands Slurm's host lists, such as `node[01-08]`."""

import itertools
import math
import re

from closeknit.apis.scalars import shown
from closeknit.errors import InputError

MAX_HOSTS = 200_000

_NAME = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def expand(text: str) -> list[str]:
    """The names in a list: `a01, a02, b1x3, b2x3` for `a[01-02],b[1,2]x3`. Raises InputError."""
    if _NAME.sub("", text).strip(", \t"):
        raise InputError(f"{shown(text)} has a bracket with no partner")
    names: list[str] = []
    for name in _NAME.findall(text):
        parts = re.split(r"\[(.*?)\]", name)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        if len(names) + math.prod(map(len, choices)) > MAX_HOSTS:
            raise InputError(f"{shown(text)} names more than {MAX_HOSTS:,} hosts")
        names += map("".join, itertools.product(*choices))
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(f"{shown(f'[{ranges}]')} is not a range such as [01-08,12]")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(numbers) + len(span) > MAX_HOSTS:
            raise InputError(f"{shown(f'[{ranges}]')} names more than {MAX_HOSTS:,} hosts")
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers
