"""Converts AdmissionChecks and ProvisioningRequestConfigs to the model. Raises FieldError."""

from closeknit.apis import keys, kinds
from closeknit.apis import kueue as wire
from closeknit.convert.objects.topology_requests import check_label_key
from closeknit.model import FrozenMap
from closeknit.model.admission_checks import AdmissionCheck, ProvisioningConfig
from closeknit.model.text import quote

PROVISIONING = f"{keys.KUEUE}provisioning-request"
"""The `controllerName` of the checks that closeknit itself answers."""
_MULTIKUEUE = f"{keys.KUEUE}multikueue"


def to_admission_check(obj: wire.AdmissionCheck) -> AdmissionCheck:
    name, controller = obj.metadata.name, obj.spec.controller_name
    if controller == _MULTIKUEUE:
        return AdmissionCheck(name, "is MultiKueue's, which closeknit does not run")
    if controller == PROVISIONING:
        ref, kind = obj.spec.parameters or wire.ParametersRef(), kinds.PROVISIONING_CONFIG
        if ref.name and (ref.api_group, ref.kind) == (kind.group, kind.name):
            return AdmissionCheck(name, config=ref.name)
        return AdmissionCheck(name, f"names no {kind.name} of {kind.group} in spec.parameters")
    active = next((each for each in obj.status.conditions if each.type == "Active"), None)
    # One that was written by hand has not met its controller yet.
    if active.status == "True" if active else not obj.metadata.generation:
        return AdmissionCheck(name)
    said = f" ({quote(active.message)})" if active and active.message else ""
    return AdmissionCheck(name, f"is not marked Active by its controller, {controller}{said}")


def to_provisioning_config(obj: wire.ProvisioningRequestConfig) -> ProvisioningConfig:
    spec, selectors = obj.spec, obj.spec.pod_set_updates.node_selector
    for index, each in enumerate(selectors):
        check_label_key(each.key, f"spec.podSetUpdates.nodeSelector[{index}].key")
    return ProvisioningConfig(
        name=obj.metadata.name,
        class_name=spec.provisioning_class_name,
        parameters=FrozenMap(spec.parameters),
        managed_resources=spec.managed_resources,
        retries=spec.retry_strategy.backoff_limit_count,
        backoff=spec.retry_strategy.backoff_base_seconds,
        max_backoff=spec.retry_strategy.backoff_max_seconds,
        merge_policy=spec.pod_set_merge_policy,
        selectors=FrozenMap({e.key: e.value_from_provisioning_class_detail for e in selectors}),
    )
