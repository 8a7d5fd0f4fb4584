"""Reads the docstrings of fields and constants, which Python does not keep."""

import ast
import inspect
from itertools import pairwise
from types import ModuleType


def of_attributes(owner: type | ModuleType) -> dict[str, str]:
    """The string that follows each assignment in a class or a module, by the assigned name."""
    body = ast.parse(inspect.getsource(owner)).body
    if isinstance(owner, type) and isinstance(body[0], ast.ClassDef):
        body = body[0].body
    found = {}
    for pair in pairwise(body):
        match pair:
            case (
                ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = text
    return found
