"""One ledger for every physical node, whatever flavor or queue uses it.

A node is a column and a resource a row. Every change of a column goes in a journal, so that
whatever is derived from the ledger pays only for what changed.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum, auto
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from closeknit.engine.nodes.work import WorkMeter
from closeknit.model import PODS, Node, Resources, count_gpus
from closeknit.model.pod_constraints import exclusive

Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Vector: TypeAlias = dict[int, int]
"""An amount for each row."""
Load: TypeAlias = dict[int, Vector]
"""A vector for each column."""

GPUS = 0
"""The row that sums every kind of accelerator."""
POD_SLOTS = 1

_KUBELET_DEFAULT_PODS = 110
_LARGEST_AMOUNT = 2**52  # Leaves sums of amounts inside 64 bits.
_MAX_JOURNAL = 50_000
_MAX_VECTORS = 10_000
_CELL_BYTES = 3 * 8


class View(IntEnum):  # It is part of cache keys, and a plain Enum is slow to hash.
    """A way of reading the ledger, which says what counts as occupying a node."""

    ALL_PODS = auto()
    """All of them."""
    CURRENT = auto()
    """All but verification pods."""
    AFTER_TERMINATION = auto()
    """Neither verification pods nor pods that are leaving."""
    UNMANAGED_ONLY = auto()
    """Only the pods that closeknit does not manage."""
    EMPTY = auto()


def accumulate(total: Vector, vector: Vector, times: int = 1) -> None:
    for row, amount in vector.items():
        total[row] = total.get(row, 0) + amount * times


def packed(load: Load) -> bytes:
    """A load as the column, row and amount of each cell. Bytes are quick to join and to copy."""
    cells = [(column, *cell) for column, vector in load.items() for cell in vector.items()]
    return np.array(cells, np.int64).tobytes()


def unpacked(loads: list[bytes], row: int) -> tuple[Ints, Ints, Ints]:
    """For each cell of one row in some packed loads: the load's index, the column, the amount."""
    columns, rows, amounts = _cells(loads)
    indices = np.repeat(np.arange(len(loads)), [len(load) // _CELL_BYTES for load in loads])
    wanted = rows == row
    return indices[wanted], columns[wanted], amounts[wanted]


def _cells(loads: list[bytes]) -> Ints:
    return np.frombuffer(b"".join(loads), np.int64).reshape(-1, 3).T


class Ledger:
    """The allocatable and free resources of every node, as arrays of resources by nodes."""

    def __init__(self) -> None:
        self.columns: dict[str, int] = {}
        self.nodes: list[Node | None] = []
        self._unused: list[int] = []
        self._rows = {"": GPUS, PODS: POD_SLOTS}
        self._ones: set[int] = set()
        """The rows that a node has one of, unless it says that it has none."""
        self._vectors: dict[Resources, Vector] = {}
        self._set_tables([np.zeros((8, 64), np.int64) for _ in range(5)])
        self.verified: set[int] = set()
        """Columns that hold a verification pod."""
        self.emptying: set[int] = set()
        """Columns that hold a pod that is leaving."""
        self._journal: list[int] = []
        self._forgotten = 0
        self.position = 0
        """How many changes the journal has had."""
        self.capacity_changed_at = 0
        """The position of the last change that shows in a view that counts no gang."""
        self._free_gpus = 0, 0
        self.work = WorkMeter()

    def column(self, name: str) -> int:
        """A charge may name a node that is not known, and still binds it if it appears."""
        column = self.columns.get(name)
        if column is None:
            if not self._unused:
                self._unused.append(len(self.nodes))
                self.nodes.append(None)
                self._grow()
            column = self.columns[name] = self._unused.pop()
        return column

    def recycle(self, name: str) -> None:
        """Give up the column of a node that has gone and carries no charge."""
        self._unused.append(self.columns.pop(name))

    def node(self, name: str) -> Node | None:
        column = self.columns.get(name)
        return None if column is None else self.nodes[column]

    def vector(self, requests: Resources) -> Vector:
        """What one pod takes, with its pod slot. The result is shared: do not change it."""
        vector = self._vectors.get(requests)
        if vector is None:
            if len(self._vectors) > _MAX_VECTORS:
                self._vectors.clear()
            vector = self._vectors[requests] = self._amounts(requests) | {POD_SLOTS: 1}
        return vector

    def set_node(self, name: str, node: Node | None) -> None:
        column = self.column(name)
        self.nodes[column] = node
        amounts = self._amounts(node.allocatable) if node else {}
        if node and PODS not in node.allocatable:
            amounts[POD_SLOTS] = _KUBELET_DEFAULT_PODS
        stated = {self._rows[name] for name in node.allocatable} if node and self._ones else set()
        allocatable = self._dense(dict.fromkeys(self._ones - stated, 1) | amounts)
        self.free[:, column] += allocatable - self.allocatable[:, column]
        self.allocatable[:, column] = allocatable
        self.touch((column,))
        self.capacity_changed_at = self.position

    def set_pods(
        self, column: int, foreign: Vector, leaving: Vector, verification: Vector
    ) -> tuple[bool, bool]:
        """Replace the charges of pods outside admissions. Returns (changed, freed any room)."""
        changed = may_unblock = False
        tables = self.foreign, self.leaving, self.verification
        for table, vector in zip(tables, (foreign, leaving, verification), strict=True):
            freed = table[:, column] - self._dense(vector)
            if freed.any():
                changed = True
                table[:, column] -= freed
                if table is not self.verification:
                    self.free[:, column] += freed
                    may_unblock = may_unblock or bool((freed > 0).any())
        (self.verified.add if verification else self.verified.discard)(column)
        (self.emptying.add if leaving else self.emptying.discard)(column)
        if changed:
            self.touch((column,))
            self.capacity_changed_at = self.position
        return changed, may_unblock

    def charge(self, load: Load, sign: int = 1, *, in_every_view: bool = False) -> None:
        for table in (self.free, self.allocatable) if in_every_view else (self.free,):
            cells = table.data  # NumPy's own indexing is twice as slow for single cells.
            for column, vector in load.items():
                for row, amount in vector.items():
                    cells[row, column] -= sign * amount
        self.touch(load)
        self.work.spent += 6 + 3 * len(load)  # Never interrupted, as it may be undoing a change.
        if in_every_view:
            self.capacity_changed_at = self.position

    def charge_packed(self, loads: list[bytes], sign: int) -> None:
        """The same as `charge`, for many loads at once. `packed` gives them their form."""
        columns, rows, amounts = _cells(loads)
        np.subtract.at(self.free.reshape(-1), rows * self.free.shape[1] + columns, sign * amounts)
        touched = columns[rows == POD_SLOTS].tolist()  # Every pod takes a slot.
        self.touch(touched)
        self.work.spent += 6 * len(loads) + 3 * len(touched)

    @contextmanager
    def taking(self, load: Load) -> Iterator[None]:
        """Set a load aside in every view, while the rest of its gang is placed."""
        self.charge(load, in_every_view=True)
        try:
            yield
        finally:
            self.charge(load, -1, in_every_view=True)

    def spare(self, view: View, rows: Ints, columns: Ints) -> Ints:
        """What is left of some rows on some columns. It is negative where a node is overfull."""
        return self._spare(view, (rows[:, None], columns))

    def spare_row(self, view: View, row: int) -> Ints:
        """The same as `spare`, for one row of every column. Do not change the result."""
        return self._spare(view, row)

    def _spare(self, view: View, at: int | tuple[Ints, Ints]) -> Ints:
        if view is View.CURRENT:
            return self.free[at]
        if view is View.AFTER_TERMINATION:
            return self.free[at] + self.leaving[at]
        if view is View.ALL_PODS:
            return self.free[at] - self.verification[at]
        if view is View.UNMANAGED_ONLY:
            return self.allocatable[at] - self.foreign[at]
        return self.allocatable[at]

    def spare_on(self, view: View, rows: list[int], column: int) -> Vector:
        """The same as `spare`, for one node."""
        amounts = self.spare(view, np.array(rows), np.array([column]))[:, 0].tolist()
        return dict(zip(rows, amounts, strict=True))

    def free_gpus(self) -> int:
        """Over all nodes, usable or not."""
        if self._free_gpus[0] != self.position:
            self._free_gpus = self.position, int(np.add.reduce(np.maximum(self.free[GPUS], 0)))
        return self._free_gpus[1]

    def touch(self, columns: Iterable[int]) -> None:
        self._journal.extend(columns)
        self.position = self._forgotten + len(self._journal)
        if len(self._journal) > _MAX_JOURNAL:
            self._forgotten += len(self._journal)
            self._journal.clear()

    def touched_since(self, position: int, most: int) -> list[int] | None:
        """The columns changed since a position, or None where there are too many to list."""
        if position < self._forgotten or self.position - position > most:
            return None
        return self._journal[position - self._forgotten :]

    def _amounts(self, resources: Resources) -> Vector:
        amounts = {GPUS: count_gpus(resources)}
        for name, amount in resources.items():
            amounts[self._rows.setdefault(name, len(self._rows))] = amount
        self._grow()
        for name in resources:
            if (row := self._rows[name]) not in self._ones and exclusive(name):
                self._ones.add(row)
                self.allocatable[row, : len(self.nodes)] = self.free[row, : len(self.nodes)] = 1
        return {row: min(amount, _LARGEST_AMOUNT) for row, amount in amounts.items() if amount > 0}

    def _dense(self, vector: Vector) -> Ints:
        dense = np.zeros(len(self.free), np.int64)
        for row, amount in vector.items():
            dense[row] = min(amount, _LARGEST_AMOUNT)
        return dense

    def _grow(self) -> None:
        rows, columns = self.free.shape
        if len(self._rows) <= rows and len(self.nodes) <= columns:
            return
        padding = (0, max(0, len(self._rows) - rows)), (0, columns * (len(self.nodes) > columns))
        self._set_tables([np.pad(table, padding) for table in self._tables])

    def _set_tables(self, tables: list[Ints]) -> None:
        self._tables = tables
        self.allocatable, self.free, self.foreign, self.leaving, self.verification = tables
