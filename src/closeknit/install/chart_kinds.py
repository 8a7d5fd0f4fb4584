"""The chart's loops over the in-house job kinds, which are known only when it is installed.

The installation is built with one placeholder kind. Each rule and each piece of CEL that names it
then becomes a Helm `range` over the values.
"""

import re
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import msgspec

from closeknit.apis import kinds
from closeknit.apis.job_kinds import JobKindSpec, PodSetSource
from closeknit.install.cel import PATH_RULES
from closeknit.install.controller import Choices
from closeknit.install.crds import Manifest, schema_of
from closeknit.install.webhooks import in_house_json

VALUE = "jobKinds"
MEANING = "The spec of a JobKind for each in-house kind of job."
SCHEMA = {"type": "array", "items": schema_of(JobKindSpec)}

_Parts = dict[str, list[Manifest]]

_PLACEHOLDER = JobKindSpec(
    "__group__/__version__",
    "__kind__",
    "__plural__",
    "spec.Suspend_",
    (PodSetSource("spec.Path_"),),
)
_EACH, _END, _LISTED = "__each__", "__end__", "__listed__"
_IN_CEL = (r', "__kind__"(: "__plural__")?', r"request\.kind\.kind == '__kind__' \? \S+ : ")
_FIELDS = {
    "__group__": '{{ splitList "/" .apiVersion | first }}',
    "__version__": '{{ splitList "/" .apiVersion | last }}',
    "__kind__": "{{ .kind }}",
    "__plural__": "{{ .plural }}",
    "spec.?Suspend_": '{{ replace "." ".?" .suspend }}',
    _LISTED: f"{{{{ toJson .Values.{VALUE} | quote }}}}",
    _EACH: f"{{{{ range .Values.{VALUE} }}}}",
    _END: "{{ end }}",
}


def marked(build: Callable[[Choices], _Parts], choices: Choices) -> _Parts:
    """What `build` returns, with markers around all that is repeated for each in-house kind."""

    def with_placeholder() -> _Parts:
        kinds.use_in_house([_PLACEHOLDER])
        return {name: _marked(part, in_house_json()) for name, part in build(choices).items()}

    return copy_context().run(with_placeholder)


def as_loops(text: str) -> str:
    """The YAML of marked manifests, with Helm's directives for the markers."""
    text = re.sub(rf"(?m)^ *- {_EACH}$", f"{{{{- range .Values.{VALUE} }}}}", text)
    text = re.sub(rf"(?m)^ *- {_END}$", "{{- end }}", text)
    text = re.sub(r"(dyn\(\w+\))\.\?spec\.\?Path_\S*?\+", lambda m: _templates(m[1]), text)
    for marker, directive in _FIELDS.items():
        text = text.replace(marker, directive)
    return text


def _marked(tree: Any, listed: str) -> Any:
    if isinstance(tree, dict):
        return {key: _marked(value, listed) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        groups = ([_EACH, e, _END] if _is_repeated(e) else [_marked(e, listed)] for e in tree)
        return [each for group in groups for each in group]
    if not isinstance(tree, str):
        return tree
    return _LISTED if tree == listed else re.sub("|".join(_IN_CEL), rf"{_EACH}\g<0>{_END}", tree)


def _is_repeated(item: Any) -> bool:
    """Whether a list's item is the placeholder's rule, or the name of its CRD."""
    if isinstance(item, dict):
        return item.get("apiGroups") == ["__group__"]
    return bool(item == "__plural__.__group__")


def _templates(obj: str) -> str:
    """Helm's form of what `cel` makes of the paths of a kind's pod templates."""
    path = ".template"
    for pattern, replacement in PATH_RULES:
        spelt = re.sub(r"\\(\d)", r"${\1}", replacement)
        path = f"(regexReplaceAll `{pattern}` {path} `{spelt}`)"
    quoted = msgspec.json.encode(obj).decode()
    return f'{{{{ range .podSets }}}}{{{{ replace "@" {quoted} {path} }}}}+{{{{ end }}}}'
