"""Tiers of approval, a quorum, notes and edits."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from counterfoil import Approval, Conflict, Error, Forbidden, Invalid, ToolError, tool
from counterfoil.testing import call

TIERS = [
    Approval(group="managers", when=lambda arguments: arguments["amount"] > 1_000, may_edit=["amount"]),
    Approval(group="directors", when=lambda arguments: arguments["amount"] > 10_000, count=2),
]
IN_TOML = """
[tools.pay]
approval = [
    { group = "managers", when = "amount > 1000", may_edit = ["amount"] },
    { group = "directors", when = "amount > 10000", count = 2 },
]
"""


class Office:
    def __init__(self, shop, *, toml=False):
        self.shop, self.paid, self._more = shop, [], IN_TOML * toml

        def not_too_much(ctx):
            if ctx.arguments["amount"] > 50_000:
                raise ToolError("That is more than was invoiced.")

        @tool(approval=None if toml else TIERS, check=not_too_much)
        def pay(invoice: str, amount: Decimal) -> str:
            """Pay an invoice."""
            self.paid.append(amount)
            return "Paid."

        shop.restart(tools=[pay])
        people = {"clerk": [], "mia": ["managers"], "dan": ["directors"], "dee": ["directors"], "don": ["directors"]}
        for name, groups in people.items():
            shop.users.add(name, group=groups)

    def ask(self, amount):
        script = [call("pay", invoice="I-7", amount=amount), "Done."]
        self.shop.configure(script, agent={"tools": ["pay"]}, more=self._more)
        self.run = self.shop.as_user("clerk").run("Pay I-7")
        return self.pending()

    def pending(self):
        return {each.group: each for each in self.shop.runs.show(self.run.id).approvals}

    def approve(self, name, approval, **options):
        return self.shop.as_user(name).approvals.approve(approval.id, **options)


@pytest.mark.parametrize("toml", [False, True])
def test_each_tier_applies_by_its_own_condition(sqlite_shop, toml):
    office = Office(sqlite_shop, toml=toml)

    assert (office.ask("1000"), office.paid) == ({}, [1000])
    assert (office.ask("1000.01").keys(), office.run.reason) == ({"managers"}, "approval")
    assert {group: each.count for group, each in office.ask(20_000).items()} == {"managers": 1, "directors": 2}


def test_a_quorum_is_of_different_people_and_keeps_their_notes(shop):
    office = Office(shop)
    asked = office.ask(20_000)
    office.approve("mia", asked["managers"])

    assert office.approve("dan", asked["directors"], reason="It is in the budget.").reason == "It is in the budget."
    with pytest.raises(Forbidden, match="already approved"):
        office.approve("dan", office.pending()["directors"])
    assert (office.pending()["directors"].given, office.paid) == (1, [])

    assert office.approve("dee", asked["directors"]).run_state == "succeeded"
    assert (office.paid, shop.verify().ok) == ([20_000], True)


def outcomes(*attempts):
    with ThreadPoolExecutor(len(attempts)) as threads:
        futures = [threads.submit(attempt) for attempt in attempts]
    assert all(isinstance(each.exception(), Error | None) for each in futures)
    return [each.exception() is None for each in futures]


def test_of_two_last_approvers_one_wins(shop):
    office = Office(shop)
    asked = office.ask(20_000)
    office.approve("mia", asked["managers"])
    office.approve("dan", asked["directors"])
    last = office.pending()["directors"]

    won = outcomes(lambda: office.approve("dee", last), lambda: office.approve("don", last))

    assert (sorted(won), office.paid) == ([False, True], [20_000])


def test_an_edit_is_what_runs_voids_the_other_approvals_and_is_told_to_the_model(shop):
    office = Office(shop)
    asked = office.ask(20_000)
    given = office.approve("dan", asked["directors"])

    edited = office.approve("mia", asked["managers"], arguments={"amount": "15000"}, reason="Less the credit note")

    void = shop.approvals.show(given.id)
    assert (void.state, void.arguments["amount"], edited.arguments["amount"]) == ("cancelled", "20000", "15000")
    assert edited.digest != asked["managers"].digest
    assert (office.pending()["directors"].given, office.paid) == (0, [])
    for name in ("dan", "dee"):
        office.approve(name, office.pending()["directors"])
    record = shop.calls.show(edited.call)
    assert (office.paid, record.proposed_arguments["amount"]) == ([15_000], "20000")
    assert 'amount="15000"). Their note: Less the credit note' in shop.told(office.run)[0]
    assert shop.verify().ok


def test_an_edit_is_tiered_afresh_in_both_directions(sqlite_shop):
    office = Office(sqlite_shop)

    office.approve("mia", office.ask(2_000)["managers"], arguments={"amount": 11_000})
    assert (office.pending().keys(), office.paid) == ({"directors"}, [])

    office.approve("mia", office.ask(20_000)["managers"], arguments={"amount": 900})
    assert office.paid == [900]


@pytest.mark.parametrize(
    ("who", "arguments", "kind", "words"),
    [
        ("mia", {"invoice": "I-8"}, Forbidden, "change invoice"),
        ("mia", {"amount": "a lot"}, Invalid, "not valid"),
        ("mia", {"amount": 60_000}, Invalid, "more than was invoiced"),
        ("dan", {"amount": 5}, Forbidden, "change amount"),
    ],
)
def test_an_edit_that_is_refused_changes_nothing(sqlite_shop, who, arguments, kind, words):
    office = Office(sqlite_shop)
    approval = office.ask(20_000)["managers" if who == "mia" else "directors"]
    before = sqlite_shop.kinds(office.run)

    with pytest.raises(kind, match=words):
        office.approve(who, approval, arguments=arguments)

    assert sqlite_shop.kinds(office.run) == before


def test_an_approval_that_races_an_edit_never_stands_for_the_edited_call(shop):
    office = Office(shop)
    asked = office.ask(20_000)

    edit, _ = outcomes(
        lambda: office.approve("mia", asked["managers"], arguments={"amount": 30_000}),
        lambda: office.approve("dan", asked["directors"]),
    )

    assert (edit, office.pending()["directors"].given) == (True, 0)
    with pytest.raises(Conflict, match="cancelled"):
        office.approve("dee", asked["directors"])


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('{ group = "g", when = "amount is large" }', "must compare"),
        ('{ group = "g", when = "amout > 100" }', "when names amout"),
        ('[{ group = "g", may_edit = ["amuont"] }]', "may_edit names amuont"),
        ("{ count = 2 }", "count needs a group"),
    ],
)
def test_a_tier_that_cannot_be_met_is_refused(sqlite_shop, table, words):
    sqlite_shop.configure(["Hello."], more=f"tools.refund.approval = {table}")

    with pytest.raises(Invalid, match=words):
        sqlite_shop.run("Hi")


def test_an_edit_cannot_overrule_a_denial(sqlite_shop):
    office = Office(sqlite_shop)
    asked = office.ask(20_000)
    sqlite_shop.as_user("dan").approvals.deny(asked["directors"].id, reason="Never this supplier")

    with pytest.raises(Conflict, match="was denied"):
        office.approve("mia", asked["managers"], arguments={"amount": 9_000})

    assert (sqlite_shop.runs.wait(office.run.id).state, office.paid) == ("succeeded", [])


def test_a_field_cannot_be_edited_once_the_policy_no_longer_allows_it(sqlite_shop):
    office = Office(sqlite_shop, toml=True)
    asked = office.ask(2_000)
    settings = sqlite_shop.root / "counterfoil.toml"
    settings.write_text(settings.read_text().replace(', may_edit = ["amount"]', ""))

    with pytest.raises(Forbidden, match="change amount"):
        office.approve("mia", asked["managers"], arguments={"amount": 9_000})

    assert (office.approve("mia", asked["managers"]).run_state, office.paid) == ("succeeded", [2_000])


def test_a_quorum_that_cannot_be_met_says_so_at_once_and_keeps_whom_it_needs(sqlite_shop):
    office = Office(sqlite_shop)
    for name in ("dee", "don"):
        sqlite_shop.users.disable(name)
    assert "needs 2 more people from directors" in office.ask(20_000)["directors"].hint

    sqlite_shop.users.add("max", group=["managers", "directors"])
    with pytest.raises(Forbidden, match="needs you for directors"):
        office.approve("max", office.pending()["managers"])

    for name, group in (("max", "directors"), ("mia", "managers"), ("dan", "directors")):
        office.approve(name, office.pending()[group])
    assert office.paid == [20_000]
