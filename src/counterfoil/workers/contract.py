"""The request and result of `worker`, and the operations on schedules."""

from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from counterfoil.kernel.contract import Contract, Name, Page, Paged, Positional, View
from counterfoil.kernel.operation import ADMINS, OVERSEERS, Effect, Operation, Transactional, Verdict
from counterfoil.runs.contract.runs import MAX_PROMPT_CHARACTERS

BackupFile: TypeAlias = Annotated[str, Field(pattern=r"^[^\x00]+$"), Positional()]


class Work(Contract):
    concurrency: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """How many runs to drive at once, if not as [workers] says."""


class Worked(View):
    id: str
    taken: int
    """How many times it took up a run."""


class Diagnose(Contract):
    pass


class Check(View):
    name: str
    state: Literal["ok", "warning", "problem"]
    message: str
    hint: str | None = None


class Diagnosis(View):
    ok: bool
    """Whether no check found a problem. Warnings do not count."""
    checks: list[Check]


class BackUp(Contract):
    file: BackupFile
    """The file to write. An earlier backup there is replaced, and any other file is left alone."""
    private_key: bool = False
    """Include the signing key, with which whoever has the file could forge records."""


class BackedUp(View):
    file: str
    bytes: int
    created_at: datetime
    stores: dict[str, int]
    """How many rows each has."""
    public_keys: list[str]
    private_key: bool


class Restore(Contract):
    file: BackupFile
    """What `backup` wrote."""
    overwrite: bool = False
    """Replace everything that the store now holds."""
    ledger: list[Annotated[str, Field(pattern=r"^[^\x00]+$")]] = Field(default_factory=list)
    """A ledger to read besides this machine's, such as another machine's or a saved copy."""
    yes: bool = False
    """Overwrite, and go ahead even if the ledger is missing or incomplete."""


class Restored(View):
    created_at: datetime
    stores: dict[str, int]
    held: int
    """How many runs were unfinished, and are now held."""
    reapplied: int = 0
    """How many notes of later acts the ledger had, such as erasures and revocations."""
    warnings: list[str]


class Migrate(Contract):
    to: Annotated[str, Field(min_length=1)] | None = None
    """The URL of an empty database to copy the store into."""


class Migrated(View):
    store: str
    before: str | None
    """The version that it was at, or `None` if it was empty."""
    version: str
    backup: str | None
    copied_to: str | None = None
    rows: int = 0
    held: int = 0
    """How many unfinished runs were held in the old store, so that they go on only in the new one."""


class AddSchedule(Contract):
    prompt: Annotated[str, Field(min_length=1, max_length=MAX_PROMPT_CHARACTERS, pattern=r"\S"), Positional()]
    """What to ask of the agent each time."""
    cron: Name
    """Minute, hour, day of the month, month and day of the week, such as "0 9 * * MON-FRI"."""
    timezone: Name = "UTC"
    """The zone that the times are in, such as Europe/Berlin."""
    agent: Name = "default"
    """An agent in counterfoil.toml."""
    user: Name | None = None
    """Whose runs they are, if not yours."""


class OneSchedule(Contract):
    id: Annotated[Name, Positional()]
    """The schedule, as `schedules list` shows it."""


class ScheduleView(View):
    id: str
    owner: str
    agent: str
    prompt: str
    cron: str
    timezone: str
    next_at: datetime
    last_run: str | None
    problem: str | None
    """Why its last firing started no run, if it did not."""
    created_at: datetime


def diagnosis_verdict(diagnosis: Diagnosis) -> Verdict:
    return Verdict.DONE if diagnosis.ok else Verdict.FAILED


ADD_SCHEDULE = Operation(
    name="schedules.add",
    summary="Have workers start an agent at set times.",
    request=AddSchedule,
    result=ScheduleView,
    effect=Effect.WRITE,
    scope="schedules:write",
    roles=ADMINS,
    mode=Transactional,
    example=lambda: AddSchedule(
        prompt="Summarise yesterday's refunds", cron="0 9 * * MON-FRI", timezone="Europe/Berlin"
    ),
)
LIST_SCHEDULES = Operation(
    name="schedules.list",
    summary="List schedules, newest first.",
    request=Paged,
    result=Page[ScheduleView],
    effect=Effect.READ,
    scope="schedules:read",
    roles=OVERSEERS,
    mode=Transactional,
    example=Paged,
)
REMOVE_SCHEDULE = Operation(
    name="schedules.remove",
    summary="Remove a schedule. Runs that it has started carry on.",
    request=OneSchedule,
    result=ScheduleView,
    effect=Effect.DESTRUCTIVE,
    scope="schedules:write",
    roles=ADMINS,
    mode=Transactional,
    example=lambda: OneSchedule(id="sch_4b1e"),
)
