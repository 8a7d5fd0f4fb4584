"""Tells a database's address from a file's name, and spells it without its password."""

import os
import re
from contextlib import suppress
from pathlib import Path

VARIABLE = "CLOSEKNIT_DATABASE"

_URL = re.compile(r"([A-Za-z][\w+.-]*):/+")
_FOR_A_SERVER = re.compile(r"://|:.*@|(^|[\s?&])(password|host|dbname)\s*=")
SQLITE_HEADER = b"SQLite format 3\0"


def is_server(address: str) -> bool:
    """Whether it is meant for a database server, however badly it is written."""
    # Unlike Path's, this test of a file raises no error that would quote the address.
    return bool(_FOR_A_SERVER.search(address)) and not os.path.isfile(address)  # noqa: PTH113


def is_database(address: str) -> bool:
    if is_server(address):
        return True
    with suppress(OSError):  # Whoever reads it as a file reports that.
        if Path(address).is_file():
            with Path(address).open("rb") as file:
                return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
    return False


def printable(address: str) -> str:
    """The address without the parts of a URL that may hold a password."""
    if not is_server(address):
        return address
    scheme = _URL.match(address)
    before, _, place = address.rpartition("@")
    # An `@` after a `?` may be inside a password that is given as a parameter.
    if scheme is None or "?" in before:
        return "the database"
    place = (place if before else place[scheme.end() :]).partition("?")[0]
    plain = re.fullmatch(r"(\[[\da-fA-F:]+\]|[\w.-]*)(:\d{1,5})?(/[\w.-]*)?", place)
    return f"{scheme[1]}://{place}" if plain else "the database"
