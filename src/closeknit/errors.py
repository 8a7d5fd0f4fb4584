"""The errors that users' input can cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Input that cannot be used. The message is one line that names the file, object and field."""


class Forbidden(InputError):
    """The user lacks the rights on the cluster that a command needs."""


class NoSuchJob(InputError):
    """No job of that name waits or runs."""


@contextmanager
def in_file(name: object) -> Iterator[None]:
    """Put the name of a file before any InputError or OSError that using it causes."""
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from None
