"""Stops the controller at one exact step, so that a kill lands there."""

import re
from contextlib import contextmanager

from closeknit.sandbox import ApiError

TRIAL = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "trial"}}


@contextmanager
def refusing(sandbox, resources, when):
    """The API server refuses chosen writes."""

    def admission(kind, **spec):
        version = "admissionregistration.k8s.io/v1"
        return {"apiVersion": version, "kind": kind, "metadata": {"name": "wire"}, "spec": spec}

    def in_force():
        try:
            sandbox.connection.request(
                "POST", "/api/v1/namespaces/default/configmaps?dryRun=All", TRIAL
            )
        except ApiError as error:
            return "tripped" in str(error)
        return False

    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    matched = [*resources.split(), "configmaps"]
    sandbox.apply(
        admission(
            "ValidatingAdmissionPolicy",
            matchConstraints={"resourceRules": [rule | {"resources": matched}]},
            validations=[
                {"expression": f"object.kind != 'ConfigMap' && !({when})", "message": "tripped"}
            ],
        ),
        admission(
            "ValidatingAdmissionPolicyBinding", policyName="wire", validationActions=["Deny"]
        ),
    )
    sandbox.wait_until(in_force)
    yield
    sandbox.delete("ValidatingAdmissionPolicyBinding", "wire")
    sandbox.wait_until(lambda: not in_force())


def kill_once_refused(stage):
    def since_it_started():
        return re.split("Scheduling the cluster|Standing by", stage.serve.process.output())[-1]

    stage.sandbox.wait_until(lambda: "tripped" in since_it_started())
    stage.serve.kill()
