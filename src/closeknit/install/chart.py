"""Generates the Helm chart from the installation, with a marker in the place of each value.

`make chart` runs this module.
"""

import json
import re
import shutil
import sys
from importlib.metadata import metadata
from pathlib import Path
from typing import Any

from closeknit.install import chart_kinds
from closeknit.install.bundle import parts, to_yaml
from closeknit.install.controller import DATABASE_VARIABLE, Choices
from closeknit.install.crds import Manifest
from closeknit.install.recorder import CLAIM
from closeknit.install.webhooks import NAME

_MADE = "Made by `make chart` from src/closeknit/install. Do not edit."
_VALUES = {
    "image": ("image", "Of every pod. Build it with the Dockerfile."),
    "pull_secrets": ("imagePullSecrets", "Such as [{name: registry}]."),
    "kueue_crds": ("kueueCRDs", "False where the cluster has Kueue's own CRDs."),
    "agent": ("agent", "Whether to run the health agent on GPU nodes."),
    "agent_runtime_class": (
        "agentRuntimeClassName",
        "The RuntimeClass that gives the agent nvidia-smi: nvidia, under GPU Operator 25.10.",
    ),
    "replicas": ("replicas", "One schedules, and all answer the webhook."),
    "resources": ("resources", "Of each replica. A CPU limit would slow the webhook."),
    "node_selector": ("nodeSelector", "Where the controller and the recorder may run."),
    "tolerations": ("tolerations", "The controller's and the recorder's."),
    "priority_class": ("priorityClassName", "The controller's, such as system-cluster-critical."),
    "recorder": ("recorder", "Whether to keep a history of jobs, for `closeknit usage`."),
    "recorder_storage": ("recorderStorage", "The size of the volume for its SQLite file."),
    "recorder_storage_class": ("recorderStorageClassName", "That volume's, if not the default."),
    "recorder_secret": (
        "recorderDatabaseSecret",
        "A Secret whose key `url` names a PostgreSQL database, to use in place of the volume."
        "\n# The dashboard's Usage page works only with this.",
    ),
}
"""Each field of `Choices`, with its name as a value and its meaning."""
_OMITTED_IF_EMPTY = ("agent_runtime_class", "recorder_storage_class")
"""Values for fields in which an empty string is refused, or does not mean the default."""
_CONDITIONS = {
    "kueue-crds": ".Values.kueueCRDs",
    "agent": ".Values.agent",
    "recorder": ".Values.recorder",
    "recorder-sqlite": "and .Values.recorder (not .Values.recorderDatabaseSecret)",
    "recorder-postgresql": "and .Values.recorder .Values.recorderDatabaseSecret",
}
"""When each optional part is installed."""
_DATABASE_ENTRY = re.compile(rf"(?m)^( *)- name: {DATABASE_VARIABLE}\n(?:\1  .*\n)+")
"""The lines of a container's `env` that give it the history's database."""
_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
_NOTES = """\
closeknit runs in {{ .Release.Namespace }}. Next:

  closeknit topology import     prints a Topology, a flavor and a first queue
  closeknit check               finds faults in labels and queues
  kubectl -n {{ .Release.Namespace }} port-forward service/closeknit 8080     opens the dashboard

To remove it, run `closeknit uninstall` too: Helm alone leaves gates on jobs and pods.
"""


def chart() -> dict[str, str]:
    """Each file's text, by its path."""
    package, defaults = metadata(NAME), Choices()
    about = {
        "apiVersion": "v2",
        "name": NAME,
        "description": package["Summary"],
        "version": package["Version"],
        "appVersion": package["Version"],
        "kubeVersion": ">=1.30.0-0",
    }
    values: list[str] = []
    types: dict[str, Manifest] = {}
    for name, (key, meaning) in _VALUES.items():
        default = getattr(defaults, name)
        values.append(f"# {meaning}\n{to_yaml([{key: default}])}")
        types[key] = {"type": _TYPES[type(default)]}
    values.append(f"# {chart_kinds.MEANING}\n{to_yaml([{chart_kinds.VALUE: []}])}")
    types[chart_kinds.VALUE] = chart_kinds.SCHEMA
    # A misspelt value is an error. A parent chart hands down `global`.
    schema = {"properties": types | {"global": {}}, "additionalProperties": False}
    markers: dict[str, Any] = {name: f"__{name}__" for name in ("namespace", *_VALUES)}
    return {
        "Chart.yaml": f"# {_MADE}\n{to_yaml([about])}",
        "values.yaml": "\n".join(values),
        "values.schema.json": json.dumps(schema, indent=2) + "\n",
        "templates/NOTES.txt": _NOTES,
        **{
            f"templates/{name}.yaml": _template(name, manifests)
            for name, manifests in chart_kinds.marked(parts, Choices(**markers)).items()
        },
    }


def _template(part: str, manifests: list[Manifest]) -> str:
    for each in manifests:
        # Deleting a CRD would delete every queue and Workload, and the claim holds the history.
        if each["kind"] in ("CustomResourceDefinition", CLAIM):
            each["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    text = to_yaml(manifests).replace("{{", '{{ "{{" }}')
    text = re.sub(r"(?m)(?<= )__namespace__$", "{{ quote .Release.Namespace }}", text)
    text = text.replace("__namespace__", "{{ .Release.Namespace }}")
    if part == "controller":
        text = _DATABASE_ENTRY.sub(
            r"{{- if .Values.recorderDatabaseSecret }}\n\g<0>{{- end }}\n", text
        )
    for name, (key, _) in _VALUES.items():
        if name in _OMITTED_IF_EMPTY:
            guarded = f"{{{{- if .Values.{key} }}}}\n\\g<0>\n{{{{- end }}}}"
            text = re.sub(f"(?m)^.* __{name}__$", guarded, text)
        text = text.replace(f"__{name}__", f"{{{{ toJson .Values.{key} }}}}")
    text = chart_kinds.as_loops(text)
    if condition := _CONDITIONS.get(part):
        text = f"{{{{- if {condition} }}}}\n{text}{{{{- end }}}}\n"
    return f"{{{{/* {_MADE} */}}}}\n{text}"


def write_chart(folder: Path) -> None:
    shutil.rmtree(folder / "templates", ignore_errors=True)
    (folder / "templates").mkdir(parents=True)
    for path, text in chart().items():
        (folder / path).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_chart(Path(sys.argv[1]))
