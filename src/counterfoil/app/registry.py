"""Every operation, by name. A noun's contract is imported when it is first needed, so `--help` imports none."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from counterfoil.kernel.errors import Invalid, suggest

if TYPE_CHECKING:
    from counterfoil.kernel.operation import Operation


class Noun(NamedTuple):
    contract: str
    """The module that declares its operations, or several with spaces between."""
    summary: str


class Word(NamedTuple):
    """A command of one word."""

    operation: str
    summary: str


NOUNS = {
    "runs": Noun(
        "counterfoil.runs.contract.runs counterfoil.runs.contract.activity counterfoil.erasure.contract",
        "Follow, steer, inspect and export runs.",
    ),
    "approvals": Noun(
        "counterfoil.runs.contract.approvals_and_calls", "Review and decide calls that wait for a person."
    ),
    "calls": Noun(
        "counterfoil.runs.contract.approvals_and_calls", "Show the record of tool calls, and resolve unknown outcomes."
    ),
    "tools": Noun(
        "counterfoil.tools.contract counterfoil.runs.contract.runs", "List tools, or call one with no model."
    ),
    "knowledge": Noun(
        "counterfoil.knowledge.contract counterfoil.erasure.contract",
        "Add documents, say who may read them, and search them.",
    ),
    "answers": Noun("counterfoil.answers.contract", "Ask with a model, and get the run: to detach, or to wait later."),
    "memory": Noun("counterfoil.memory.contract counterfoil.erasure.contract", "Remember, recall and forget."),
    "procedures": Noun("counterfoil.procedures.contract", "Keep fixed sequences of calls, and run them with no model."),
    "eval": Noun("counterfoil.evals.contract", "Score retrieval on labelled sets."),
    "catalogue": Noun(
        "counterfoil.events.catalogue.contract", "Publish events, and look them up with no model or account."
    ),
    "directory": Noun("counterfoil.events.directory.contract", "Publish a directory of tools, and look them up."),
    "schedules": Noun("counterfoil.workers.contract", "Start agents at set times."),
    "proposals": Noun("counterfoil.events.intake.contract", "Draft proposals, submit them privately, and review them."),
    "users": Noun(
        "counterfoil.identity.contract counterfoil.erasure.contract", "Manage users, their groups and their roles."
    ),
    "tokens": Noun("counterfoil.identity.contract", "Make and revoke tokens."),
    "sessions": Noun("counterfoil.identity.contract", "Sign in and out, as the console does."),
    "tenants": Noun("counterfoil.identity.contract", "Keep several organisations apart in one store."),
    "erasures": Noun("counterfoil.erasure.contract", "See what was erased, and whether that has been verified."),
    "holds": Noun("counterfoil.erasure.contract", "Put runs under legal hold, so that they cannot be erased."),
    "outbox": Noun("counterfoil.journal.contract", "See deferred work, and retry what has failed."),
    "keys": Noun("counterfoil.journal.contract", "Publish and rotate the signing key, and take checkpoints."),
}

WORDS = {
    "demo": Word("project.demo", "See an agent survive kill -9 and prove what it did. Needs no key."),
    "init": Word("project.init", "Write an example project that runs as it is."),
    "run": Word("project.run", "Run an agent, and wait for its answer."),
    "ask": Word("answers.ask", "Answer a question from your documents, with citations."),
    "mcp": Word("project.mcp", "Be an MCP server on standard input and output."),
    "serve": Word("project.serve", "Serve the project over HTTP, MCP and A2A."),
    "worker": Word("project.worker", "Take queued runs and do the periodic work, until told to stop."),
    "drill": Word("project.drill", "Kill your own agent at every boundary, and report what each tool did."),
    "verify": Word("project.verify", "Check the whole store, or an exported run."),
    "doctor": Word("project.doctor", "Check the project, and say how to fix what is wrong."),
    "backup": Word("project.backup", "Write every store and the public keys to one file."),
    "restore": Word("project.restore", "Bring back a backup, with its unfinished runs held."),
    "migrate": Word("project.migrate", "Upgrade the store, or copy it from SQLite into PostgreSQL."),
    "completion": Word("project.completion", "Print the script that completes commands in your shell."),
}

_WORD_CONTRACTS = {"project": "counterfoil.app.contract"}


@cache
def operations_of(noun: str) -> dict[str, Operation[..., Any]]:
    """By verb, in the order that the contract declares them."""
    from counterfoil.kernel.operation import Operation

    contracts = map(import_module, (NOUNS[noun].contract if noun in NOUNS else _WORD_CONTRACTS[noun]).split())
    declared = (value for contract in contracts for value in vars(contract).values() if isinstance(value, Operation))
    return {each.name.partition(".")[2]: each for each in declared if each.name.startswith(noun + ".")}


def operations() -> dict[str, Operation[..., Any]]:
    return {each.name: each for noun in (*_WORD_CONTRACTS, *NOUNS) for each in operations_of(noun).values()}


def find(name: str) -> Operation[..., Any]:
    noun, _, verb = name.partition(".")
    if (noun in NOUNS or noun in _WORD_CONTRACTS) and verb in operations_of(noun):
        return operations_of(noun)[verb]
    raise Invalid("unknown_operation", f"There is no operation {name}.", suggest(name, operations()))


def scopes() -> frozenset[str]:
    """Every scope that a token can be given."""
    named = {each.scope for each in operations().values()}
    return frozenset(named | {scope.partition(":")[0] + ":*" for scope in named})


def command_of(name: str) -> str:
    """How an operation is spelled on the command line."""
    return next((word for word, entry in WORDS.items() if entry.operation == name), name.replace(".", " "))
