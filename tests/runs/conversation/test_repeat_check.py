"""A write that the model was not shown is not made again."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil import Approval, Conflict, tool
from counterfoil.testing import LoopbackProvider, call, together
from tests.support.bank import PAY, sees_a_receipt
from tests.support.shop import toml


def test_a_payment_that_has_left_the_history_is_not_made_again(bank):
    with LoopbackProvider(bank.reader(30, knows=sees_a_receipt)) as provider:
        bank.configure(provider=provider, agent={"max_history_bytes": 5_000, "max_steps": 99})
        run = bank.run("Pay I-7, then read the log.")

    assert (run.output, bank.payments) == ("Done.", ["I-7"])
    assert sum(each.tool == "pay" and each.state == "refused" for each in bank.calls.list(limit=99).items) > 1


def test_a_model_that_has_been_given_the_earlier_result_may_ask_again(sqlite_bank):
    bank = sqlite_bank
    bank.configure([PAY, *[call("read", page=1)] * 12, PAY, PAY, "Done."], agent={"max_history_bytes": 4_000})

    run = bank.run("Pay I-7 twice.")

    given, made = bank.told(run)[-2:]
    assert given.startswith("Not sent: this very call was already made")
    assert (made, bank.payments) == ('{"receipt":2}', ["I-7", "I-7"])


def test_a_write_that_the_model_can_see_may_be_repeated(bank):
    bank.configure([together(PAY, PAY), PAY, "Done."])

    bank.run("Pay it three times.", thread="t")
    bank.run("And three more.", thread="t")

    assert len(bank.payments) == 6


@pytest.mark.parametrize("knows", [sees_a_receipt, lambda request: "it succeeded" in request.text])
def test_a_payment_whose_turn_was_erased_is_told_of_and_not_made_again(bank, knows):
    def model(request):
        return "Done." if knows(request) or sees_a_receipt(request) or "Not sent" in request.text else PAY

    with LoopbackProvider(model) as provider:
        bank.configure(provider=provider)
        bank.runs.erase(bank.run("Pay I-7.", thread="t").id)
        provider.requests.clear()
        run = bank.run("Is it all paid?", thread="t")

    assert (run.output, bank.payments) == ("Done.", ["I-7"])
    assert "pay, with arguments that cannot be shown: it succeeded" in provider.requests[0].text
    assert b"I-7" not in provider.requests[0].body


def test_a_warning_of_an_erased_payment_lets_through_only_the_call_that_it_answered(sqlite_bank):
    bank, other = sqlite_bank, call("pay", invoice="I-8")
    bank.configure([PAY, "Done."])
    bank.runs.erase(bank.run("Pay I-7.", thread="t").id)
    bank.configure([other, other, PAY, "Done."])

    bank.run("Pay what is left.", thread="t")

    assert bank.payments == ["I-7", "I-8"]


def test_a_fork_is_told_of_the_writes_that_it_leaves_behind_and_does_not_repeat_them(bank):
    bank.configure([PAY, "Done."])

    fork = bank.runs.fork(bank.run("Pay I-7.").id, at=0)

    assert 'pay(invoice="I-7"): it succeeded' in bank.sent(fork, 1)["messages"][-1]["content"]
    assert (fork.output, bank.payments) == ("Done.", ["I-7"])


def test_racing_forks_make_one_payment(bank):
    together_now = threading.Barrier(4)

    def model(request):
        if request.calls:
            return "Done."
        together_now.wait(30)
        return PAY

    with LoopbackProvider(model) as provider, ThreadPoolExecutor(4) as pool:
        bank.configure(provider=provider)
        source = bank.runs.cancel(bank.runs.start("Pay I-7.").id)
        forks = list(pool.map(lambda _: bank.runs.fork(source.id), range(4)))

    assert ([fork.output for fork in forks], bank.payments) == (["Done."] * 4, ["I-7"])


def test_a_second_child_does_not_repeat_what_the_first_did(sqlite_bank):
    script = [call("agent_till", prompt="Pay I-7."), call("agent_till", prompt="Did you pay I-7?"), "Done."]
    desk = toml({"api": "scripted", "script": script})
    more = f'models.desk = {desk}\nagents.till = {{}}\nagents.desk = {{model = "desk", tools = ["agent:till"]}}'
    sqlite_bank.configure([PAY, "Paid."], more=more)

    assert (sqlite_bank.run("See to I-7.", agent="desk").output, sqlite_bank.payments) == ("Done.", ["I-7"])


def test_a_write_whose_outcome_is_unknown_is_made_again_only_on_a_persons_word(bank):
    @tool
    def wire(to: str) -> None:
        bank.payments.append(to)
        raise OSError("reset")

    bank.open_with(wire)
    bank.configure([call("wire", to="acme"), "Done."])
    bank.runs.cancel(bank.run("Wire it.", thread="t").id)

    again = bank.run("Try again.", thread="t")

    assert (again.state, again.approvals[0].group, bank.payments) == ("waiting", None, ["acme"])
    bank.approvals.approve(again.approvals[0].id)
    assert bank.payments == ["acme", "acme"]


def test_forking_a_run_that_awaits_approval_closes_its_call(bank):
    bank.open_with(approval=Approval(group="managers"))
    bank.configure([PAY, "Done."])
    clerk, manager = bank.staff()
    source = clerk.run("Pay I-7.")

    fork = clerk.runs.fork(source.id, at=0)

    assert [each.id for each in manager.approvals.list().items] == [fork.approvals[0].id]
    with pytest.raises(Conflict, match="cancelled"):
        manager.approvals.approve(source.approvals[0].id)
    manager.approvals.approve(fork.approvals[0].id)
    assert clerk.runs.show(source.id).reason == "forked"
    assert (clerk.runs.resume(source.id).output, bank.payments) == ("Done.", ["I-7"])
