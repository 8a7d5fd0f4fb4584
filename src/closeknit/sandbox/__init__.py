"""A real Kubernetes control plane on loopback, with stand-in nodes, for the demo and for tests."""

from closeknit.sandbox.binaries import ensure_binaries
from closeknit.sandbox.client import Object
from closeknit.sandbox.cluster import Sandbox
from closeknit.sandbox.errors import ApiError, SandboxError, Unavailable
from closeknit.sandbox.processes import free_port
from closeknit.sandbox.serve import Serve

__all__ = [
    "ApiError",
    "Object",
    "Sandbox",
    "SandboxError",
    "Serve",
    "Unavailable",
    "ensure_binaries",
    "free_port",
]
