"""Renders a simulation as one self-contained HTML file, whose script builds it from the data."""

import base64
import hashlib
from collections.abc import Sequence

import msgspec

from closeknit.simulator.experiment import Summary
from closeknit.simulator.timeline import Timeline
from closeknit.views.assets import assets
from closeknit.views.figures import figure_rows
from closeknit.views.simulation import never_started, premise
from closeknit.views.verdict import verdict


def report_html(summary: Summary, timelines: Sequence[Timeline]) -> str:
    data = {
        "verdict": verdict(summary.runs),
        "premise": premise(summary),
        "origin": summary.trace.first_submit,
        "rows": figure_rows(summary.runs),
        "notes": [*never_started(summary.runs), *summary.warnings],
        "runs": [msgspec.structs.replace(run, never_started=[]) for run in summary.runs],
        "timelines": timelines,
    }
    script = assets("dom.js", "rackmap.js", "charts.js", "report.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return assets("report.html").format(
        style=assets("theme.css", "rackmap.css", "report.css"),
        script=script,
        digest=digest,
        # With no `<`, no name in the data can end its element.
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
    )
