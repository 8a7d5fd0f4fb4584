import pytest


@pytest.fixture
def written(tmp_path):
    def write(text, name="input.txt"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def imported(ask, written):
    """The JSON of importing texts and paths."""

    def answer(*inputs):
        files = [written(x, f"n{i}.txt") if isinstance(x, str) else x for i, x in enumerate(inputs)]
        return ask("topology", "import", *files)

    return answer
