"""The errors that users' input can cause."""


class InputError(Exception):
    """Input that cannot be used. The message is one line that names the file, object and field."""


class Forbidden(InputError):
    """The user's rights on the cluster do not reach that far."""
