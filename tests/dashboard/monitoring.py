"""The shipped rules and Grafana dashboard, and promtool's way of trying queries."""

import json
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
GRAFANA = json.loads((ROOT / "deploy/monitoring/grafana.json").read_text())


def panel_queries():
    for panel in GRAFANA["panels"]:
        for target in panel.get("targets", ()):
            query = target["expr"].replace("$__rate_interval", "5m")
            yield query.replace("$queue", ".*").replace("$gpu", ".*")


def evaluate(promtool, folder, series, expected, rules=()):
    """Two hours into `series`, each query in `expected` gives 1 for exactly those label sets."""
    queries = [
        {
            "expr": query,
            "eval_time": "2h",
            "exp_samples": [{"labels": each, "value": 1} for each in labels],
        }
        for query, labels in expected.items()
    ]
    given = [{"series": name, "values": values} for name, values in series.items()]
    case = {"interval": "1m", "input_series": given, "promql_expr_test": queries}
    path = folder / "case.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(each) for each in rules], "tests": [case]}))
    promtool("test", "rules", path)
