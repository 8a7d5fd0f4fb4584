"""The generated pages are current, and a guide's test can fail."""

import os

import pytest
from walkthrough import follow

from manual import readme, reference


@pytest.mark.parametrize("source", [reference, pytest.param(readme, marks=pytest.mark.slow)])
def test_the_generated_pages_are_current(source):
    for path, text in source.pages().items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make docs`"


@pytest.mark.parametrize(
    "page",
    [
        "```sh\nfalse\ntrue\n```\n",
        "```sh\nfalse | cat\n```\n",
        "```sh\nfor each in 1; do false; true; done\n```\n",
        "```sh\necho one\n```\n\n```text\ntwo\n```\n",
        "```console\n$ true\n```\n",
    ],
)
def test_a_page_that_does_not_work_fails(page, tmp_path, monkeypatch):
    monkeypatch.setattr("walkthrough._PATIENCE", 0)
    (path := tmp_path / "page.md").write_text(page)
    with pytest.raises(AssertionError):
        follow(path, tmp_path, os.environ)
