"""Stores a new version of a procedure."""

from typing import Any

from pydantic import ValidationError
from sqlalchemy import func, select

from counterfoil.kernel import jsontext
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.contract import problems
from counterfoil.kernel.errors import Forbidden, Invalid
from counterfoil.memory import writer
from counterfoil.memory.contract import MAX_RECORD_BYTES, AddMemory
from counterfoil.memory.scope import RunScope
from counterfoil.procedures import versions
from counterfoil.procedures.contract import AddProcedure, Procedure
from counterfoil.procedures.definition import Definition
from counterfoil.procedures.draft_from_run import draft_from
from counterfoil.procedures.tables import procedures
from counterfoil.procedures.validation import Operations, resolve_actions
from counterfoil.project.settings import Settings
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.storage.run_tree import run_row
from counterfoil.store.transactions import Tx


def add(runtime: Runtime, caller: Caller, operations: Operations, request: AddProcedure) -> Procedure:
    """Adding again what the latest version already says gives that version, unless it is retired."""
    folder, origin = runtime.folder, None
    written: Any = request.definition
    if request.file is not None:
        if caller.via != "local":
            raise Forbidden("local_only", "A token cannot read a file on this machine.", "Send it as `definition`.")
        written = folder.read_json(str(folder.locate(request.file)))
    elif request.from_run is not None:
        with runtime.store.read(caller) as tx:
            origin, written = draft_from(tx, runtime.keys, request.from_run)
    definition = _parsed(written, request.name, request.file or "The definition")
    resolve_actions(runtime, operations, definition)

    settings = folder.settings()
    with runtime.store.write(caller) as tx:
        return _keep(tx, settings, definition, origin)


def _parsed(written: Any, name: str | None, called: str) -> Definition:
    hint = 'It is a JSON object such as {"name": "...", "steps": [{"id": "...", "action": "...", "arguments": {}}]}.'
    if not isinstance(written, dict):
        raise Invalid("invalid_procedure", f"{called} is not a procedure.", hint)
    encoded = jsontext.encode(written)
    if len(encoded) > MAX_RECORD_BYTES // 2:
        message = f"{called} is {len(encoded):,} bytes, and may be {MAX_RECORD_BYTES // 2:,} at most."
        raise Invalid("invalid_procedure", message, "Pass large values in its input.")
    if jsontext.portable(written) != written:  # It could be stored, but never shown.
        message = f"{called} holds half of a surrogate pair, which is not a character."
        raise Invalid("invalid_procedure", message, "Remove the escape between \\ud800 and \\udfff that stands alone.")
    try:
        return Definition.model_validate(written | ({"name": name} if name else {}))
    except ValidationError as error:
        raise Invalid("invalid_procedure", f"{called} is not valid: {problems(error)}.", hint) from None


def _keep(tx: Tx, settings: Settings, definition: Definition, origin: str | None) -> Procedure:
    terms = definition.model_dump(mode="json")
    name, steps = terms.pop("name"), terms.pop("steps")
    text = definition.description.replace("\0", "").strip() or name
    memory = writer.draft(AddMemory(text=text, name=name, steps=steps), settings, RunScope(), "add", tx.now)

    versions.lock(tx)
    theirs = (procedures.c.owner == tx.caller.id, procedures.c.name == name)
    last = tx.execute(select(func.max(procedures.c.version)).where(*theirs)).scalar() or 0
    if (latest := versions.latest(tx, name)) and latest.state != "retired" and _same(latest.definition, definition):
        return latest
    memory |= {
        "origin": origin,
        "untrusted": bool(origin and run_row(tx, origin).untrusted),
    }  # Its paths quote results.
    writer.keep(tx, [memory | {"identity": memory["id"]}])  # A version is never another's repeat.
    row = {"id": memory["id"], "tenant": tx.caller.tenant, "owner": tx.caller.id, "name": name, "version": last + 1}
    tx.execute(procedures.insert().values(**row, stage="candidate", terms=terms))
    return versions.find(tx, name, last + 1)


def _same(one: Definition, other: Definition) -> bool:
    """As text, since Python holds that 1 equals true."""
    return len({jsontext.encode(each.model_dump(mode="json"), sort_keys=True) for each in (one, other)}) == 1
