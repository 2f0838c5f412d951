"""The exported literals of a site's TypeScript. The file is parsed and never run, so only plain data can be read."""

import re
import sys
from collections.abc import Collection
from typing import Any, NoReturn

from counterfoil.kernel.errors import missing_extra
from counterfoil.kernel.jsontext import MAX_DEPTH, well_formed

try:
    import tree_sitter_typescript
    from tree_sitter import Language, Node, Parser
except ImportError:
    raise missing_extra("typescript", "Reading TypeScript") from None

MAX_VALUES = 1_000_000

_BYTES_A_VALUE = 64
_WRAPPERS = ("as_expression", "satisfies_expression", "parenthesized_expression", "non_null_expression")
_WORDS = {"true": True, "false": False, "null": None, "undefined": None}
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]+)\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}


def exported(source: str, allowed: Collection[str], *, jsx: bool = False) -> dict[str, Any]:
    """The value of each `export const` whose name is in `allowed`. The rest of the file may hold any code."""
    grammar = tree_sitter_typescript.language_tsx() if jsx else tree_sitter_typescript.language_typescript()
    root = Parser(Language(grammar)).parse(source.encode()).root_node
    if root.has_error:
        while broken := next((child for child in root.children if child.has_error), None):
            root = broken
        _refuse(root, "it is not valid TypeScript")
    constants: dict[str, Node] = {}
    exports: dict[str, str] = {}
    for statement in root.named_children:
        declaration = statement.child_by_field_name("declaration") or statement
        if declaration.type == "lexical_declaration" and _source(declaration.children[0]) == "const":
            for each in _parts(declaration):
                if value := each.child_by_field_name("value"):
                    name = _source(each.child_by_field_name("name"))
                    constants[name] = value
                    exports |= {name: name} if statement.type == "export_statement" else {}
        elif statement.type == "export_statement" and not statement.child_by_field_name("source"):
            for clause in (child for child in statement.named_children if child.type == "export_clause"):
                exports |= {
                    _source(each.named_children[-1]): _source(each.named_children[0]) for each in _parts(clause)
                }
    literals = _Literals(constants)
    return {
        name: literals.value(constants[own]) for name, own in exports.items() if name in allowed and own in constants
    }


class _Literals:
    """A literal may name another constant of its file. Both limits are for constants that name each other."""

    def __init__(self, constants: dict[str, Node]) -> None:
        self._constants = constants
        self._left = MAX_VALUES

    def value(self, node: Node, depth: int = 0) -> Any:
        self._left -= 1
        if depth > MAX_DEPTH or self._left < 0:
            _refuse(node, "the data is too large or too deeply nested, or refers to itself")
        parts, kind = _parts(node), node.type
        if kind in _WORDS:
            return _WORDS[kind]
        if kind in _WRAPPERS:
            return self.value(parts[0], depth + 1)
        if kind in ("identifier", "shorthand_property_identifier") and _source(node) in self._constants:
            return self.value(self._constants[_source(node)], depth + 1)
        if kind in ("string", "template_string") and all(part.type != "template_substitution" for part in parts):
            self._left -= (node.end_byte - node.start_byte) // _BYTES_A_VALUE
            return well_formed(_ESCAPE.sub(_unescaped, _source(node)[1:-1]))
        if kind in ("number", "unary_expression") and re.fullmatch(r"-?[\d_]+(\.\d+)?", written := _source(node)):
            return written.replace("_", "") if "." in written else int(written)  # A price keeps its digits.
        if kind == "array":
            return [each for part in parts for each in self._elements(part, depth + 1)]
        if kind == "object":
            return {key: each for part in parts for key, each in self._members(part, depth + 1).items()}
        if kind == "binary_expression" and _source(node.child_by_field_name("operator")) == "+":
            pieces = [self.value(part, depth + 1) for part in parts]
            if all(isinstance(piece, str) for piece in pieces) and "number" not in {part.type for part in parts}:
                self._left -= sum(map(len, pieces)) // _BYTES_A_VALUE
                return "".join(pieces)
        return _refuse(node, f"{_source(node)[:60]!r} is not a literal, and nothing is run")

    def _elements(self, node: Node, depth: int) -> list[Any]:
        if node.type != "spread_element":
            return [self.value(node, depth)]
        spread = self.value(_parts(node)[0], depth)
        return spread if isinstance(spread, list) else _refuse(node, "only a list can be spread into a list")

    def _members(self, node: Node, depth: int) -> dict[str, Any]:
        if node.type == "spread_element":
            spread = self.value(_parts(node)[0], depth)
            return spread if isinstance(spread, dict) else _refuse(node, "only an object can be spread into an object")
        if node.type != "pair":
            return {_source(node): self.value(node, depth)}
        key, value = _parts(node)
        return {
            _source(key) if key.type == "property_identifier" else str(self.value(key, depth)): self.value(value, depth)
        }


def _parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _source(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def _unescaped(found: re.Match[str]) -> str:
    if found[4]:
        return _ESCAPED.get(found[4], found[4])
    if (code := int(found[1] or found[2] or found[3], 16)) > sys.maxunicode:
        raise ValueError(f"{found[0][:40]} is too large to be a character")
    return chr(code)


def _refuse(node: Node, cause: str) -> NoReturn:
    raise ValueError(f"line {node.start_point[0] + 1}: {cause}")
