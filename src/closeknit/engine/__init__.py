"""Every scheduling decision. It has no I/O, no clock and no Kubernetes types."""

from closeknit.engine.engine import Engine, Fact

__all__ = ["Engine", "Fact"]
