"""Whether one node failure would use up a batch Job's retries.

In synchronous training, every rank exits with an error soon after one has died, and the Job
controller counts each of those exits.
"""

from typing import NamedTuple

from closeknit.apis.core import FailureRule, Job, JobSpec

_DEFAULT_LIMIT = 6
_EXIT_CODE = 1
"""What torchrun, or any Python program, exits with when a peer has gone."""
_NODE_FAILURES = 6
"""How many the advice allows for."""


class Shortfall(NamedTuple):
    """Why a Job would not outlive one node failure, and what to set."""

    cause: str
    fix: str


def shortfall(job: Job) -> Shortfall | None:
    """None for a Job that would go on, or whose pods do not all run together."""
    spec = job.spec
    pods = spec.parallelism if spec.completions is None else spec.completions
    if not 1 < pods <= spec.parallelism:
        return None
    rules = (rule for rule in spec.pod_failure_policy.rules if _matches(rule, spec))
    action = next((rule.action for rule in rules), "Count")
    if action == "Ignore":
        return None
    if action != "Count":
        return Shortfall(
            f"its podFailurePolicy answers exit code {_EXIT_CODE} with {action}",
            f"leave exit code {_EXIT_CODE} out of that rule",
        )
    per_index, limit = spec.backoff_limit_per_index, spec.backoff_limit
    if per_index == 0:
        return Shortfall("its backoffLimitPerIndex is 0", f"set it to {_NODE_FAILURES}")
    if limit is None and per_index is None:
        limit = _DEFAULT_LIMIT
    # Failed pods must exceed the limit, and the dead node's may be among them. Restarts under
    # OnFailure need only reach it, and the dead node reports none.
    if limit is None or pods <= limit:
        return None
    fix = f"set backoffLimit: {pods * _NODE_FAILURES}"
    if per_index is not None:
        fix = "remove backoffLimit"
    elif spec.completion_mode == "Indexed" and spec.template.spec.restart_policy != "OnFailure":
        fix = f"set backoffLimitPerIndex: {_NODE_FAILURES} and maxFailedIndexes: 0 in its place"
    return Shortfall(f"{pods} pods would use up its backoffLimit of {limit}", fix)


def _matches(rule: FailureRule, spec: JobSpec) -> bool:
    """Whether a rule covers a rank on a healthy node, which has no DisruptionTarget condition."""
    codes, containers = rule.on_exit_codes, spec.template.spec.containers
    if codes is None:
        return False
    with_devices = [each for each in containers if any("/" in r for r in each.resources.limits)]
    trainers = ("", *(each.name for each in with_devices or containers))
    listed = _EXIT_CODE in codes.values
    return codes.container_name in trainers and listed == (codes.operator == "In")
