"""Takes the names of other namespaces' jobs and pods out of an answer.

closeknit always writes them as `namespace/name`. Whatever has that form is hidden unless it is
known to be harmless, so a stored message cannot name even a job that was deleted long ago.
"""

import hashlib
import re
import secrets
from functools import cached_property
from typing import Any

from closeknit.engine import Engine

_REFERENCE = re.compile(r"[a-z0-9][a-z0-9-]*(?:/\w(?:[\w.-]*\w)?)+")
"""A namespace has no dots, which tells it from the prefix of `nvidia.com/gpu`."""
_IN_TEXT = re.compile(rf"(?<![\w.-])(?:([Pp]od|PodDisruptionBudget) )?({_REFERENCE.pattern})")
_QUOTED_RULE = re.compile(r"(?<=other pods' podAntiAffinity) to .*?(?= by \S)")
"""A refusal quotes another pod's selector, which may hold its job's name."""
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
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if not isinstance(value, str):
            return value
        hidden = _REFERENCE.fullmatch(value) and self._hides(value)
        return alias(value) if hidden else self.text(value)

    def text(self, text: str) -> str:
        """Sentences get no aliases, since they may repeat a guess that the visitor has typed."""
        masked = _IN_TEXT.sub(self._replacement, _QUOTED_RULE.sub("", text))
        if masked == text:
            return text
        masked = _SEVERAL.sub(lambda found: f"{found[0].count(_JOB)} jobs of other teams", masked)
        return _OPENING.sub("Another team's", masked)

    def _replacement(self, found: re.Match[str]) -> str:
        kind, reference = found.groups("job")
        if not self._hides(reference):
            return found[0]
        return f"another team's {'pod' if kind == 'Pod' else kind}"

    def _hides(self, reference: str) -> bool:
        """A node's label, or a domain's path such as `b1/r01`, has the same form as a job."""
        parts = reference.split("/")
        if parts[0] == self._namespace:
            return False
        of_nodes = reference in self._node_words or self._node_words.issuperset(parts)
        return not of_nodes or parts[0] in self._namespaces

    @cached_property
    def _node_words(self) -> set[str]:
        words: set[str] = set()
        for node in self._engine.nodes():
            words.update(node.labels, node.labels.values(), (taint.key for taint in node.taints))
        return words

    @cached_property
    def _namespaces(self) -> set[str]:
        queues = {each.namespace for each in self._engine.local_queues()}
        return queues | {each.namespace for each in self._engine.gangs()}


def alias(reference: str) -> str:
    """A name that is the same on every page, so that the map can show which job is meant."""
    return f"{_JOB} {hashlib.blake2s(reference.encode(), key=_SECRET, digest_size=3).hexdigest()}"
