"""The probe Workload, by which `serve` learns whether its webhook and policies are in effect."""

from closeknit.apis.kinds import WORKLOAD
from closeknit.kube import Client


async def create_probe(client: Client, namespace: str, **metadata: object) -> None:
    """Send a Workload through the API server's admission as a dry run. Raises if it is refused."""
    spec = {"podSets": [{"name": "main", "count": 0, "template": {}}]}
    probe = {"apiVersion": WORKLOAD.api_version, "kind": WORKLOAD.name, "metadata": metadata}
    await client.create(f"{WORKLOAD.path(namespace)}?dryRun=All", probe | {"spec": spec})
