"""Extracts the docstrings of a class's attributes from its source.

Pydantic can read them, but it searches the stack and tokenises the source again for each class. This parses a
module once.
"""

import ast
import inspect
import sys
from functools import lru_cache
from itertools import pairwise


def attribute_docstrings(cls: type) -> dict[str, str]:
    """Only for a class at the top of a module whose source can be found."""
    return _of_module(cls.__module__).get(cls.__qualname__, {})


@lru_cache(maxsize=4)
def _of_module(name: str) -> dict[str, dict[str, str]]:
    try:
        tree = ast.parse(inspect.getsource(sys.modules[name]))
    except (KeyError, OSError, TypeError):
        return {}
    return {node.name: _of_class(node) for node in tree.body if isinstance(node, ast.ClassDef)}


def _of_class(node: ast.ClassDef) -> dict[str, str]:
    found = {}
    for pair in pairwise(node.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
