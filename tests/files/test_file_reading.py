import gzip
import io
import json
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from closeknit import InputError
from closeknit.apis import kinds
from closeknit.files import text
from closeknit.files.inventory import Inventory
from closeknit.files.json_text import json_documents
from closeknit.files.loader import read_files
from closeknit.files.yaml_text import yaml_documents
from closeknit.sandbox.objects import node

NODES = [node("a", {"room": "é"}), node("b")]
YAML = yaml.safe_dump_all(NODES, allow_unicode=True)
BARE = [{key: each[key] for key in ("metadata", "status")} for each in NODES]


def read(*paths):
    inventory = Inventory()
    read_files(paths, inventory)
    return inventory


def names(inventory):
    return [each.metadata.name for each in inventory.of(kinds.NODE)]


@pytest.mark.parametrize(
    "data",
    [
        f"# nodes\n---\n{YAML}---\n".encode(),
        YAML.encode("utf-8-sig"),
        YAML.replace("\n", "\r\n").encode("utf-16"),
        YAML.encode("utf-16-le"),
        gzip.compress(YAML.encode()),
        yaml.safe_dump_all(NODES, default_flow_style=True).encode(),
        json.dumps({"kind": "List", "items": NODES}).encode("utf-16"),
        json.dumps({"apiVersion": "v1", "kind": "NodeList", "items": BARE}).encode(),
        json.dumps(NODES, indent="\t").encode(),
        "".join(map(json.dumps, NODES)).encode(),
        "\n---\n".join(map(json.dumps, NODES)).encode(),
    ],
    ids=range(11),
)
def test_every_way_of_saving_reads_the_same(tmp_path, monkeypatch, data):
    (tmp_path / "nodes").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    for inventory in (read(tmp_path / "nodes"), read("-")):
        assert names(inventory) == ["a", "b"]
        assert inventory.of(kinds.NODE)[0].metadata.labels["room"] == "é"
        assert inventory.warnings() == []


def test_a_folder_is_read_in_name_order_and_says_what_it_skips(tmp_path):
    (tmp_path / "a").mkdir()
    for path, name in (("b.json", "second"), ("a/z.yml", "first"), (".hidden.yaml", "no")):
        (tmp_path / path).write_text(json.dumps(node(name)))
    (tmp_path / "values.yaml").write_text("replicas: 3")
    inventory = read(tmp_path)
    assert names(inventory) == ["first", "second"]
    assert ["values.yaml: skipped" in each for each in inventory.warnings()] == [True]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("y", True),
        ("off", False),
        ("'no'", "no"),
        ("!!str 10", "10"),
        ("010", 8),
        ("0x1f", 31),
        ("1_000", 1000),
        ("1e3", 1000),
        ("0.5", 0.5),
        ("1:30", "1:30"),
        ("2026-01-31", "2026-01-31"),
        ("~", None),
        ("|\n  10", "10"),
        ("{1: a, yes: b}", {"1": "a", "true": "b"}),
        ("[&x {a: 1, b: 1}, {b: 2, <<: *x}]", [{"a": 1, "b": 1}, {"a": 1, "b": 2}]),
    ],
)
def test_yaml_is_read_as_kubectl_reads_it(text, value):
    (document,) = yaml_documents(f"key: {text}")
    assert document["key"] == value
    assert type(document["key"]) is type(value)


TREES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(st.lists(TREES, max_size=3))
def test_json_values_survive_being_joined(values):
    assert json_documents(" ".join(map(json.dumps, values))) == values


def doubling(levels):
    lines = [f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, levels)]
    return "\n".join(["a0: &a0 [x]", *lines])


def wrapping(levels):
    lines = [f"a{n}: &a{n} [[[*a{n - 1}]]]" for n in range(1, levels)]
    return "\n".join(["a0: &a0 [x]", *lines])


UNUSABLE = {
    "line 2, column 1: not valid YAML": b"a: [1\n",
    "line 2: not valid YAML: it is indented with a tab": b"spec:\n\ta: 1",
    "line 2: not valid YAML: it is indented with no-break": "a:\n\xa0\xa0b: 1\n  c: 2".encode(),
    "code fence": b"```yaml\nkind: Node\n```",
    "not valid JSON": b'{"kind": "List", "items": [',
    "line 2: the key 'kind' is repeated; is a --- missing?": b"kind: Node\nkind: Pod",
    "the key 'a' is repeated": b'{"a": 1, "a": 2}',
    "line 1: nesting passes the limit of 100": b"a: " + b"[" * 101 + b"]" * 101,
    "nesting passes the limit of 100": b'{"a":' * 100_000,
    "nesting passes": wrapping(50).encode(),
    "aliases expand past the limit": doubling(40).encode(),
    "the alias *a has no anchor": b"a: &a [*a]",
    "template": b"name: {{ .Values.name }}",
    "not UTF-8 text": "a: é".encode("latin-1"),
    "control characters": b"a: \x00\x01",
    "not a whole gzip file": gzip.compress(YAML.encode())[:-20],
    "too many digits": b"[" + b"9" * 5000 + b"]",
    "no Kubernetes object": b"NAME STATUS AGE",
    "document 1, items[0]: kind is missing": b"kind: List\nitems: [{apiVersion: v1}]",
}


@pytest.mark.parametrize("words", UNUSABLE)
def test_an_unusable_file_is_named_with_its_cause(tmp_path, words):
    path = tmp_path / "input.json"
    path.write_bytes(UNUSABLE[words])
    with pytest.raises(InputError) as caught:
        read(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert words in str(caught.value)


def test_the_size_limit_counts_unzipped_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 2**20)
    (tmp_path / "small.gz").write_bytes(gzip.compress(b" " * 2**22))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read(tmp_path / "small.gz")


def test_objects_with_one_generate_name_are_distinct(tmp_path):
    unnamed = {**node(""), "metadata": {"generateName": "n-"}}
    (tmp_path / "two.json").write_text(json.dumps([unnamed, unnamed]))
    assert names(read(tmp_path / "two.json")) == ["n-00001", "n-00002"]
