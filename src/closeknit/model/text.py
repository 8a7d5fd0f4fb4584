"""Small pieces of English that messages share."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

ADMITTED = "Admitted "
"""How closeknit's Admitted condition begins. It is stored, and `migrate --back` looks for it."""
_MAX_QUOTE = 200
_LAST_SPELLABLE_SECOND = 253_402_300_799


def plural(count: int, noun: str) -> str:
    several = re.sub(r"leafs$", "leaves", noun + ("es" if noun.endswith(("ch", "us")) else "s"))
    return f"{count} {noun if count == 1 else several}"


def listing(names: Sequence[str], most: int = 5) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def nodes_are(names: Sequence[str], most: int = 5) -> str:
    return f"Node {names[0]} is" if len(names) == 1 else f"Nodes {listing(names, most)} are"


def dangling(missing: str, referrer: str) -> str:
    return f"{missing}, which {referrer} names, does not exist."


def short_level(label: str) -> str:
    """`rack` for `example.com/rack`."""
    name = label.rpartition("/")[2]
    return "node" if name == "hostname" else name


def clock(seconds: float) -> str:
    """An absolute time, so that a message does not change as time passes."""
    moment = datetime.fromtimestamp(min(seconds, _LAST_SPELLABLE_SECOND), UTC)
    return moment.strftime("%Y-%m-%d %H:%M:%S UTC")


def quote(text: str) -> str:
    """A tool's own words, on one line of bounded length."""
    line = " ".join(text.split())
    return line if len(line) <= _MAX_QUOTE else line[: _MAX_QUOTE - 3] + "..."
