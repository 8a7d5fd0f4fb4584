"""The errors of requests to the API server. Every message is one line."""

import msgspec


class KubeError(Exception):
    """The kubeconfig is unusable, or the API server gave no answer."""

    @property
    def refused(self) -> bool:
        """Whether the server has a standing objection, which trying again will not mend."""
        return False


class ApiError(KubeError):
    """The API server answered with a failure."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(one_line(message))
        self.status = status
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.status == 429 or self.status >= 500

    @property
    def refused(self) -> bool:
        return not self.transient and self.status not in (401, 404, 409, 410)


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


def one_line(text: object) -> str:
    return " ".join(str(text).split())


def api_error(body: bytes, status: int = 0, retry_after: str = "") -> ApiError:
    """Read a Status object, or whatever a proxy sent in its place."""
    try:
        parsed = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        parsed = _Status(message=body[:200].decode(errors="replace"))
    status = status or parsed.code
    delay = float(retry_after) if retry_after.isdecimal() else None
    return ApiError(status, parsed.message or f"HTTP {status}", delay)
