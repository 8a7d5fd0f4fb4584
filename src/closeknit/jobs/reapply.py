"""Keeps a job admitted when its manifest is applied again.

Manifests written for Kueue often say `suspend: true`, and `kubectl apply` sets every field that
has since changed back to what the file says.
"""

from contextlib import suppress

from closeknit.apis import keys
from closeknit.apis.codec import ObjectError, decode
from closeknit.apis.kinds import kind_of
from closeknit.apis.meta import Object
from closeknit.jobs import adapter_for, sizing, suspend
from closeknit.jobs.injection import Added, added_to

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_APPLIERS = ("kubectl-client-side-apply", "argocd-controller")


def as_admitted(before: Object, after: Object, field_manager: str) -> Object:
    """`after`, without the changes that only come from applying the same manifest again."""
    adapter = adapter_for(before)
    running = suspend.state_of(before) == keys.ADMITTED and not adapter.suspended(before)
    if field_manager not in _APPLIERS or not running:
        return after
    # A list such as the tolerations is replaced whole, and so loses what admission added.
    old, new = (adapter.templates(suspend.as_submitted(job)) for job in (before, after))
    admitted = adapter.templates(before)
    templates = admitted if old == new and admitted != adapter.templates(after) else {}
    suspended = adapter.suspended(after) and not _was_applied_suspended(before)
    edited: Object = adapter.edited(after, suspended, templates)
    return sizing.reduced(edited, added_to(before).get(keys.MAIN, Added()).reduced)


def _was_applied_suspended(job: Object) -> bool:
    with suppress(KeyError, ObjectError):
        applied = decode(kind_of(job), job.metadata.annotations[_LAST_APPLIED].encode())
        return adapter_for(job).suspended(applied)
    return False
