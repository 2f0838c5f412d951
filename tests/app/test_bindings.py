"""Every operation is bound once, the type checker sees each binding, and a command imports only what it uses."""

import ast
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

import counterfoil
from counterfoil.app import registry
from counterfoil.app.binding import LazyModule
from counterfoil.kernel.operation import Authenticated, Operation, Unauthenticated

PACKAGE = Path(counterfoil.__file__).parent
IMPORTS = """\
from counterfoil.app.binding import bind
from counterfoil.identity import contract, users
from counterfoil.journal import contract as journal, key_operations
"""
RIGHT = [
    "bind(contract.ADD_USER, lambda app, ctx: users.add(ctx.tx, app.keys, ctx.request))",
    "bind(contract.WHOAMI, lambda app, ctx: users.whoami(ctx.caller))",
    "bind(journal.PUBLIC, lambda app, ctx: key_operations.public(app.keys))",
]
WRONG = {
    "bind(contract.ADD_USER, lambda app, ctx: users.add(ctx.tx, app.folder, ctx.request))": 'type "Folder"',
    "bind(contract.ADD_USER, lambda app, ctx: users.add(ctx.tx, app.keyring, ctx.request))": 'no attribute "keyring"',
    "bind(contract.ADD_USER, lambda app, ctx: users.edit(ctx.tx, app.keys, ctx.request))": 'expected "EditUser"',
    "bind(contract.ADD_USER, lambda app, ctx: key_operations.public(app.keys))": '"PublicKeys"',
    "bind(journal.PUBLIC, lambda app, ctx: key_operations.rotate(ctx.tx, app.keys))": 'function "tx"',
}


def modules(*patterns):
    paths = sorted(path for pattern in patterns for path in PACKAGE.rglob(pattern) if path.stem != "__init__")
    return [import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)) for path in paths]


def imported_by(*arguments, cwd):
    program = "import sys; from counterfoil.surfaces.cli.main import main; assert main() == 0; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, *arguments], cwd=cwd, capture_output=True, check=True)
    return set(done.stdout.decode().splitlines()[-1].split())


def test_every_declared_operation_is_bound_exactly_once_and_registered():
    values = (value for module in modules("contract.py", "contract/*.py") for value in vars(module).values())
    declared = {value.name for value in values if isinstance(value, Operation)}
    bindings = [binding for module in modules("bindings.py", "bindings/*.py") for binding in module.BINDINGS]

    assert Counter(binding.operation.name for binding in bindings) == Counter(declared)
    assert registry.operations().keys() == declared


def test_the_modules_that_are_loaded_lazily_are_those_that_the_type_checker_saw():
    for module in modules("bindings.py", "bindings/*.py"):
        (branch,) = (node for node in ast.parse(Path(module.__file__).read_text()).body if isinstance(node, ast.If))
        checked = {
            each.asname or each.name: f"{node.module}.{each.name}" for node in branch.body for each in node.names
        }

        assert {name: each.__name__ for name, each in vars(module).items() if isinstance(each, LazyModule)} == checked


def test_mypy_accepts_right_bindings_and_rejects_a_wrong_service_request_result_or_mode(tmp_path):
    source = IMPORTS + "\n".join([*RIGHT, *WRONG])
    (tmp_path / "example.py").write_text(source)
    command = [sys.executable, "-m", "mypy", str(tmp_path / "example.py")]
    environment = os.environ | {"MYPYPATH": "src"}  # With the project's own options, so that its cache serves.

    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)

    errors = {}
    for line in done.stdout.splitlines():
        if "example.py:" in line and ": error: " in line:
            binding = source.splitlines()[int(line.split(":")[1]) - 1]
            errors[binding] = errors.get(binding, "") + line
    assert errors.keys() == WRONG.keys(), done.stdout + done.stderr
    assert [errors[binding] for binding, reason in WRONG.items() if reason not in errors[binding]] == []


@pytest.mark.parametrize(
    ("name", "mode"),
    [("runs.list", Unauthenticated), ("project.worker", Unauthenticated), ("catalogue.events", Authenticated)],
)
def test_an_operation_cannot_declare_a_mode_that_contradicts_who_may_call_it(name, mode):
    with pytest.raises(TypeError, match="contradicts"):
        replace(registry.find(name), mode=mode)


def test_a_command_imports_only_what_it_uses(sqlite_shop):
    root = sqlite_shop.services.folder.root

    assert [name for name in imported_by("--help", cwd=root) if ".contract" in name or name == "pydantic"] == []
    for arguments in (["run", "Refund A1"], ["runs", "list"]):
        imported = imported_by(*arguments, cwd=root)
        assert imported.isdisjoint({"numpy", "starlette", "counterfoil.events.catalogue"})
    assert "counterfoil.runs.handlers.control" not in imported


def test_help_lists_the_commands_of_an_extension_apart(sqlite_world):
    core, events = sqlite_world.cli("--help").text.split("Events:\n")

    assert [noun for noun in registry.NOUNS if f"\n  {noun} " not in core] == ["catalogue", "directory", "proposals"]
    assert [line.split()[0] for line in events.split("\n\n")[0].splitlines()] == ["catalogue", "directory", "proposals"]
