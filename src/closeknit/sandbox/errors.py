"""The errors that a sandbox raises."""


class SandboxError(Exception):
    """The sandbox could not do what it was asked."""


class Unavailable(SandboxError):
    """The control plane's programs cannot be had on this machine."""


class Unreachable(SandboxError, ConnectionError):
    """The API server did not answer."""


class ApiError(SandboxError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message
