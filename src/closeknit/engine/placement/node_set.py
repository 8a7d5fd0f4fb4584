"""The nodes that one gang may use, as one view of the ledger shows them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from closeknit.engine.nodes.ledger import GPUS, Ints, Load, Mask, View
from closeknit.engine.nodes.node_fit import FitCache
from closeknit.engine.nodes.topology_tree import Tree
from closeknit.engine.placement.affinity import Rules
from closeknit.engine.placement.aversion import Aversion
from closeknit.engine.placement.constrained import ConstrainedPlacer
from closeknit.engine.placement.request import Counts, PodSetRequest, most_pods
from closeknit.engine.placement.short_slice import short_slice_last
from closeknit.engine.placement.single_set import PlacementInput, harm_by_node
from closeknit.engine.placement.weighted import pack
from closeknit.model import FrozenMap


class NodeSet(Struct, frozen=True):
    """An immutable set of candidate nodes, on which pod sets can be tested and placed."""

    fit_cache: FitCache
    view: View
    allowed: Mask | None = None
    """By column of the ledger. None allows every node."""
    favoured: Mask | None = None
    """Among placements of equal shape, the one with the most pods on these wins."""
    rules: Rules | None = None
    """None where no pod affinity or spread bears on the gang."""
    aversion: Aversion | None = None
    """None where the gang has no preferred anti-affinity."""
    caps: Mapping[str, Ints] = FrozenMap()
    """For some pod sets, the most pods that each column may take."""

    def tree(self, request: PodSetRequest) -> Tree:
        return self.fit_cache.tree(request.pod.levels)

    def only(self, columns: Ints | list[int]) -> "NodeSet":
        allowed = np.zeros(len(self.fit_cache.ledger.nodes), bool)
        allowed[columns] = True if self.allowed is None else self.allowed[columns]
        return replace(self, allowed=allowed)

    def without(self, columns: Ints | list[int]) -> "NodeSet":
        return replace(self, allowed=self._less(self.allowed, columns)) if len(columns) else self

    def avoiding(self, columns: Ints | list[int]) -> "NodeSet":
        return replace(self, favoured=self._less(self.favoured, columns)) if len(columns) else self

    def favouring(self, columns: list[int]) -> "NodeSet":
        return self.avoiding(np.flatnonzero(self._less(None, columns)))

    def _less(self, mask: Mask | None, columns: Ints | list[int]) -> Mask:
        mask = np.ones(len(self.fit_cache.ledger.nodes), bool) if mask is None else mask.copy()
        mask[columns] = False
        return mask

    def capped(self, caps: Mapping[str, Ints]) -> "NodeSet":
        return replace(self, caps=caps)

    def seen(self, view: View) -> "NodeSet":
        return replace(self, view=view)

    def beside(self, placed: Sequence[tuple[PodSetRequest, Counts]]) -> "NodeSet":
        """With some of the gang's pod sets in place, for the rules of the rest to count."""
        if self.rules is None:
            return self
        rules = self.rules.beside({each.name: self.pods(each, counts) for each, counts in placed})
        return replace(self, rules=rules)

    def pods(self, request: PodSetRequest, counts: Counts) -> Ints:
        pods = np.zeros(len(self.fit_cache.ledger.nodes), np.int64)
        pods[self.tree(request).columns[list(counts)]] = list(counts.values())
        return pods

    def fit(self, request: PodSetRequest) -> Ints:
        fit = self.fit_cache.fit(request.pod, self.view)
        self.fit_cache.ledger.work.spend((30 + len(fit) // 50) * (4 if self.rules else 1))
        if self.rules:
            caps = self.rules.bounds(request, self.view).caps
            fit = np.minimum(fit, caps[self.tree(request).columns])
        if request.name in self.caps:
            fit = np.minimum(fit, self.caps[request.name][self.tree(request).columns])
        return fit if self.allowed is None else fit * self.allowed[self.tree(request).columns]

    def fits(self, request: PodSetRequest) -> bool:
        fit, shape = self.fit(request), request.shape
        if not np.count_nonzero(fit):
            return False
        if shape.count > 1 and most_pods(self.tree(request), fit, shape) < shape.count:
            return False
        if self.rules is None or self.rules.bounds(request, self.view).by_node:
            return True
        return self._constrained(self.rules, request).any() is not None

    def place(self, request: PodSetRequest) -> Counts | None:
        if self.rules:
            return self._constrained(self.rules, request).best()
        fit = self.fit(request)
        # On a full cluster, a lone pod usually has no choice.
        if request.shape.count == 1 and len(roomy := fit.nonzero()[0]) == 1:
            return {int(roomy[0]): 1}
        return pack(self._inputs(request, fit), request.shape)

    def harm(self, request: PodSetRequest) -> Ints:
        """A key for each node of the tree: the lowest is the least harmful place for one pod."""
        inputs = self._inputs(request, self.fit(request))
        return harm_by_node(inputs, inputs.fit)

    def _constrained(self, rules: Rules, request: PodSetRequest) -> ConstrainedPlacer:
        def binds(pods: Ints) -> bool:
            return rules.binds([request], {request.name: pods}, self.view)

        bounds = rules.bounds(request, self.view)
        inputs, work = self._inputs(request, self.fit(request)), self.fit_cache.ledger.work
        return ConstrainedPlacer(inputs, request.shape, bounds, binds, work)

    def _inputs(self, request: PodSetRequest, fit: Ints) -> PlacementInput:
        ledger, tree = self.fit_cache.ledger, self.tree(request)
        ledger.work.spend(200 + tree.size // 4)
        clean = None
        if ledger.verified:
            clean = np.minimum(fit, self.fit_cache.fit(request.pod, View.ALL_PODS))
        if self.fit_cache.numa.informed and ledger.vector(request.pod.requests).get(GPUS, 0) > 1:
            close = self.fit_cache.fit(request.pod, self.view, close=True)
            clean = np.minimum(fit if clean is None else clean, close)
        if self.favoured is not None:
            clean = (fit if clean is None else clean) * self.favoured[tree.columns]
        if (welcome := self.fit_cache.welcoming(request.pod)) is not None:
            clean = (fit if clean is None else clean) * welcome
        # Nodes that this pod set cannot use are no part of any free domain for it.
        free = np.maximum(ledger.free[GPUS][tree.columns], 0) * self.fit_cache.usable(request.pod)
        if self.allowed is not None:
            free *= self.allowed[tree.columns]
        whole = (free == ledger.allocatable[GPUS][tree.columns]) & (free > 0)
        wants_gpus = GPUS in ledger.vector(request.pod.requests)
        return PlacementInput(tree, fit, clean, free, whole, wants_gpus)

    @contextmanager
    def taking(self, request: PodSetRequest, counts: Counts) -> Iterator[None]:
        """Set a pod set's room aside, while the rest of its gang is placed."""
        numa, aligned = self.fit_cache.numa, request.pod.aligned
        with (
            self.fit_cache.ledger.taking(self.load(request, counts)),
            numa.supposing(aligned, self.pods(request, counts)) if aligned else nullcontext(),
        ):
            yield

    def load(self, request: PodSetRequest, counts: Counts) -> Load:
        vector = self.fit_cache.ledger.vector(request.pod.requests)
        columns = self.tree(request).columns
        return {int(columns[at]): {r: n * a for r, a in vector.items()} for at, n in counts.items()}

    def rank_nodes(self, request: PodSetRequest, counts: Counts) -> tuple[str, ...]:
        """The name of each rank's node."""
        names = self.tree(request).names
        if request.shape.short_slice:
            counts = short_slice_last(self.tree(request), request.shape, counts)
        return tuple(names[position] for position, count in counts.items() for _ in range(count))

    def around(self, request: PodSetRequest, depth: int, position: int) -> "NodeSet":
        """Only the nodes that share a domain of this depth with one node."""
        tree = self.tree(request)
        return self.only(tree.columns_of(depth, int(tree.owners[depth][position])))
