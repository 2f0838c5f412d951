"""Writes tests/interface.txt, the public interface, an item to a line. A test holds the code to that file.

A change that would break a caller passes only if the unreleased part of CHANGELOG.md names it. Run this at a release.
"""

import ast
import inspect
import json
import pkgutil
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import fields, is_dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

import counterfoil
from counterfoil.app import registry
from counterfoil.app.bootstrap import ProjectServices
from counterfoil.app.client.binding import Namespace
from counterfoil.app.client.methods import ProjectMethods
from counterfoil.app.dispatch import dispatch
from counterfoil.kernel.caller import Role
from counterfoil.project.folder import Folder
from counterfoil.project.settings import Settings
from counterfoil.runs.state.entries import Ending
from counterfoil.surfaces.cli.arguments import parser_for
from counterfoil.surfaces.server.app import SURFACES
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher

ROOT = Path(__file__).resolve().parent.parent
FILE = ROOT / "tests" / "interface.txt"
CHANGELOG = ROOT / "CHANGELOG.md"
SOURCES = sorted((ROOT / "src" / "counterfoil").rglob("*.py"))
MODULES = ("counterfoil", "counterfoil.testing")
HEADER = """\
# Written by `python scripts/interface.py`. Each line is `KIND NAME: FACT FACT ...`.
# `in` is a field of a request or of counterfoil.toml, and `out` one of a result. #1 is a position, @T a nested type,
# [T] a list, {T} a table, and ='v' one of several values.
"""

Interface = dict[str, list[str]]
Item = tuple[str, list[str]]

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


def current() -> Interface:
    codes = [(f"error {code}", sorted({each.kind for each in raised})) for code, raised in errors().items()]
    variables = {name for path in SOURCES for name in re.findall(r"\bCOUNTERFOIL_[A-Z_]+", path.read_text())}
    items = [*_operations(), *_routes(), *_python(), *codes, *((f"variable {name}", []) for name in variables)]
    return dict(sorted([*items, *_fields("in", "counterfoil.toml", Settings)]))


def recorded() -> Interface:
    lines = (line.partition(":") for line in FILE.read_text().splitlines() if not line.startswith("#"))
    return {name: facts.split() for name, _, facts in lines}


def broken(old: Interface, new: Interface) -> list[str]:
    """Each way in which something written against `old` could fail against `new`."""
    problems: set[str] = set()
    old_fields, new_fields = _by_owner(old), _by_owner(new)
    compared: set[tuple[str, str]] = set()

    def compare(before: str, after: str) -> None:
        if after not in new:
            problems.add(f"{before} is gone")
            return
        problems.update(f"{before} {change}" for change in _changes(before, old[before], new[after]))
        # Nested types are compared by their fields, so renaming or moving a class breaks nothing.
        nested = [re.findall(r"@([^\s\]}]+)", " ".join(facts)) for facts in (old[before], new[after])]
        side = "in" if before.startswith("in ") else "out"
        for was, now in zip(*nested, strict=False):
            compare_fields(f"{side} {was}.", f"{side} {now}.")

    def compare_fields(before: str, after: str) -> None:
        if (before, after) in compared:
            return
        compared.add((before, after))
        for field in old_fields[before]:
            compare(before + field, after + field)
        for field in new_fields[after] - old_fields[before]:
            if "required" in new[after + field]:
                problems.add(f"{after}{field} is new, and required")

    compare_fields("in counterfoil.toml.", "in counterfoil.toml.")
    for name, facts in old.items():
        kind, _, subject = name.partition(" ")
        if kind not in ("in", "out"):
            compare(name, name)
        if kind == "operation":
            compare_fields(f"in {subject}.", f"in {subject}.")
        elif kind == "python" and "callable" in facts:
            compare_fields(f"{name}(", f"{name}(")
    return sorted(problems)


def announced(changelog: str) -> set[str]:
    """The breaks that the unreleased part of a changelog names, each beside a step that says how to upgrade."""
    unreleased = changelog.partition("\n## Unreleased\n")[2].partition("\n## ")[0]
    with_a_step = (item for item in re.split(r"\n(?=- |#)", unreleased) if "**To upgrade:**" in item)
    return {problem for item in with_a_step for problem in re.findall(r"<!-- breaks: (.+?) -->", item)}


def unannounced(old: Interface, new: Interface, changelog: str) -> list[str]:
    named = announced(changelog)
    return [problem for problem in broken(old, new) if problem not in named]


def _by_owner(interface: Interface) -> dict[str, set[str]]:
    """The fields of each type, and the parameters of each function."""
    owned: dict[str, set[str]] = defaultdict(set)
    for name in interface:
        cut = max(name.rfind("."), name.rfind("(")) + 1
        owned[name[:cut]].add(name[cut:])
    return owned


def _changes(name: str, before: list[str], after: list[str]) -> Iterator[str]:
    if before == after:
        return
    was, now = ({re.sub(r"@[^\]}]+", "@", fact) for fact in facts} for facts in (before, after))
    for fact in sorted(was - now):
        demand = fact in ("required", "optional") or fact.partition("=")[0] in (*_LOWER, *_UPPER)
        narrower = (name.startswith("out ") and fact == "null") or (name.startswith("error ") and fact == "Error")
        if not demand and not narrower:
            yield f"has lost {fact}"
    bounds = dict(fact.split("=", 1) for fact in was if "=" in fact)
    for fact in sorted(now - was):
        bound, _, value = fact.partition("=")
        if bound in (*_LOWER, *_UPPER):
            if bound not in bounds or (float(value) > float(bounds[bound])) == (bound in _LOWER):
                yield f"is tighter: {fact}"
        elif fact == "required" or (name.startswith("out ") and "='" not in fact):
            yield f"has gained {fact}"


def _operations() -> Iterator[Item]:
    for name, operation in registry.operations().items():
        actions = parser_for(operation)._actions
        positions = [action.dest for action in actions if not action.option_strings]
        spelled = {action.dest: action.option_strings or [f"#{positions.index(action.dest) + 1}"] for action in actions}
        common = [flag for dest, flags in spelled.items() if dest.startswith("common ") for flag in flags]
        roles = [role.value for role in Role if operation.allows(role)]
        result = operation.result.model_json_schema(mode="serialization", schema_generator=_Named)
        yield f"command {registry.command_of(name)}", [name, *common]
        yield f"operation {name}", [operation.effect, operation.exposure, operation.scope, *roles, f"@{result['name']}"]
        yield from _fields("out", result["name"], operation.result)
        for field, facts in _fields("in", name, operation.request):
            own = field.startswith(f"in {name}.")
            yield field, [*(spelled[field.rpartition(".")[2]] if own else []), *facts]


class _Named(GenerateJsonSchema):
    """Names a type with its package, because several packages have a `Hit` or a `Receipt`."""

    def normalize_name(self, name: str) -> str:
        return name

    def get_defs_ref(self, core_mode_ref: Any) -> Any:
        name = self.short(core_mode_ref[0])
        self._prioritized_defsref_choices[name] = [name]
        return name

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        inner = schema["schema"] if schema["type"] == "definitions" else schema
        return super().generate(schema, mode) | {"name": self.short(inner.get("ref") or inner["schema_ref"])}

    @staticmethod
    def short(reference: str) -> str:
        name = re.sub(r":\d+|counterfoil\.|\.contract\b|\.settings\b", "", reference)
        return name.replace(".", "-").replace("[", "<").replace("]", ">")


def _fields(side: str, name: str, model: type[BaseModel]) -> Iterator[Item]:
    schema = model.model_json_schema(mode="validation" if side == "in" else "serialization", schema_generator=_Named)
    definitions = schema.get("$defs", {})

    def facts_of(field: dict[str, Any]) -> list[str]:
        if options := field.get("anyOf") or field.get("oneOf"):
            return [fact for option in options for fact in facts_of(option)]
        if "$ref" in field:
            target = field["$ref"].removeprefix("#/$defs/")
            return [f"@{target}"] if "properties" in definitions[target] else facts_of(definitions[target])
        if "enum" in field or "const" in field:
            return [f"={value!r}" for value in field.get("enum") or [field["const"]]]
        bounds = [f"{bound}={field[bound]}" for bound in (*_LOWER, *_UPPER) if bound in field and side == "in"]
        for key, form in (("items", "[{}]"), ("additionalProperties", "{{{}}}")):
            if isinstance(field.get(key), dict):
                inner = [fact for fact in facts_of(field[key]) if fact.partition("=")[0] not in (*_LOWER, *_UPPER)]
                return [*map(form.format, inner), *bounds]
        return [field.get("format") or field.get("type", "any"), *bounds]

    for owner, definition in (*definitions.items(), (name, schema)):
        for key, field in definition.get("properties", {}).items():
            facts = facts_of(field)
            if side == "in" and key in definition.get("required", ()):
                facts.append("required")
            elif side == "in" and isinstance(default := field.get("default"), str | int | float):
                facts.append(f"default={json.dumps(default)}")
            yield f"{side} {owner}.{key}", " ".join(facts).split()


def _routes() -> Iterator[Item]:
    with tempfile.TemporaryDirectory() as directory:
        oidc = '[server.oidc]\nissuer = "https://issuer.invalid"\naudience = "counterfoil"\n'
        Path(directory, "counterfoil.toml").write_text(oidc)
        with closing(ProjectServices(folder := Folder.find(directory))) as services:
            dispatcher = AsyncDispatcher(partial(dispatch, services), folder.settings)
            routes = [
                route for each in SURFACES for route in pkgutil.resolve_name(each.function)(dispatcher, services).routes
            ]
    methods: Interface = {}
    for route in routes:
        # Style sheets, scripts and the console's inner pages are for browsers, and may move.
        if not re.match(r"/console.|/site\.css", route.path):
            path = re.sub(r"\{[^}]*\}", "*", route.path)
            methods.setdefault(f"route {path}", []).extend(getattr(route, "methods", None) or ())
    return ((name, sorted(set(verbs))) for name, verbs in methods.items())


def _python() -> Iterator[Item]:
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from _described(f"python {module.__name__}.{name}", getattr(module, name))
    yield from _members("python counterfoil.Client", ProjectMethods)
    for name, noun in vars(counterfoil.Client(None, None)).items():
        if not name.startswith("_"):
            yield f"python counterfoil.Client.{name}", []
        if isinstance(noun, Namespace):
            yield from _members(f"python counterfoil.Client.{name}", type(noun))


def is_called(value: Any) -> bool:
    """Whether its parameters are public. Clients and contexts are handed out, and never made by their users."""
    if not inspect.isclass(value):
        return inspect.isfunction(value)
    handed_out = counterfoil.Client | counterfoil.AsyncClient | counterfoil.ToolContext
    return inspect.isfunction(value.__init__) and not issubclass(value, handed_out)


def _described(name: str, value: Any) -> Iterator[Item]:
    if hasattr(value, "operation"):  # A method of the client. Its parameters are recorded as the operation's fields.
        yield name, [value.operation]
        return
    facts = []
    if inspect.isclass(value):
        facts = [base.__name__ for base in value.__mro__[1:] if base.__name__ in (*counterfoil.__all__, "Exception")]
        yield from _members(name, value)
    if is_called(value):
        facts.append("callable")
        parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
        for position, each in enumerate(parameters, 1):
            ways = [f"#{position}"] if each.kind <= each.VAR_POSITIONAL else []
            ways += ["keyword"] if each.kind not in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) else []
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                ways.append("many")
            elif each.default is each.empty:
                ways.append("required")
            elif isinstance(each.default, str | int | float):
                ways += f"default={each.default!r}".split()
            yield f"{name}({each.name})", ways
    yield name, facts


def _members(name: str, owner: type) -> Iterator[Item]:
    services = {field.name for field in fields(owner) if not field.repr} if is_dataclass(owner) else set()
    for member, value in (dict.fromkeys(inspect.get_annotations(owner)) | vars(owner)).items():
        if not member.startswith("_") and member not in services:
            yield from _described(f"{name}.{member}", value)


class Raised(NamedTuple):
    kind: str
    message: str | None


@cache
def errors() -> dict[str, list[Raised]]:
    """Each error code that the source spells out, with its class and its message."""
    kinds = [name for name in counterfoil.__all__ if getattr(counterfoil, name).__module__.endswith(".errors")]
    # By the name of what is called: the class, and which arguments are the code and the message.
    makers = {kind: (kind, 0, 1) for kind in kinds} | {
        "Failure": ("Error", 1, 2),
        "_over": ("Error", 0, 1),
        "_unavailable": ("Unavailable", 1, 0),
    }
    spelled = re.compile(rf"\b({'|'.join(makers)}|find_by_prefix)\(")
    found: dict[str, list[Raised]] = {}
    for path in SOURCES:
        if spelled.search(source := path.read_text()):
            for scope in _scopes(ast.parse(source)):
                for code, raised in _raised_in(scope, makers):
                    found.setdefault(code, []).append(raised)
    return dict(sorted(found.items()))


@cache
def _constants() -> dict[str, str]:
    """The codes that the source gives a name to."""
    named = (re.findall(r'^([A-Z_]+) = "([a-z_]+)"$', path.read_text(), re.MULTILINE) for path in SOURCES)
    return dict(pair for pairs in named for pair in pairs)


def _scopes(scope: Any) -> Iterator[Any]:
    yield scope
    for statement in scope.body:
        if isinstance(statement, _DEFINITIONS):
            yield from _scopes(statement)


def _raised_in(scope: Any, makers: dict[str, tuple[str, int, int]]) -> Iterator[tuple[str, Raised]]:
    nodes = [node for each in scope.body if not isinstance(each, _DEFINITIONS) for node in ast.walk(each)]
    values: dict[str, ast.expr] = {}  # The default of each parameter, and the last thing given to each variable.
    if isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef):
        for parameter, default in zip(reversed(scope.args.args), reversed(scope.args.defaults), strict=False):
            values[parameter.arg] = default
    for node in sorted((each for each in nodes if isinstance(each, ast.Assign)), key=lambda each: each.lineno):
        values[ast.unparse(node.targets[0])] = node.value

    def texts(node: ast.expr, depth: int = 0) -> list[str]:
        match node:
            case ast.Constant(str(text)):
                return [text]
            case ast.JoinedStr(parts):
                return ["".join(part.value if isinstance(part, ast.Constant) else "…" for part in parts)]
            case ast.IfExp(_, body, orelse):
                return [*texts(body), *texts(orelse)]
            case ast.BoolOp(_, options):
                return [text for option in options for text in texts(option)]
            case ast.Name(name) if name in _constants():
                return [_constants()[name]]
            case ast.Name(name) if name in values and not depth:
                return texts(values[name], 1)
        return []

    for call in (node for node in nodes if isinstance(node, ast.Call)):
        called = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
        if called == "find_by_prefix":
            (noun,) = (keyword.value.value for keyword in call.keywords if keyword.arg == "noun")
            yield f"{noun}_not_found", Raised("NotFound", f"There is no {noun} ….")
        elif called in makers and len(call.args) > max(makers[called][1:]):
            kind, code, message = makers[called]
            messages = texts(call.args[message])
            for text in texts(call.args[code]):
                # A code such as call_… is completed by how the call ended.
                for whole in {text.replace("…", ending) for ending in get_args(Ending) if ending != "succeeded"}:
                    if re.fullmatch(r"[a-z_]+", whole) and text.find("…") != 0:
                        yield whole, Raised(kind, messages[0] if len(messages) == 1 else None)


if __name__ == "__main__":
    interface = current()
    if FILE.exists() and (problems := unannounced(recorded(), interface, CHANGELOG.read_text())):
        sys.exit("\n".join([*problems, "Nothing was written. These would break callers: mend them, or name them."]))
    FILE.write_text(HEADER + "".join(" ".join([f"{name}:", *facts]) + "\n" for name, facts in interface.items()))
