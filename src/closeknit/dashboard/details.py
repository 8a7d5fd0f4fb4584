"""What the page of one job, or of one node, adds to the overview."""

from collections.abc import Sequence

from msgspec import Struct

from closeknit.dashboard.source import HistoryEntry, Source
from closeknit.model import Health, Node
from closeknit.planner.planning import Planning
from closeknit.planner.report import Answer


class JobDetails(Struct, frozen=True):
    """The data of one job's page."""

    history: Sequence[HistoryEntry]
    answer: Answer | None
    """What `why` says. None once the job has finished or gone."""


class NodeDetails(Struct, frozen=True):
    """The data of one node's page."""

    node: Node | None
    health: Health


def job_details(source: Source, key: str) -> JobDetails:
    history = source.history(key)
    return JobDetails(history, Planning(source).why(key) if source.engine.gang(key) else None)


def node_details(source: Source, name: str) -> NodeDetails:
    return NodeDetails(source.engine.node(name), source.engine.health(name, source.now))
