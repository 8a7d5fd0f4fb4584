"""The tests' sandbox, whose controllers have only the rights that the installation gives."""

import json

from closeknit.install.admission_policies import PROBE
from closeknit.install.bundle import installation
from closeknit.sandbox import ApiError, Sandbox, objects
from closeknit.sandbox.client import Client
from closeknit.sandbox.connection import Connection

ACCOUNT = ("closeknit", "closeknit-system")
REFUSED = 'User "system:serviceaccount:closeknit-system:closeknit" cannot'
_LEFT_OUT = ("CustomResourceDefinition", "Deployment", "DaemonSet", "PodDisruptionBudget")


class Confined(Sandbox):
    _account = None
    restarted = False
    """An API server that has just started refuses everybody until it has read the roles."""

    def restart_api_server(self):
        super().restart_api_server()
        self.restarted = True

    def serve(self, *flags, kubeconfig=None, **options):
        return super().serve(*flags, kubeconfig=kubeconfig or self.install(), **options)

    def install(self):
        """All but the pods and the Service's webhooks, which need a network. Gives a kubeconfig."""
        if self._account is None:
            self.install_crds()
            *rest, webhooks = (each for each in installation() if each["kind"] not in _LEFT_OUT)
            self.apply(rest, webhooks | {"webhooks": []})
            self._account = self.kubeconfig_for(*ACCOUNT)
        return self._account

    def user(self, name, *roles, namespace="default"):
        """A client that has those ClusterRoles in one namespace."""
        meta = {"name": name, "namespace": namespace}
        self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": meta})
        rbac = "rbac.authorization.k8s.io"
        for role in roles:
            self.create(
                {
                    "apiVersion": f"{rbac}/v1",
                    "kind": "RoleBinding",
                    "metadata": meta | {"name": f"{name}-{role}"},
                    "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": role},
                    "subjects": [{"kind": "ServiceAccount", **meta}],
                }
            )
        (user,) = json.loads(self.kubeconfig_for(name, namespace).read_text())["users"]
        client = Client()
        client.connection = Connection(
            self.plane.port, self.plane.certificate, user["user"]["token"]
        )
        self._cleanup.callback(client.connection.close)
        return client

    def is_guarded(self):
        probe = objects.kueue("Workload", PROBE, spec={"podSets": []})
        path = self.resource("Workload").path("default")
        try:
            self.connection.request("POST", f"{path}?dryRun=All", probe)
        except ApiError as error:
            return "are in force" in str(error)
        return False

    def reset(self):
        """Also fails where a controller lacked a right."""
        logs = [] if self.restarted else [each.process.output() for each in self._serves]
        served, self._account = bool(self._serves or self._account), None
        super().reset()
        self.restarted = False
        if served:  # The API server takes up to a second to forget a policy.
            self.wait_until(lambda: not self.is_guarded(), "the admission policies to go")
        lines = (line for log in logs for line in log.splitlines())
        lacked = [line for line in lines if REFUSED in line.replace('\\"', '"')]
        assert not lacked, f"the installation lacks a right: {lacked[0]}"
