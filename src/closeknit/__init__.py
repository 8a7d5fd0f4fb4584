"""closeknit: a topology-aware GPU gang scheduler for Kubernetes.

The names in `__all__` are the whole public Python API. docs/commands.md describes them.
"""

from typing import TYPE_CHECKING, Any

from closeknit.errors import InputError

if TYPE_CHECKING:
    from closeknit.planner.api import plan, snapshot, why

__all__ = ["InputError", "plan", "snapshot", "why"]


def __getattr__(name: str) -> Any:
    """Loads the planner on first use, so that `closeknit --help` does not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'closeknit' has no attribute {name!r}")
    import closeknit.planner.api as api

    return getattr(api, name)
