"""Temporary changes to the engine's state, made to see what would happen and then undone."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import Load
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.best_domain import in_service
from closeknit.engine.quota.accounts import Account
from closeknit.model import ClusterQueue, Flavor, Node, Policy
from closeknit.model.values import Amounts


class WhatIf:
    """One scenario: a set of changes that last until its `what_if` block ends."""

    def __init__(self, state: State, undo: ExitStack) -> None:
        self._state, self._undo = state, undo
        self.gone: set[AdmittedGang] = set()
        undo.callback(self.without, ())

    def remove(self, admitted: AdmittedGang) -> None:
        self.gone.add(admitted)
        admitted.gone = True
        self._state.charge(admitted, -1)

    def restore(self, admitted: AdmittedGang) -> None:
        self.gone.remove(admitted)
        admitted.gone = False
        self._state.charge(admitted, 1)

    def without(self, gangs: Collection[AdmittedGang]) -> None:
        """Suppose that exactly these gangs had ended. Only the difference is applied."""
        wanted = set(gangs)
        for changed, sign in ((self.gone - wanted, 1), (wanted - self.gone, -1)):
            for admitted in changed:
                admitted.gone = sign < 0
            self._state.charge_all(changed, sign)
        self.gone = wanted

    def charge(self, account: Account, usage: Amounts, sign: int = 1) -> None:
        """Suppose that a queue used this much more quota, or with a sign of -1, less."""
        self._undo.enter_context(account.charged(usage, sign))

    def occupy(self, load: Load) -> None:
        """Suppose that this room on the nodes were taken."""
        self._undo.enter_context(self._state.ledger.taking(load))

    def with_policy(self, policy: Policy) -> None:
        self._assign(self._state.config, "policy", policy)
        self._assign(self._state, "flavor_cache", {})  # Its entries depend on the size rules.

    def with_flavors(self, flavors: Collection[Flavor]) -> None:
        config = self._state.config
        self._assign(config, "flavors", config.flavors | {each.name: each for each in flavors})
        self._assign(self._state, "flavor_cache", {})

    def with_quotas(self, queue: ClusterQueue) -> None:
        """Suppose that the ClusterQueue of this name had these quotas."""
        self._assign(self._state.config, "accounts", self._state.fresh_accounts(queue))

    def with_repaired(self, nodes: Collection[Node]) -> None:
        """Suppose that these nodes were Ready and uncordoned, and that no node were faulty."""
        set_node = self._state.fit_cache.set_node
        self._assign(self._state.node_health, "faulty", [])
        for node in nodes:
            self._undo.callback(set_node, node.name, node)
            set_node(node.name, in_service(node))

    def _assign(self, owner: object, name: str, value: object) -> None:
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


@contextmanager
def what_if(state: State, without: Collection[AdmittedGang] = ()) -> Iterator[WhatIf]:
    """Open a scenario with some gangs removed. It is undone on exit, also after an exception."""
    with ExitStack() as undo:
        scenario = WhatIf(state, undo)
        scenario.without(without)
        yield scenario
