"""A call that returned has happened, whatever it returned."""

import base64
import enum
import json
import uuid
from collections import UserDict, deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sqlalchemy
from pydantic import BaseModel, ConfigDict

from counterfoil import Attachment, tool
from counterfoil.kernel import jsontext
from counterfoil.runs.engine import tool_results
from counterfoil.runs.engine.tool_results import NOT_RECORDED, of_effect
from counterfoil.testing import call
from tests.support.files import pdf, png

DESCRIBED = f"[attachment: {len(png()):,} bytes of image/png]"


@dataclass
class Receipt:
    total: object


class Report(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    chart: Attachment | None = None
    more: np.ndarray | bytes | float | None = None


class Colour(enum.Enum):
    RED = "red"


class Client:
    def __init__(self):
        self.password = "hunter2"


class Broken:
    def __str__(self):
        raise RuntimeError


def circular():
    loop = []
    loop.append(loop)
    return loop


def row():
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        found = connection.exec_driver_sql("select 1 as id").all()
    engine.dispose()
    return found


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"n": np.int64(3), "ok": np.bool_(True), "x": np.float32(0.5)}, {"n": 3, "ok": True, "x": 0.5}),
        (np.array([[1.0, np.nan], [np.inf, -np.inf]]), [[1.0, "nan"], ["inf", "-inf"]]),
        (
            [np.datetime64("2026-01-02T03:04:05.000000006"), np.longdouble(1.5)],
            ["2026-01-02T03:04:05.000000006", "1.5"],
        ),
        ({np.int64(1): "a", (2, 3): "b", date(2026, 1, 2): "c"}, {"1": "a", "[2,3]": "b", "2026-01-02": "c"}),
        (Receipt([Decimal("1.10"), np.int8(2), Receipt(None)]), {"total": ["1.10", 2, {"total": None}]}),
        ([b"text", b"\xff\x00"], ["text", "data:application/octet-stream;base64,/wA="]),
        (Report(more=np.arange(2)), {"chart": None, "more": [0, 1]}),
        (Report(more=float("nan")), {"chart": None, "more": None}),
        ([{1}, deque([2]), range(2), UserDict(a=1), iter("a")], [[1], [2], [0, 1], {"a": 1}, ["a"]]),
        ([Colour.RED, Path("a/b"), uuid.UUID(int=0)], ["red", "a/b", str(uuid.UUID(int=0))]),
        ([SimpleNamespace(a=1), Client(), ValueError("late")], [{"a": 1}, "<Client>", "late"]),
        (row(), [{"id": 1}]),
        (circular(), ["[circular reference]"]),
    ],
)
def test_what_python_tools_return_becomes_json(result, value):
    recorded = of_effect(result)
    assert (jsontext.decode(recorded.text), recorded.structured) == (value, True)


@pytest.mark.parametrize(
    "result",
    [
        png(),
        [png()],
        Receipt(Attachment(png(), "image/png")),
        Report(chart=Attachment(png(), "image/png"), more=b"\xff"),
    ],
    ids=["bytes", "list", "dataclass", "model"],
)
def test_an_image_is_found_wherever_it_is(result):
    recorded = of_effect(result)
    assert (DESCRIBED in recorded.text, [each.data for each in recorded.attachments]) == (True, [png()])


@pytest.mark.parametrize(
    ("result", "told"),
    [
        (lambda: "not a dict", "not a dict"),
        (lambda: {"amount": np.float64("nan")}, '{"amount":"nan"}'),
        (lambda: json.loads("[" * 200 + "]" * 200), "[nested too deeply]"),
        (lambda: {"log": "é" * 9_000_000}, '{"log":"éé'),
        (lambda: {"n": 10**5000}, NOT_RECORDED),
        (Broken, NOT_RECORDED),
        (lambda: Attachment(b"a,b", "text/csv", "a.csv"), "a.csv is not shown: it is not an image or a PDF"),
        (lambda: Attachment(png()[:100], "image/png"), "is not shown: it is not an image or a PDF"),
        (lambda: Attachment(pdf() + bytes(tool_results.MAX_BYTES), "application/pdf"), "too large or too many"),
    ],
)
def test_a_write_that_returned_has_happened_once_and_the_run_goes_on(sqlite_shop, result, told):
    sqlite_shop.stock(after=lambda ctx: result())

    run = sqlite_shop.run("Refund A1")

    assert (run.state, len(sqlite_shop.effects()), sqlite_shop.calls.list().items[0].state) == (
        "succeeded",
        1,
        "succeeded",
    )
    assert told in sqlite_shop.told(run)[0]


def test_an_async_tools_files_can_be_read_back_even_if_no_model_could(sqlite_bank):
    @tool(effect="read")
    async def export() -> list[Attachment]:
        return [Attachment(b"<script>", "text/html"), Attachment(png(), "image/jpeg")]

    sqlite_bank.open_with(export)
    sqlite_bank.configure([call("export")])
    run = sqlite_bank.tools.call("export")

    found = [sqlite_bank.runs.attachment(run.id, each.id) for each in sqlite_bank.runs.attachments(run.id).items]
    assert [(each.media_type, base64.b64decode(each.base64)) for each in found] == [
        ("application/octet-stream", b"<script>"),
        ("image/png", png()),
    ]


def test_a_procedure_stops_at_a_result_that_lacks_what_it_needs_and_says_that_the_write_stands(sqlite_bank):
    @tool
    def book() -> dict[str, str]:
        return "Booked."

    sqlite_bank.open_with(book)
    steps = [
        {"id": "booking", "action": "book"},
        {"id": "paid", "action": "pay", "arguments": {"invoice": {"$from": "booking.invoice"}}},
    ]
    sqlite_bank.procedures.add(definition={"name": "trip", "description": "Book and pay.", "steps": steps})

    run = sqlite_bank.procedures.evaluate("trip")

    assert (run.state, sqlite_bank.payments) == ("failed", [])
    assert "These took effect, and nothing undoes them: book." in run.hint
