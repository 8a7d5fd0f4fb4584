"""Preferred pod anti-affinity: how much a gang's pods dislike each node."""

from dataclasses import dataclass

import numpy as np

from closeknit.engine.nodes.ledger import Ints, View
from closeknit.engine.nodes.pod_index import PodIndex
from closeknit.engine.placement.domain_limits import by_domain
from closeknit.model import Gang
from closeknit.model.pod_constraints import WeightedTerm


@dataclass(frozen=True)
class Aversion:
    """The preferred anti-affinity of one gang. Arrays have an entry for each column."""

    pod_index: PodIndex
    gang: Gang
    terms: dict[str, tuple[WeightedTerm, ...]]
    """By pod set."""

    @staticmethod
    def of(pod_index: PodIndex, gang: Gang) -> "Aversion | None":
        terms = {s.name: s.rules.shuns for s in gang.pod_sets if s.rules and s.rules.shuns}
        return Aversion(pod_index, gang, terms) if terms else None

    def scores(self, pod_set: str) -> Ints:
        """The sum of each term's weight for every pod that it selects in the node's domain.

        Pods that are leaving do not count. The gang's own do, while it is being repaired.
        """
        scores = []
        for weight, term in self.terms[pod_set]:
            ids = self.pod_index.domains(term.key)
            pods = np.zeros(len(ids), np.int64)
            for each in self.pod_index.find((term.pods,), other_than=""):
                pods[each.column] += each.pods * each.shows(View.AFTER_TERMINATION)
            scores.append(weight * by_domain(ids, pods)[ids])
        total: Ints = np.sum(scores, axis=0)
        return total

    def among_own(self, pod_set: str) -> list[tuple[int, Ints]]:
        """The weight and the domains of each term that selects the pod set's own pods."""
        return [
            (weight, self.pod_index.domains(term.key))
            for weight, term in self.terms[pod_set]
            if self.pod_index.selects([term.pods], self.gang, pod_set)
        ]
