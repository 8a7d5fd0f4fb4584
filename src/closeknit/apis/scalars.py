"""Parses quantities, durations, times and booleans as Kubernetes writes them."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from closeknit.errors import InputError
from closeknit.model import CPU, FrozenMap, Resources

Quantity: TypeAlias = str | int | float

_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))"
    r"(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]{1,2}))?"
)
_SUFFIXES = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate("num kMGTPE", -3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_MAX_AMOUNT = 2**63 - 1

_SPAN = r"([0-9]{1,12}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)"
DURATION_PATTERN = f"^(0|({_SPAN})+)$"
DURATION_HINT = "a duration such as 90s, 10m or 1h30m"
TIME_HINT = "a time with its zone, such as 2026-01-31T15:00:00Z"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}

_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


class FieldError(InputError, ValueError):
    """A bad value in one field. The caller that knows the object's name adds it."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)


def shown(value: object) -> str:
    """A user's value, quoted and cut short enough for a one-line message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


@lru_cache(maxsize=4096)
def _exact(text: str) -> Fraction | None:
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        return None
    number, suffix, exponent = match.groups()
    return Fraction(number) * (_SUFFIXES[suffix] if suffix else Fraction(10) ** int(exponent or 0))


def parse_quantity(value: Quantity, field: str) -> Fraction:
    exact = _exact(str(value))
    if exact is None:
        raise FieldError(field, f"{shown(value)} is not a quantity such as 8, 500m or 64Gi")
    if not 0 <= exact <= _MAX_AMOUNT:
        raise FieldError(field, f"{shown(value)} is {'negative' if exact < 0 else 'too large'}")
    return exact


@lru_cache(maxsize=4096)
def _thousandths(value: Quantity) -> int:
    return math.ceil(parse_quantity(value, "") * 1000)


def thousandths(quantities: Mapping[str, Quantity], field: str) -> dict[str, int]:
    """Each amount at the precision that the API server keeps, so that sums are exact."""
    amounts = {}
    for name, value in quantities.items():
        try:
            amounts[name] = _thousandths(value)
        except FieldError as error:
            raise FieldError(f"{field}[{name}]", str(error)) from None
    return amounts


def in_units(resource: str, amount: int) -> int:
    """Convert thousandths to the model's units: millicores for CPU, and whole units otherwise."""
    return min(amount if resource == CPU else -(-amount // 1000), _MAX_AMOUNT)


def to_resources(amounts: Mapping[str, int]) -> Resources:
    """Convert thousandths to the model's resources, leaving out amounts of zero."""
    return FrozenMap({name: in_units(name, amount) for name, amount in amounts.items() if amount})


def parse_duration(text: str, field: str) -> float:
    if not re.fullmatch(DURATION_PATTERN, text):
        raise FieldError(field, f"{shown(text)} is not {DURATION_HINT}")
    return sum((float(number) * _SECONDS[unit] for number, unit in re.findall(_SPAN, text)), 0.0)


def parse_time(text: str, field: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise FieldError(field, f"{shown(text)} is not {TIME_HINT}")
    return moment.timestamp()


def to_time(seconds: float) -> datetime:
    """A Unix time as the API server keeps it: in whole seconds, and no later than the year 9999."""
    return datetime.fromtimestamp(min(max(int(seconds), 0), 253_402_300_799), UTC)


def to_seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def parse_boolean(text: str, field: str) -> bool:
    if text not in _BOOLEANS:
        raise FieldError(field, f'{shown(text)} is not a boolean; write "true" or "false"')
    return _BOOLEANS[text]


def parse_count(text: str, field: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,10}", text) or not 0 < int(text) < 2**31:
        raise FieldError(field, f"{shown(text)} is not a whole number above zero")
    return int(text)
