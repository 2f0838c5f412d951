"""What a conversation was given from a document stops being sent once its user may not read it."""

import pytest

from counterfoil import Approval
from counterfoil.testing import LoopbackProvider, call, say, together
from tests.support.bank import PAY, bodies

SECRET = "The Lisbon office will close on the ninth of March, and forty people will be let go."
SEARCH = call("knowledge_search", query="Lisbon office")


def quoting(request):
    """Searches once, and then repeats what it found."""
    if "Lisbon?" in request.messages[-1].text and not request.calls:
        return SEARCH
    return f"It says: {SECRET}" if SECRET in request.text else "I do not know."


def close(bank):
    bank.knowledge.share("plan.md", allow=["group:board"])


def remove(bank):
    bank.knowledge.remove("plan.md", reason="Sent in error")


def replace_once_closed(bank):
    close(bank)
    bank.knowledge.upload("plan.md", text="The Lisbon office has a new kitchen.", allow=["everyone"])


@pytest.fixture
def provider(bank):
    bank.knowledge.add([str(bank.write("plan.md", SECRET))], allow=["everyone"])
    with LoopbackProvider(quoting) as provider:
        bank.configure(provider=provider, agent={"tools": ["knowledge.search", "pay"]})
        yield provider


@pytest.mark.parametrize("withdraw", [close, remove, replace_once_closed])
def test_no_passage_of_a_withdrawn_document_is_sent_by_thread_or_fork(bank, provider, withdraw):
    clerk, _ = bank.staff()
    first = clerk.run("Lisbon?", thread="t")
    assert SECRET in clerk.run("Say that again.", thread="t").output

    withdraw(bank)
    provider.requests.clear()
    later = [clerk.run("And again.", thread="t"), clerk.runs.fork(first.id), clerk.run("Once more.", thread="t")]

    assert [run.output for run in later] == ["I do not know."] * 3
    assert not any(b"ninth of March" in body for body in bodies(provider))
    assert "may no longer read" in provider.requests[0].text
    assert SECRET in clerk.runs.show(first.id).output
    assert bank.verify().ok


def test_a_run_that_was_waiting_sends_none_of_it_from_its_next_request(bank, provider):
    bank.open_with(approval=Approval(group="managers"))
    provider.script = [SEARCH, together(say(SECRET), PAY), "Done."]
    clerk, manager = bank.staff()
    waiting = clerk.run("Lisbon?")

    close(bank)
    provider.requests.clear()
    provider.script = ["Done."]
    manager.approvals.approve(waiting.approvals[0].id)

    assert b"ninth of March" not in provider.requests[0].body
    assert 'pay(invoice="I-7"): it succeeded' in provider.requests[0].text
    assert (clerk.runs.show(waiting.id).state, bank.payments) == ("succeeded", ["I-7"])


def test_a_user_who_may_still_read_it_keeps_it(bank, provider):
    bank.users.add("chair", group=["board"])
    chair = bank.as_user("chair")
    chair.run("Lisbon?", thread="t")

    close(bank)

    assert SECRET in chair.run("Say that again.", thread="t").output


def test_a_document_that_is_shared_again_is_sent_again(bank, provider):
    clerk, _ = bank.staff()
    clerk.run("Lisbon?", thread="t")

    close(bank)
    bank.knowledge.share("plan.md", allow=["everyone"])

    assert SECRET in clerk.run("Say that again.", thread="t").output


def test_what_an_erasure_must_keep_as_the_record_of_a_write_is_not_sent_again(bank):
    def model(request):
        return PAY if not request.calls and "Pay" in request.text else f"Done. {SECRET * (SECRET in request.text)}"

    clerk, _ = bank.staff()
    note = clerk.memory.add(SECRET)
    with LoopbackProvider(model) as provider:
        bank.configure(provider=provider, agent={"memory": True})
        paid = clerk.run("Pay the Lisbon office.", thread="t")
        receipt = clerk.memory.forget(note.id)
        later = clerk.run("Thank you.", thread="t")

    assert [(each.id, each.reason) for each in receipt.kept] == [(paid.id, "made_a_write")]
    assert SECRET in clerk.runs.show(paid.id).output
    assert (later.output, b"ninth of March" in provider.requests[-1].body) == ("Done. ", False)
