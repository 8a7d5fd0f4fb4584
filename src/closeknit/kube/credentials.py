"""Loads the API server's address and credentials, with kubernetes_asyncio's loaders."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from closeknit.kube.errors import KubeError, one_line


@dataclass(frozen=True)
class Credentials:
    """The address of an API server, and what is needed to sign in to it."""

    server: str
    tls: ssl.SSLContext
    authorization: str | None
    server_name: str | None
    proxy: str | None
    namespace: str
    """The current context's namespace."""


async def load_credentials(
    kubeconfig: str | os.PathLike[str] | None, context: str | None = None
) -> Credentials:
    """Look where kubectl looks: the given file, $KUBECONFIG, ~/.kube/config, then the pod.

    Loading again runs exec plugins and reads token files again, which is how tokens are renewed.
    """
    named = os.fspath(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
    source = named or "~/.kube/config"
    found = _existing(source)
    in_pod = not (found or named or context) and "KUBERNETES_SERVICE_HOST" in os.environ
    if not found and not in_pod:
        raise KubeError(f"no kubeconfig at {source}: set KUBECONFIG or pass --kubeconfig")
    settings = Configuration()
    settings.host = ""  # Its default is localhost, which nobody asked for.
    try:
        if in_pod:
            source, namespace = "the pod's service account", "default"
            load_incluster_config(settings, try_refresh_token=False)
        else:
            namespace = await _load_files(found, context, settings)
        return _credentials(settings, namespace)
    except Exception as error:  # The loaders let through whatever a malformed file causes.
        cause = one_line(error) or "its current context is incomplete"
        raise KubeError(f"{source}: not a usable kubeconfig: {cause}") from error


def _existing(paths: str) -> list[str]:
    expanded = (Path(path).expanduser() for path in paths.split(os.pathsep) if path)
    return [str(path) for path in expanded if path.exists()]


async def _load_files(paths: list[str], context: str | None, settings: Configuration) -> str:
    merged = KubeConfigMerger(os.pathsep.join(paths))
    # kubectl takes the first file's current context; the merger would take the last one's.
    contexts = (config.get("current-context") for config in merged.config_files.values())
    context = context or next(filter(None, contexts), None)
    if context is None:
        raise ValueError("current-context is not set")
    loader = KubeConfigLoader(merged.config, active_context=context, config_base_path=None)
    await loader.load_and_set(settings)
    return str((loader.current_context or {})["context"].get("namespace") or "default")


def _credentials(settings: Configuration, namespace: str) -> Credentials:
    server = settings.host or ""
    if not server.startswith(("https://", "http://")):
        raise ValueError("the cluster's server is not an http or https URL")
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Many clusters' authorities lack the extensions that Python 3.13 began to insist on.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not settings.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    token = settings.api_key.get("BearerToken")
    return Credentials(
        server=server,
        tls=tls,
        authorization=token.strip() if token else None,
        server_name=settings.tls_server_name,
        proxy=settings.proxy,
        namespace=namespace,
    )
