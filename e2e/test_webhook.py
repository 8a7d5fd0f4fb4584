"""The webhook, as the API server reaches it: through its Service, in the replicas' pods."""

import pytest
from harness.cluster import wait_until
from harness.site import HOME, JOBS, node_of

from closeknit.sandbox import ApiError, objects


def test_a_job_is_suspended_and_then_runs_whole_in_one_rack(site):
    hooks = site.cluster.get("MutatingWebhookConfiguration", "closeknit")["webhooks"]
    assert {each["clientConfig"]["service"]["name"] for each in hooks} == {"closeknit"}

    created = site.cluster.create(site.job("train", gpus=2, required=objects.RACK))
    assert created["spec"]["suspend"]
    pods = site.wait_running("train")
    assert len({site.rack_of(node_of(pod)) for pod in pods}) == 1


def test_an_invalid_job_is_refused_with_the_reason(site):
    with pytest.raises(ApiError, match="podset-preferred-topology"):
        site.cluster.create(site.job("both", required=objects.RACK, preferred=objects.RACK))
    assert not site.cluster.find("Job", "both", JOBS)


@pytest.mark.long
def test_no_job_is_refused_while_the_replicas_are_replaced(site):
    cluster = site.cluster
    old = {pod["metadata"]["uid"] for pod in site.replicas()}
    trial = cluster.resource("Job").path(JOBS) + "?dryRun=All"

    def submit_until_replaced():
        assert cluster.connection.request("POST", trial, site.job("trial"))["spec"]["suspend"]
        return not old & {pod["metadata"]["uid"] for pod in site.replicas(ready=False)}

    cluster.kubectl("rollout", "restart", "deployment/closeknit", f"--namespace={HOME}")
    wait_until(submit_until_replaced, "the replicas to be replaced")
