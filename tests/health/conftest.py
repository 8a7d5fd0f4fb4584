import pytest

from closeknit.cli import main


@pytest.fixture
def cli(capsys):
    """Runs a command in process, and gives its status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as raised:
            main(list(map(str, arguments)))
        return raised.value.code, *capsys.readouterr()

    return run
