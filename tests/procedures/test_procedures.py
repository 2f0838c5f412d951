import itertools
import json

import pytest

from counterfoil import Conflict, Forbidden, Invalid, NotFound, ToolError
from counterfoil.testing import call
from tests.support.forking import killed_at
from tests.support.shop import MANAGERS, REFUND_A1
from tests.support.shop_tools import find_refund

A1 = {"order": "A1"}
LOOK = {"id": "found", "action": "look_up", "arguments": {"order": {"$from": "input.order"}}}
PAY = {
    "id": "paid",
    "action": "refund",
    "arguments": {"order": {"$from": "input.order"}, "amount": {"$from": "found.paid"}},
}
PAY_FIRST = {"id": "first", "action": "refund", "arguments": {"order": "B2", "amount": 1}}
REFUND = {
    "name": "refund-order",
    "description": "Give a customer their money back.",
    "input_schema": {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]},
    "steps": [LOOK, PAY],
}


def activate(shop, client=None, **changes):
    """Evaluating a procedure really runs it, so its effects are cleared away."""
    procedures = (client or shop).procedures
    procedures.add(definition=REFUND | changes)
    assert procedures.evaluate("refund-order", input=A1).state == "succeeded"
    (shop.root / "effects.jsonl").unlink(missing_ok=True)
    return procedures.promote("refund-order")


def test_a_version_goes_from_candidate_to_retired_and_runs_only_while_active(shop):
    def command(*words):
        return shop.cli("procedures", *words, "--json")

    def run():
        return command("run", "refund-order", "--input", json.dumps(A1))

    shop.write("refund.json", json.dumps(REFUND, indent=2).replace("\n", "\r\n").encode("utf-16"))
    assert [command("add", "refund.json").json["version"] for _ in range(2)] == [1, 1]
    assert command("promote", "refund-order").json["error"]["code"] == "procedure_not_validated"

    for refunded, state in ((40, "validated"), (41, "candidate"), (40, "validated")):
        assert run().json["error"]["code"] == "procedure_not_active"
        shop.procedures.evaluate("refund-order", input=A1, expect={"const": {"refunded": refunded}})
        assert shop.procedures.show("refund-order").state == state

    assert command("promote", "refund-order").json["state"] == "active"
    ran = run().json
    assert (ran["kind"], ran["output"], ran["usage"]["model_calls"]) == ("procedure", {"refunded": 40}, 0)
    assert command("retire", "refund-order").json["state"] == "retired"
    assert {run().json["error"]["code"], command("promote", "refund-order").json["error"]["code"]} == {
        "procedure_retired"
    }
    assert (len(shop.effects()), shop.runs.context(id=ran["id"]).changes, shop.verify().ok) == (4, [], True)


def test_a_run_keeps_the_version_that_it_pinned_and_its_key(sqlite_shop):
    shop = sqlite_shop
    activate(shop)
    queued = shop.procedures.run("refund-order", input=A1, key="k", detach=True)

    activate(shop, output="The second version.")

    assert [each.state for each in shop.procedures.list().items] == ["active", "retired"]
    again = shop.procedures.run("refund-order", input=A1, key="k")
    assert (again.id, again.output, len(shop.effects())) == (queued.id, {"refunded": 40}, 1)


def with_argument(**arguments):
    return {"steps": [PAY_FIRST, LOOK, PAY | {"arguments": PAY["arguments"] | arguments}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": [LOOK | {"action": "look_upp"}]}, "Did you mean 'look_up'"),
        ({"steps": [LOOK | {"action": "look*"}]}, "offers no action"),
        ({"steps": [LOOK | {"action": "os.system"}]}, "no tool os.system"),
        ({"steps": [LOOK | {"action": "users.add"}]}, "users.add cannot"),
        ({"steps": [LOOK | {"action": "agent:default"}]}, "no model"),
        ({"steps": [PAY, LOOK]}, "nor an earlier step"),
        ({"steps": [LOOK, LOOK]}, "is taken"),
        ({"steps": []}, "at least 1"),
        (with_argument(amount={"$from": "input.amont"}), "there is no amont"),
        (with_argument(amount={"$from": "input.order.__class__"}), "there is no __class__"),
        (with_argument(amount={"$from": ["found"]}), "a reference is a path"),
        (with_argument(amount={"$from": "found.paid", "or": 1}), "only key"),
        (with_argument(currency=5), "not valid"),
        (with_argument(amont={"$from": "found.paid"}), "amont"),
        (
            {
                "steps": [{"id": "s", "action": "memory.recall", "arguments": {"query": "x"}}],
                "output": {"$from": "s.itemz"},
            },
            "no itemz",
        ),
        ({"capabilities": ["scope:tool:call"]}, "Did you mean 'tools:call'"),
        ({"input_schema": {"$ref": "schema.json"}}, "cannot be used"),
        ({"step": []}, "step: Extra"),
    ],
)
def test_a_faulty_definition_is_refused_with_its_cause(sqlite_shop, changes, message):
    with pytest.raises(Invalid, match=message):
        sqlite_shop.procedures.add(definition=REFUND | changes)

    assert sqlite_shop.procedures.list().items == []


@pytest.mark.parametrize(
    ("changes", "given", "code"),
    [
        ({}, {"order": 7}, "invalid_input"),
        ({"input_schema": {}}, {}, "invalid_reference"),
        ({"input_schema": {}}, {"order": ["A1"]}, "invalid_arguments"),
        ({"preconditions": [{"value": "input.order", "fits": {"pattern": "^B"}}]}, A1, "precondition_failed"),
        ({"output": [{"$from": "input.order"}] * 100}, {"order": "A" * 100_000}, "value_too_large"),
        ({"capabilities": ["group:finance"]}, A1, "missing_capability"),
        ({"capabilities": ["role:editor"]}, A1, "missing_capability"),
    ],
)
def test_what_a_later_step_would_trip_on_is_refused_before_the_first(sqlite_shop, changes, given, code):
    shop = sqlite_shop
    shop.procedures.add(definition=REFUND | {"steps": [PAY_FIRST, LOOK, PAY]} | changes)

    ran = shop.cli("procedures", "evaluate", "refund-order", "--input", json.dumps(given), "--json")

    assert (ran.json["error"]["code"], shop.effects(), shop.runs.list().items) == (code, [], [])


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"preconditions": [{"value": "found.paid", "fits": {"maximum": 30}}]}, "precondition_failed"),
        ({"output": {"$from": "found.keys"}}, "invalid_reference"),
    ],
)
def test_what_a_result_shows_to_be_wrong_stops_the_run_before_the_next_step(sqlite_shop, changes, reason):
    sqlite_shop.procedures.add(definition=REFUND | changes)

    run = sqlite_shop.procedures.evaluate("refund-order", input=A1)

    assert (run.reason, run.hint, sqlite_shop.effects()) == (reason, "No step has had an effect.", [])


def refuse_a1(ctx):
    if ctx.arguments["order"] == "A1":
        raise ToolError("Already refunded.")


def test_a_failed_step_ends_the_run_and_says_what_stands(sqlite_shop):
    shop = sqlite_shop
    shop.stock(before=refuse_a1)
    shop.procedures.add(definition=REFUND | {"steps": [PAY_FIRST, LOOK, PAY, PAY_FIRST | {"id": "last"}]})

    run = shop.procedures.evaluate("refund-order", input=A1)

    assert (run.reason, "Already refunded." in run.detail, len(shop.effects())) == ("step_failed", True, 1)
    assert run.hint == "These took effect, and nothing undoes them: refund."


def test_stored_text_and_input_stay_data(sqlite_shop):
    shop = sqlite_shop
    code = "{input.order} ${HOME} {{7*7}} __import__('os').getpid()"
    output = [code, {"$literal": {"$from": "input.order"}}, {"$from": "input.note"}]
    shop.procedures.add(definition=REFUND | {"input_schema": {}, "output": output})

    run = shop.procedures.evaluate("refund-order", input=A1 | {"note": {"$from": "found"}})

    assert run.output == [code, {"$from": "input.order"}, {"$from": "found"}]


def test_a_procedure_conveys_no_authority(sqlite_shop):
    shop = sqlite_shop
    clerk, manager = shop.staff()
    recall = {"id": "notes", "action": "memory.recall", "arguments": {"query": "refunds"}}
    activate(shop, clerk, steps=[PAY_FIRST, LOOK, recall])

    def run(*scopes):
        token = shop.tokens.create("clerk", scope=["procedures:run", *scopes]).token
        return shop.as_token(token).procedures.run("refund-order", input=A1)

    with pytest.raises(Forbidden, match="scope memory:read"):
        run("tools:call")
    with pytest.raises(Forbidden, match="scope tools:call"):
        run("memory:read")
    with pytest.raises(NotFound):
        manager.procedures.run("refund-order", input=A1)
    with pytest.raises(Forbidden, match="cannot read a file"):
        shop.as_token(shop.tokens.create("clerk").token).procedures.add("refund.json")
    assert shop.effects() == []
    assert run("tools:call", "memory:read").state == "succeeded"


def test_grants_and_actions_are_checked_again_when_a_queued_run_begins(sqlite_shop):
    shop = sqlite_shop
    _, manager = shop.staff()
    activate(shop, manager, steps=[LOOK, PAY], capabilities=["group:managers"])
    changed, forbidden, ungrouped = (manager.procedures.run("refund-order", input=A1, detach=True) for _ in range(3))

    shop.stock(revision="2")
    assert shop.runs.wait(id=changed.id).reason == "tool_changed"
    shop.stock()
    shop.configure(more='tools.refund.allow = ["group:finance"]')
    assert "may not call refund" in shop.runs.wait(id=forbidden.id).detail
    shop.users.edit("manager", remove_group=["managers"])
    assert shop.runs.wait(id=ungrouped.id).reason == "missing_capability"

    assert shop.effects("look_up") == []


def test_a_step_waits_for_its_approval(shop):
    clerk, manager = shop.staff()
    activate(shop, clerk)
    shop.stock(approval=MANAGERS)

    (approval,) = clerk.procedures.run("refund-order", input=A1).approvals

    assert (approval.prompt, approval.arguments["amount"], shop.effects()) == ('refund-order(order="A1")', 40, [])
    assert manager.approvals.approve(id=approval.id).run_state == "succeeded"


def test_a_draft_from_a_run_keeps_its_shape_and_none_of_its_values(sqlite_shop):
    shop = sqlite_shop
    shop.configure([call("look_up", order="A1"), call("refund", order="A1"), REFUND_A1, "Done."])
    run = shop.run("Refund A1")

    draft = shop.procedures.add(from_run=run.id, name="again")

    assert [step.arguments for step in draft.definition.steps] == [
        {"order": {"$from": "input.order"}},
        {"order": {"$from": "input.order"}, "amount": {"$from": "look_up.paid"}},
    ]
    shop.write("again.json", shop.cli("procedures", "show", "again").stdout)
    assert shop.procedures.add("again.json") == draft
    assert shop.procedures.evaluate("again", input={"order": "B2"}).state == "succeeded"
    assert [each["order"] for each in shop.effects()] == ["A1", "B2"]
    with pytest.raises(Conflict, match="is queued"):
        shop.procedures.add(from_run=shop.runs.start(prompt="Later").id, name="later")


def test_a_procedure_is_recalled_and_forgotten_as_memory_is(shop):
    procedure = activate(shop)
    queued = shop.procedures.run("refund-order", input=A1, detach=True)
    (hit,) = shop.memory.recall("money back").items
    assert (hit.id, hit.kind) == (procedure.id, "procedural")

    shop.memory.forget(procedure.id)

    assert (shop.procedures.list().items, shop.runs.wait(id=queued.id).reason) == ([], "content_erased")
    assert "money back" not in shop.runs.export(id=procedure.evaluations[0].run).content
    assert shop.verify().ok


def test_a_kill_at_every_boundary_repeats_no_step_and_no_write(shop):
    shop.stock(reconcile=find_refund)
    clock = shop.stop_the_clock()
    activate(shop, steps=[LOOK, PAY, PAY_FIRST])

    for boundary in itertools.count(1):
        (shop.root / "effects.jsonl").unlink(missing_ok=True)
        request = {"name": "refund-order", "input": A1, "key": f"kill-{boundary}"}
        if not killed_at(boundary, shop.root, "procedures.run", request, now=clock()):
            break
        id = shop.procedures.run(**request, detach=True).id
        looked_up = any(each.state == "succeeded" for each in shop.calls.list(run=id).items)
        clock.advance("2m")  # Past the tool's time-out, so that "not found" can be believed.

        assert shop.runs.wait(id=id).state == "succeeded", boundary
        assert [each["order"] for each in shop.effects()] == ["A1", "B2"], boundary
        assert not looked_up or len(shop.effects("look_up")) == 1, boundary

    assert boundary > 15
    assert shop.verify().ok


def test_half_of_a_surrogate_pair_is_refused_and_not_stored(sqlite_shop):
    sqlite_shop.write("refund.json", json.dumps(REFUND | {"output": "\ud800"}))
    with pytest.raises(Invalid, match="surrogate"):
        sqlite_shop.procedures.add("refund.json")
    assert sqlite_shop.procedures.list().items == []
