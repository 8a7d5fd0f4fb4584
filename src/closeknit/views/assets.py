"""The scripts and styles that ship in a package's `static` folder."""

from importlib.resources import files


def assets(*names: str, package: str = __package__) -> str:
    folder = files(package) / "static"
    return "".join((folder / name).read_text(encoding="utf-8") for name in names)
