"""Renders the answer of `closeknit why` for one job."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from closeknit.apis.workload import Blocker, Remedy
from closeknit.model.text import clock, listing, plural
from closeknit.planner.past import eviction_text
from closeknit.planner.report import Answer
from closeknit.views.plan import asks, bullets, eviction_table, placement_table, titled
from closeknit.views.text import node_ranges, wrapped

_MAX_LISTED = 3


def why_text(answer: Answer) -> str:
    state = f"{answer.state}: {answer.reason}" if answer.state == "pending" else answer.state
    if answer.waiting_ranks:
        state += f", with {plural(answer.waiting_ranks, 'rank')} waiting for a node"
    sections = {
        "Placement": placement_table([answer]) if answer.placement else [],
        "Evicted": eviction_table([answer]),
        "In the way": list(_blockers(answer.blockers)),
        "What would help": bullets([_remedy(remedy) for remedy in answer.remedies]),
        "Outlook": bullets(list(_outlook(answer))),
        "Warnings": bullets(answer.warnings),
    }
    heading = wrapped(f"{answer.kind} {answer.ref} ({asks(answer)}) is {state}", "")
    return "\n\n".join([heading, wrapped(answer.message, ""), *titled(sections)])


def _blockers(blockers: Sequence[Blocker]) -> Iterator[str]:
    """The blockers, by domain. Several jobs that one policy protects share one line."""
    for domain, group in groupby(blockers, key=lambda blocker: blocker.domain):
        if domain:
            yield wrapped(f"{domain}:")
        indent = "    " if domain else "  "
        alike: dict[str | None, list[Blocker]] = defaultdict(list)
        for blocker in group:
            alike[blocker.protected_by].append(blocker)
        for protection, each in alike.items():
            texts = _messages(each)
            if protection and len(each) > _MAX_LISTED:
                jobs = listing([blocker.name for blocker in each], _MAX_LISTED)
                nodes = {node for blocker in each for node in blocker.nodes}
                does = f"run on {plural(len(nodes), 'node')}" if nodes else "use it"
                texts = [f"{jobs} {does}. None may be evicted: {protection}."]
            yield from (wrapped(text, f"{indent}  ", f"{indent}- ") for text in texts)


def _messages(blockers: Sequence[Blocker]) -> list[str]:
    """The blockers' messages. Many nodes that are unfit for the same reason share one."""
    alike: dict[str, list[Blocker]] = defaultdict(list)
    for blocker in blockers:
        alike[blocker.message.removeprefix(f"Node {blocker.name} is ")].append(blocker)
    texts = []
    for reason, each in alike.items():
        if each[0].kind == "node" and len(each) > _MAX_LISTED:
            names = node_ranges([blocker.name for blocker in each], most=len(each))
            texts.append(f"Each of the nodes {names} is {reason}")
        else:
            texts += [blocker.message for blocker in each]
    return texts


def _remedy(remedy: Remedy) -> str:
    if remedy.lost_gpu_hours is None:
        return remedy.message
    return f"{remedy.message} That would lose {remedy.lost_gpu_hours:,.1f} GPU-hours of work."


def _outlook(answer: Answer) -> Iterator[str]:
    if answer.never_fits:
        yield "Waiting will not help: the job, the queues, the policy or the nodes must change."
    if answer.position is not None:
        yield f"It is number {answer.position} in its ClusterQueue's line."
    if answer.hold and answer.hold.nodes:
        yield f"These nodes are held for it: {node_ranges(answer.hold.nodes)}."
    if answer.last_eviction and answer.state != "pending":
        yield eviction_text(answer.last_eviction)
    if guess := answer.estimated_start:
        yield (
            f"Its likeliest start is {clock(guess.likely.timestamp())}. That is an estimate, "
            "and the range above is meant to hold four times in five."
        )
    if answer.cut_short:
        yield "The search was cut short, so further remedies or its start may have been missed."
    elif answer.position and not (answer.never_fits or answer.expected_start or guess):
        yield "No start can be given, since no time limit ends its wait."
