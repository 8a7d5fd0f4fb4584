"""Takes the names of other namespaces' jobs and pods out of an answer.

closeknit always writes them as `namespace/name`. Whatever has that form is hidden unless it is
known to be harmless, so a stored message cannot name even a job that was deleted long ago.
Text that closeknit only quotes can name a job in any form, so such quotations are removed whole.
"""

import hashlib
import re
import secrets
from functools import cached_property
from itertools import filterfalse
from typing import Any

from closeknit.engine import Engine

_REFERENCE = re.compile(r"[a-z0-9][a-z0-9-]*(?:/\w(?:[\w.-]*\w)?)+")
"""A namespace has no dots, which tells it from the prefix of `nvidia.com/gpu`."""
_IN_TEXT = re.compile(rf"(?<![\w.-])(?:([Pp]od|PodDisruptionBudget) )?({_REFERENCE.pattern})")
_QUOTED_RULE = re.compile(r"(?<=other pods' podAntiAffinity) to .*?(?= by \S)")
"""A refusal quotes another pod's selector, which may hold its job's name."""
_CONDITION = r"(\bcondition \S+ is \w+) \("
_QUOTED_CONDITION = re.compile(rf"{_CONDITION}(?:.*\)(?=[.;]|$)|.*)", re.DOTALL)
"""A node's evidence quotes its monitor, which may name the pod that met the fault.

The quotation can hold brackets of its own, so this takes it to end as late as it could.
"""
_JOB = "another team's job"
_SEVERAL = re.compile(rf"{_JOB}(?:(?:, | and ){_JOB})+")
_OPENING = re.compile(r"(?:^|(?<=\. ))another team's")
_SECRET = secrets.token_bytes(16)
"""Without it, a visitor could test guesses at a name against its alias."""


class Mask:
    """Hides the names that a visitor from one namespace may not see."""

    def __init__(self, namespace: str, engine: Engine) -> None:
        self._namespace, self._engine = namespace, engine

    def value(self, value: Any) -> Any:
        """A copy of decoded JSON in which every string is masked, keys included."""
        if isinstance(value, dict):
            # The only users in an answer are those who submitted the visitor's own jobs.
            return {self.value(k): v if k == "user" else self.value(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if not isinstance(value, str):
            return value
        hidden = value in self._odd_names or (_REFERENCE.fullmatch(value) and self._hides(value))
        return alias(value) if hidden else self.text(value)

    def text(self, text: str) -> str:
        """Sentences get no aliases, since they may repeat a guess that the visitor has typed."""
        masked = self._without_quotations(text)
        for name in self._odd_names:
            masked = masked.replace(name, _JOB)
        masked = _IN_TEXT.sub(self._replacement, masked)
        if masked == text:
            return text
        masked = _SEVERAL.sub(lambda found: f"{found[0].count(_JOB)} jobs of other teams", masked)
        return _OPENING.sub("Another team's", masked)

    def _without_quotations(self, text: str) -> str:
        if _QUOTED_CONDITION.search(text):
            # The end of a message that a node still has is known, so what follows it is kept.
            said = {each.message for node in self._engine.nodes() for each in node.conditions}
            for message in sorted(filter(text.__contains__, said), key=len, reverse=True):
                text = re.sub(rf"{_CONDITION}{re.escape(message)}\)", r"\1", text)
        return _QUOTED_RULE.sub("", _QUOTED_CONDITION.sub(r"\1", text))

    def _replacement(self, found: re.Match[str]) -> str:
        kind, reference = found.groups("job")
        if not self._hides(reference):
            return found[0]
        return f"another team's {'pod' if kind == 'Pod' else kind}"

    def _hides(self, reference: str) -> bool:
        """Labels, resources, users and domains such as `b1/r01` can have the form of a job."""
        parts = reference.split("/")
        if parts[0] == self._namespace:
            return False
        harmless = reference in self._harmless or self._harmless.issuperset(parts)
        return not harmless or parts[0] in self._namespaces

    @cached_property
    def _odd_names(self) -> list[str]:
        """Other teams' jobs whose names, which annotations can give, have unusual characters."""
        names = {each.ref for each in self._engine.gangs() if each.namespace != self._namespace}
        return sorted(filterfalse(_REFERENCE.fullmatch, names), key=len, reverse=True)

    @cached_property
    def _harmless(self) -> set[str]:
        words: set[str] = set()
        for gang in self._engine.gangs():
            if gang.namespace == self._namespace:
                words.update(_REFERENCE.findall(gang.user))
        for queue in self._engine.cluster_queues():
            words.update(each.resource for group in queue.resource_groups for each in group.quotas)
        for node in self._engine.nodes():
            words.update(node.labels, node.labels.values(), (taint.key for taint in node.taints))
            words.update(node.allocatable)
        return words

    @cached_property
    def _namespaces(self) -> set[str]:
        queues = {each.namespace for each in self._engine.local_queues()}
        return queues | {each.namespace for each in self._engine.gangs()}


def alias(reference: str) -> str:
    """A name that is the same on every page, so that the map can show which job is meant."""
    return f"{_JOB} {hashlib.blake2s(reference.encode(), key=_SECRET, digest_size=3).hexdigest()}"
