"""Renders a simulation as one self-contained HTML file, whose script builds it from the data."""

import base64
import hashlib
from collections.abc import Sequence

import msgspec

from closeknit.simulator.experiment import Summary
from closeknit.simulator.timeline import Timeline
from closeknit.views.assets import assets
from closeknit.views.simulation import figure_rows, never_started, premise


def report_html(summary: Summary, timelines: Sequence[Timeline]) -> str:
    data = {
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
