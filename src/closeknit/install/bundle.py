"""The whole installation: every object that runs closeknit inside a cluster."""

from collections.abc import Iterable
from itertools import chain

import yaml
from msgspec.structs import replace

from closeknit.apis import autoscaling, kinds
from closeknit.apis.keys import KUEUE_LEASE
from closeknit.apis.version_upgrade import CONVERTED
from closeknit.files.yaml_text import needs_quotes
from closeknit.install.admission_policies import admission_policies
from closeknit.install.agent import agent_installation
from closeknit.install.builders import account, grant, manifest, moved, rule, rules_for
from closeknit.install.controller import Choices, controller_installation
from closeknit.install.crds import WITH_STATUS, Manifest, definitions
from closeknit.install.recorder import (
    RECORDER,
    recorder_account,
    recorder_on_server,
    recorder_on_volume,
)
from closeknit.install.roles import user_roles
from closeknit.install.verification import VERIFICATION, verification_installation
from closeknit.install.webhooks import NAME, SECRET, service_target, webhook_configuration
from closeknit.jobs.versions import checked_kinds, crd_name

_SWITCHES = {
    "kueue-crds": "kueue_crds",
    "agent": "agent",
    "recorder": "recorder",
    "recorder-sqlite": "records_on_volume",
    "recorder-postgresql": "records_on_server",
}
"""The parts that may be left out, each with the field of `Choices` that says so."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "'" if needs_quotes(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(manifests: Iterable[Manifest]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, width=100)


def installation(choices: Choices | None = None) -> list[Manifest]:
    """Every object, in an order that can be applied. Helm creates the namespace by itself."""
    choices = choices or Choices()
    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": choices.namespace}}
    return [home, *chain.from_iterable(chosen_parts(choices).values())]


def chosen_parts(choices: Choices) -> dict[str, list[Manifest]]:
    """The parts of the installation that these choices turn on."""
    return {
        name: manifests
        for name, manifests in parts(choices).items()
        if name not in _SWITCHES or getattr(choices, _SWITCHES[name])
    }


def recorder_alone(choices: Choices) -> list[Manifest]:
    """The namespace and the recorder, for a cluster that Kueue schedules."""
    home, *rest = installation(replace(choices, recorder=True))
    return [home, *(each for each in rest if each["metadata"]["name"] == RECORDER)]


def parts(choices: Choices) -> dict[str, list[Manifest]]:
    """The objects, by the chart template that holds them, with the parts that may be left out.

    The controller itself adds its certificate to the webhooks.
    """
    crds, user = definitions(), account(choices.namespace)
    everything = {
        "kueue-crds": [each for each in crds if each["spec"]["group"] == kinds.KUEUE_GROUP],
        "crds": [each for each in crds if each["spec"]["group"] != kinds.KUEUE_GROUP],
        "account": [
            manifest("v1", "ServiceAccount"),
            *grant("ClusterRole", _cluster_rules()),
            *grant("Role", _namespace_rules()),
        ],
        "roles": user_roles(),
        "verification": verification_installation(),
        "controller": controller_installation(choices),
        "agent": agent_installation(choices),
        "recorder": recorder_account(),
        "recorder-sqlite": recorder_on_volume(choices),
        "recorder-postgresql": recorder_on_server(choices),
        "guards": admission_policies(user),
        "webhooks": [webhook_configuration(service_target(choices.namespace), user)],
    }
    return {
        name: [moved(each, choices.namespace) for each in manifests]
        for name, manifests in everything.items()
    }


def _cluster_rules() -> list[Manifest]:
    jobs = kinds.job_kinds()
    crds = " ".join(map(crd_name, checked_kinds()))
    webhooks = ["mutatingwebhookconfigurations"]
    policies = ["validatingadmissionpolicies", "validatingadmissionpolicybindings"]
    policy_names = " ".join(
        dict.fromkeys(each["metadata"]["name"] for each in admission_policies(NAME))
    )
    return [
        *rules_for((*kinds.KINDS, *kinds.in_house()), "list watch"),
        *rules_for([*jobs, kinds.POD], "patch"),
        *rules_for(jobs, "get"),
        # To set its phase, for which it has no subresource.
        *rules_for([kinds.VOLCANO_POD_GROUP], "patch"),
        *rules_for([kinds.POD], "delete"),
        *rules_for([kinds.WORKLOAD], "get create patch delete"),
        *rules_for([autoscaling.REQUEST], "list watch create delete"),
        *rules_for([autoscaling.POD_TEMPLATE], "create patch delete"),
        *rules_for([kinds.JOB, kinds.POD, kinds.POD_GROUP, *WITH_STATUS], "patch", "/status"),
        # To suspend one that waits for its user, which KubeRay would not.
        *rules_for([kinds.RAY_JOB], "patch", "/status"),
        # To tell whether an operator is too old.
        rule("apiextensions.k8s.io", ["customresourcedefinitions"], "list watch", crds),
        # To convert v1beta1 in Kueue's place.
        rule(
            "apiextensions.k8s.io",
            ["customresourcedefinitions"],
            "get list watch patch",
            " ".join(CONVERTED),
        ),
        # To remove Kueue's finalizers, and to stand aside while it runs.
        *rules_for([kinds.CLUSTER_QUEUE, kinds.FLAVOR, kinds.TOPOLOGY], "patch"),
        *rules_for([kinds.ADMISSION_CHECK], "patch"),
        rule("coordination.k8s.io", ["leases"], "list watch", KUEUE_LEASE),
        rule("", ["nodes", "namespaces"], "get"),
        rule("", ["nodes/status"], "patch"),
        rule("scheduling.k8s.io", ["priorityclasses"], "get", VERIFICATION),
        rule("", ["events", "pods/eviction"], "create"),
        rule("authentication.k8s.io", ["tokenreviews"], "create"),
        rule("authorization.k8s.io", ["subjectaccessreviews"], "create"),
        rule("admissionregistration.k8s.io", webhooks, "get patch", NAME),
        rule("admissionregistration.k8s.io", policies, "get", policy_names),
    ]


def _namespace_rules() -> list[Manifest]:
    # A right to create cannot be limited to one name.
    return [
        rule("", ["secrets"], "create"),
        rule("", ["secrets"], "get patch", SECRET),
        rule("coordination.k8s.io", ["leases"], "create"),
        rule("coordination.k8s.io", ["leases"], "get patch", NAME),
    ]
