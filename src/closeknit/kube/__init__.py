"""A small Kubernetes API client. It moves JSON bytes; callers decode only the fields they use."""

from closeknit.kube.client import Client, connect
from closeknit.kube.errors import ApiError, KubeError
from closeknit.kube.fence import Fence
from closeknit.kube.reflector import EventHandler, Reflector

__all__ = ["ApiError", "Client", "EventHandler", "Fence", "KubeError", "Reflector", "connect"]
