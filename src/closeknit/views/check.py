"""Renders the report of `closeknit check`."""

from closeknit.fabric.checks.context import Report
from closeknit.model.text import listing, plural
from closeknit.views.text import wrapped


def check_text(report: Report) -> str:
    lines = []
    for problem in report.problems:
        lines += [
            f"{problem.severity.upper()} {problem.code}",
            wrapped(problem.message),
            wrapped(problem.fix, indent="       ", first="  Fix: "),
            "",
        ]
    found = f"{plural(report.errors, 'error')} and {plural(report.warnings, 'warning')}"
    checked = listing([plural(n, noun.removesuffix("s")) for noun, n in report.checked.items()])
    return "\n".join([*lines, f"{found if report.problems else 'No problems'} in {checked}."])
