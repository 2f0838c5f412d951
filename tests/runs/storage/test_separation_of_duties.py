"""A call's requester and its approvers are different people, whatever tokens they use."""

import importlib
import json

import pytest

from counterfoil import Approval, Forbidden, tool
from counterfoil.identity.tables import tokens
from counterfoil.runs.handlers import decisions
from counterfoil.runs.storage.tables import runs
from counterfoil.testing import LoopbackProvider, call
from counterfoil.workers import schedules
from tests.support.shop import Shop

FINANCE_TOO = '[tools.refund]\napproval = { group = "finance" }\n'


def model(request):
    return "Done." if request.json["messages"][-1]["role"] == "tool" else call("refund", order="A1")


@pytest.fixture
def office(world):
    """A refund needs a manager. The boss is an admin, who is one too."""
    office = Shop(world)
    office.paid, office.lose_reply = [], False

    @tool(approval=Approval(group="managers"))
    def refund(order: str) -> str:
        """Refund an order."""
        office.paid.append(order)
        if office.lose_reply:
            raise TimeoutError
        return "refunded"

    world.write("tools.py", "")
    with LoopbackProvider(model) as office.provider:
        office.configure(provider=office.provider)
        world.restart(tools=[refund])
        office.staff()
        office.users.add("boss", role="admin", group=["managers"])
        yield office


def issue(office, issuer, user):
    return office.as_token(issuer.tokens.create(user).token)


def refused(client, approval):
    assert not client.approvals.show(approval.id).may_decide
    with pytest.raises(Forbidden) as refusal:
        client.approvals.approve(approval.id)
    return refusal.value


def test_an_admin_cannot_approve_their_own_call_with_a_token_that_they_issued(office):
    office.users.add("deputy", role="admin")
    boss = issue(office, office, "boss")
    (pending,) = boss.run("Refund A1").approvals
    direct = issue(office, boss, "manager")
    chained = issue(office, issue(office, boss, "deputy"), "manager")
    session = office.as_token(chained.call("sessions.open").token)

    for manager in (direct, chained, session, issue(office, office.as_user("boss"), "manager")):
        assert "Your token counts as boss" in refused(manager, pending).message
    assert "Have another admin issue one" in boss.approvals.show(pending.id).hint
    assert office.paid == []

    issue(office, office, "manager").approvals.approve(pending.id)
    assert office.paid == ["A1"]


def test_an_admin_cannot_approve_what_was_asked_with_a_token_that_they_issued(office):
    boss = office.as_user("boss")
    (pending,) = issue(office, boss, "clerk").run("Refund A1").approvals

    assert "You issued the token with which clerk asked" in refused(boss, pending).message
    assert office.paid == []


def test_nor_what_a_child_of_that_run_asks(office):
    office.configure(
        provider=office.provider,
        agent={"tools": ["agent:teller"]},
        more='agents.teller = {description = "Refunds.", tools = ["refund"]}',
    )
    office.provider.script = lambda request: (
        model(request)
        if "A1" in request.json["messages"][-1]["content"]
        else call(request.json["tools"][0]["function"]["name"], prompt="A1")
    )
    boss = office.as_user("boss")
    run = issue(office, boss, "clerk").run("Refund it")

    assert run.approvals[0].run != run.id
    assert refused(boss, run.approvals[0]).code == "same_person"


def test_nor_what_a_schedule_asks_that_they_made_for_someone_else(office):
    clock = office.stop_the_clock()
    boss = office.as_user("boss")
    boss.call("schedules.add", cron="0 * * * *", prompt="Refund A1", user="clerk")
    clock.advance("1h")
    schedules.fire_due(office.services.runtime)
    (pending,) = office.runs.wait(office.runs.list().items[0].id).approvals

    assert refused(boss, pending).code == "same_person"


def test_an_admin_cannot_resolve_their_own_call_with_a_token_either_way_round(office):
    office.lose_reply, boss = True, office.as_user("boss")
    for requester, resolver in ((boss, issue(office, boss, "manager")), (issue(office, boss, "clerk"), boss)):
        (pending,) = requester.run("Refund A1").approvals
        office.as_user("manager").approvals.approve(pending.id)

        with pytest.raises(Forbidden):
            resolver.calls.resolve(pending.call, did_not_happen=True, reason="Pay it again")
    assert office.paid == ["A1", "A1"]


def test_tokens_from_someone_who_takes_no_part_are_their_users_and_the_record_names_the_issuers(office):
    boss = issue(office, office, "boss")
    run = issue(office, boss, "clerk").run("Refund A1")

    decided = issue(office, boss, "manager").approvals.approve(run.approvals[0].id)

    assert (office.paid, decided.decided_by, decided.token_issued_by) == (["A1"], "manager", ["boss", "operator"])
    assert "boss, operator" in office.cli("approvals", "show", decided.id).text
    assert [each.issued_by for each in office.tokens.list().items if each.user == "clerk"] == [["boss", "operator"]]
    ids = {user.name: user.id for user in office.users.list().items}
    signed = {"user": ids["manager"], "via": "token", "issuers": [ids["boss"], "operator"]}
    exported = office.runs.export(run.id).content.replace("\\", "")
    assert json.dumps(signed, sort_keys=True, separators=(",", ":")) in exported
    assert office.verify().ok


def test_the_local_operator_may_ask_those_whom_it_gave_tokens_but_not_over_the_network(office):
    issue(office, office, "manager").approvals.approve(office.run("Refund A1").approvals[0].id)
    remote = issue(office, office, "operator")

    refused(issue(office, remote, "manager"), remote.run("Refund A1").approvals[0])
    assert office.paid == ["A1"]


def two_approvals(office):
    office.configure(provider=office.provider, more=FINANCE_TOO)
    asked = {each.group: each for each in office.as_user("clerk").run("Refund A1").approvals}
    return asked["managers"], asked["finance"]


def test_one_person_cannot_approve_for_two_groups_even_with_a_token(office):
    office.users.edit("boss", add_group=["finance"])
    office.users.add("cashier", group=["finance"])
    boss = office.as_user("boss")
    for_managers, for_finance = two_approvals(office)
    boss.approvals.approve(for_managers.id)

    assert "already approved" in refused(boss, for_finance).message
    assert "counts as boss" in refused(issue(office, boss, "cashier"), for_finance).message
    assert office.paid == []
    office.as_user("cashier").approvals.approve(for_finance.id)
    assert office.paid == ["A1"]


def test_the_only_member_of_one_group_is_kept_for_that_group(office):
    office.users.edit("boss", add_group=["finance"])
    boss = office.as_user("boss")
    for_managers, for_finance = two_approvals(office)

    assert for_finance.id in refused(boss, for_managers).hint
    boss.approvals.approve(for_finance.id)
    office.as_user("manager").approvals.approve(for_managers.id)
    assert office.paid == ["A1"]


def test_the_hint_says_when_there_are_too_few_people(office):
    office.users.edit("boss", add_group=["finance"])
    office.users.disable("manager")
    for_managers, for_finance = two_approvals(office)
    assert "there are too few" in for_finance.hint

    office.as_user("boss").approvals.approve(for_managers.id)
    assert office.approvals.show(for_finance.id).hint.endswith("users add NAME --group finance")


def test_two_approvals_from_one_person_are_caught_again_at_dispatch(office, monkeypatch):
    monkeypatch.setattr(decisions.Separation, "objection", lambda *_: None)  # As 0.1.0 would have recorded them.
    office.users.edit("boss", add_group=["finance"])
    for approval in two_approvals(office):
        office.as_user("boss").approvals.approve(approval.id)

    assert office.paid == []
    assert "needs a different person" in office.provider.requests[-1].json["messages"][-1]["content"]


def test_the_upgrade_finds_the_issuers_of_older_tokens_and_runs_in_the_tenants_chain(office):
    boss = issue(office, office, "boss")
    issue(office, boss, "manager").call("sessions.open")
    issue(office, boss, "clerk").run("Refund A1")
    migration = importlib.import_module("counterfoil.store.migrations.versions.0012_issuers")

    with office.tx() as tx:
        found = migration._issuers(tx.connection)
        for table in (tokens, runs):
            assert found[table.name] == {row.id: row.issuers for row in tx.execute(table.select())}
