"""Finds the job that a user means."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass

from closeknit.errors import InputError, NoSuchJob
from closeknit.model.text import listing


@dataclass(frozen=True)
class Wanted:
    """A job's name as a user typed it."""

    name: str
    namespace: str
    """Empty for any."""

    @classmethod
    def parse(cls, text: str, namespace: str | None) -> "Wanted":
        """NAME, NAMESPACE/NAME, or KIND/NAME as kubectl prints it."""
        prefix, _, name = text.rpartition("/")
        if prefix in ("job", "jobs", "pod", "workload") or "." in prefix:  # No namespace has a dot.
            prefix = ""
        if prefix and namespace and prefix != namespace:
            raise InputError(f"{text} is not in --namespace {namespace}")
        return cls(name, prefix or namespace or "")

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}".lstrip("/")

    def matches(self, ref: str) -> bool:
        namespace, _, name = ref.partition("/")
        return name == self.name and self.namespace in ("", namespace)

    def among(self, refs: Mapping[str, str], home: str, left_out: Mapping[str, str]) -> str:
        """The key of the one job meant. `refs` gives each Workload's job, as `namespace/name`.

        Of several namespaces that have such a job, `home` wins.
        """
        found = sorted(key for key, ref in refs.items() if self.matches(ref))
        found = found or sorted(filter(self.matches, refs))
        found = [key for key in found if key.startswith(f"{home}/")] or found
        if len(found) == 1:
            return found[0]
        if found:
            choices = {refs[key] for key in found}
            names = sorted(choices) if len(choices) == len(found) else found
            raise InputError(f"{self} could be {listing(names)}; name one of them")
        for ref, cause in left_out.items():
            if self.matches(ref):
                raise NoSuchJob(f"{ref} {cause}")
        by_name = {ref.partition("/")[2]: ref for ref in sorted(refs.values())}
        close = difflib.get_close_matches(self.name, by_name, n=1)
        hint = f"; did you mean {by_name[close[0]]}?" if close else ""
        raise NoSuchJob(f"there is no queued job named {self}{hint}")
