import json
import shutil
from pathlib import Path

import pytest

import counterfoil
from counterfoil import Conflict, Error, Forbidden
from counterfoil.events.extension import Events
from counterfoil.testing import Drop, call
from tests.support.library import LEAVE, QUESTION, cited


def test_one_request_with_only_readable_passages_gives_a_cited_and_provable_answer(any_library):
    library = any_library
    library.write("secret.md", "Directors have 60 days of annual leave.")
    library.knowledge.add("secret.md")
    library.configure(cited())

    ran = library.cli("ask", QUESTION, "--engine", "standard", "--as", "bob", "--json")

    (request,), (citation,) = library.provider.requests, ran.json["citations"]
    assert (ran.json["answer"], ran.json["engine"]) == ("25 days [1].", "standard")
    assert (citation["kind"], citation["source"], citation["quote"]) == ("knowledge", "handbook.md", LEAVE[13:-1])
    assert (LEAVE.encode() in request.body, b"Directors" in request.body) == (True, False)
    assert library.runs.request(id=ran.json["run"], number=1).body.encode() == request.body
    assert library.runs.context(id=ran.json["run"]).changes == []
    assert library.verify().ok


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (cited(id="S9.1"), "unsupported_answer"),
        (cited(id="S1.2", quote="opens at nine"), "unsupported_answer"),
        (cited(quote="30 days of annual leave"), "unsupported_answer"),
        (cited(quote=" "), "unsupported_answer"),
        (cited("25 days [2]."), "unsupported_answer"),
        (cited('It says "take all the leave that you like" [1].'), "unsupported_answer"),
        (cited(" "), "unsupported_answer"),
        ("25 days, I think.", "invalid_output"),
        (call("run_code", code="1"), "invalid_output"),
    ],
    ids=["no-source", "not-shown", "misquoted", "blank", "marker", "in-prose", "no-prose", "not-json", "a-call"],
)
def test_an_answer_that_fails_its_check_is_not_returned_or_asked_for_again(library, reply, code):
    library.configure(reply, cited())
    said = []

    with pytest.raises(Error) as refusal:
        library.observed_by(said.append).ask(QUESTION, engine="standard")

    assert (refusal.value.code, len(library.provider.requests)) == (code, 1)
    assert library.runs.list().items[0].output is None
    assert not any(type(event).__name__ == "Text" for event in said)


def test_prose_with_no_citation_is_not_passed_on_and_no_evidence_needs_no_request(library):
    library.configure(json.dumps({"answer": "40 days.", "citations": []}))

    answers = [library.ask(question, engine="standard") for question in (QUESTION, "Zebras?")]

    assert {each.answer for each in answers} == {"Nothing that you can read answers this."}
    assert len(library.provider.requests) == 1


def test_a_lost_request_is_not_sent_again(library):
    library.configure(cited())
    library.provider.fail_next(Drop())
    with pytest.raises(Error, match="gave no answer"):
        library.ask(QUESTION, engine="standard")

    run = library.answers.standard(QUESTION, detach=True)
    dying = "from counterfoil.kernel.crash_points import kill_at; kill_at(1, 'after_model')"
    assert library.process("runs", "wait", run.id, before=dying).status == -9

    assert (library.runs.wait(id=run.id).reason, len(library.provider.requests)) == ("reply_unrecorded", 2)


@pytest.mark.parametrize("engine", ["standard", "rlm"])
def test_an_engine_needs_the_operators_switch_and_the_callers_scope(library, engine):
    def ask(*scopes):
        return library.as_token(library.tokens.create("bob", scope=list(scopes)).token).ask(QUESTION, engine=engine)

    library.users.add(name="eve", role="auditor")
    library.configure(cited(), engines=[engine])
    with pytest.raises(Forbidden, match=f"scope answers:{engine}"):
        ask("knowledge:read")
    with pytest.raises(Forbidden, match="auditor"):
        library.as_user("eve").ask(QUESTION, engine=engine)
    with pytest.raises(Forbidden, match="scope knowledge:read"):
        library.as_token(library.tokens.create("bob", scope=["answers:*"]).token).call(
            f"answers.{engine}", question="Q"
        )
    assert ask("knowledge:read", f"answers:{engine}").engine == engine

    queued = library.call(f"answers.{engine}", question=QUESTION, detach=True)
    library.configure(engines=[])
    with pytest.raises(Conflict, match="not switched on"):
        ask("knowledge:read", f"answers:{engine}")
    assert (library.runs.wait(id=queued.id).reason, len(library.provider.requests)) == ("engine_off", 1)


def test_an_agent_cannot_spend_outside_its_ledger_by_asking_with_a_model(sqlite_shop):
    script = [call("answers_ask", question=QUESTION, engine="standard"), "Done."]
    sqlite_shop.configure(script, agent={"tools": ["answers.ask"]}, more='answers.engines = ["standard"]')

    assert "only with the lookup engine" in sqlite_shop.told(sqlite_shop.run("Go"))[0]


def test_a_key_gives_the_same_answer_without_another_request(library):
    library.configure(cited())

    first, again = (library.ask(QUESTION, engine="standard", key="k") for _ in range(2))

    assert (first, len(library.provider.requests)) == (again, 1)


def test_evidence_that_is_withdrawn_while_the_run_is_queued_is_never_sent(any_library):
    library = any_library
    run = library.as_user("bob").answers.standard(QUESTION, detach=True)

    library.knowledge.share("handbook.md", allow=["user:operator"])

    assert (library.runs.wait(id=run.id).reason, library.provider.requests) == ("evidence_withdrawn", [])


def test_evidence_is_cut_to_max_prompt_bytes(library):
    library.write("long.md", "\n\n".join(f"# Part {n}\n\n" + "More on annual leave. " * 60 for n in range(30)))
    library.knowledge.add("long.md")
    library.configure(json.dumps({"answer": "", "citations": []}), max_prompt_bytes=6000)

    library.ask(QUESTION, engine="standard")

    assert 4000 < len(library.provider.requests[0].json["messages"][1]["content"]) <= 6000


@pytest.mark.parametrize("engine", ["standard", "rlm"])
def test_the_catalogue_is_cited_as_it_was_when_the_answer_was_accepted(library, engine):
    shutil.copy(Path(counterfoil.__file__).parent / "events/catalogue/examples/catalogue.json", library.root)
    event = library.services.extension(Events).snapshots.citable()[0]
    library.provider.script = lambda request: cited("Soon [1].", handle(request), event.title)

    def handle(request):
        listed = map(json.loads, request.json["messages"][1]["content"].splitlines()[1:])
        return next(each["id"] for each in listed if each["title"] == event.title)

    run = library.call(f"answers.{engine}", question=event.title, detach=True)
    (library.root / "catalogue.json").unlink()

    (citation,) = library.runs.wait(id=run.id).output["citations"]
    assert (citation["kind"], citation["source"], citation["text"]) == ("catalogue", event.id, event.text)
