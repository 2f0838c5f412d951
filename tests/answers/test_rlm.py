"""The real Monty, and a scripted model."""

import itertools
import json
import re

import pytest

from counterfoil import Error
from counterfoil.testing import Hang
from tests.support.forking import killed_at
from tests.support.knowledge import lines
from tests.support.library import LEAVE, QUESTION, cited, code
from tests.support.world import eventually

ATTEMPT = """
def attempt(function, *arguments):
    try:
        print(function(*arguments))
    except Exception as error:
        print(error)
"""


def outputs(results):
    return [each["output"].strip() for each in results]


def test_the_first_prompt_has_no_text_and_variables_last_from_call_to_call(any_library):
    library = any_library

    results = library.explore(
        "found = search('annual leave')", "print(found[0]['id'], len(read('S1')))", "sources()[1]"
    )

    assert outputs(results) == ["", "S1.1 2", "{'id': 'S2', 'title': 'parking', 'passages': 1}"]
    assert not any(word in library.provider.requests[0].body for word in (b"25 days", b"warehouse"))
    assert [each["function"]["name"] for each in library.provider.requests[0].json["tools"]] == ["run_code"]
    assert library.verify().ok


def test_one_fact_is_found_in_far_more_than_a_request_holds(library):
    filler = "Routine entry about stock levels and delivery notes. " * 2000
    records = [
        {"_id": f"log{n}", "text": filler + ("The vault code is 7141. " * (n == 13)) + filler} for n in range(20)
    ]
    library.knowledge.import_(lines(library, records))
    scan = """
for source in sources():
    for passage in read(source['id'], 0, 500):
        if 'vault code' in passage['text']:
            print(passage['id'], passage['text'].split('vault code')[1][:8])
"""

    def reply(request):
        if not request.step:
            return code(scan)
        id, found = json.loads(request.json["messages"][-1]["content"])["output"].split(maxsplit=1)
        return cited(f"It {found.strip()} [1].", id, f"vault code {found}")

    library.provider.script = reply
    answer = library.ask("What is the vault code?", engine="rlm")

    assert (answer.answer, answer.citations[0].source) == ("It is 7141 [1].", "log13")
    assert max(len(each.body) for each in library.provider.requests) < 8_000
    assert len(library.runs.export(id=answer.run).content) < 60_000


def test_evidence_is_what_could_be_read_at_the_start(library):
    library.write("secret.md", "Directors have 60 days of annual leave.")
    library.knowledge.add("secret.md")
    look = "print([(each['id'], each['text'][-30:]) for each in search('annual leave days warehouse office')])"
    library.configure(code(look), code("read('S3')"), cited())
    bob = library.as_user("bob")
    before, run = bob.ask(QUESTION, engine="rlm"), bob.answers.rlm(QUESTION, detach=True)

    library.knowledge.share("secret.md", allow=["everyone"])
    library.write("handbook.md", "Everyone now has 30 days of annual leave.")
    library.knowledge.add("handbook.md")

    assert bob.runs.wait(id=run.id).state == "succeeded"
    found, missing = library.results(run.id)
    assert (found, missing) == tuple(library.results(before.run))
    assert ("25 days" in found["output"], "60 days" in found["output"]) == (True, False)
    assert "no source S3" in missing["error"]


def test_a_grant_that_is_withdrawn_midway_stops_what_was_read_from_being_sent(library):
    def reply(request):
        if request.step:
            library.knowledge.share("handbook.md", allow=["user:operator"])
        return code(
            "attempt(read, 'S1'); attempt(ask, 'Q', text)" if request.step else ATTEMPT + "text = str(read('S1'))"
        )

    library.provider.script = reply
    run = library.as_user("bob").answers.rlm(QUESTION)

    assert (run.reason, len(library.provider.requests)) == ("evidence_withdrawn", 2)
    assert outputs(library.results(run.id))[1] == "There is no source S1.\nA source that was read has been withdrawn."


def test_a_misquotation_is_sent_back_twice_and_then_fails(library):
    library.configure(cited(quote="30 days"), cited())
    assert library.ask(QUESTION, engine="rlm").answer == "25 days [1]."
    assert b"does not occur in S1.1" in library.provider.requests[1].body

    library.configure(*[cited(quote="30 days")] * 3)
    with pytest.raises(Error, match="does not occur"):
        library.ask(QUESTION, engine="rlm")


@pytest.mark.parametrize(
    ("text", "error", "reset"),
    [
        ("while True: pass", "TimeoutError", True),
        ("while True: print('x' * 1000)", "output was cut", True),
        ("'a' * 10**10", "MemoryError", True),
        ("x = []\nwhile True: x.append('a' * 100000 + str(len(x)))", "MemoryError", True),
        ("x = [0]\nfor i in range(60): x = [x, x]\nx", "Error", True),
        ("while True:\n  try: nothing()\n  except BaseException: pass", "suspension limit", True),
        ("print('é' * 100000)", "output was cut", False),
        ("raise ValueError('x' * 1000000)", "ValueError", False),
        ("import time\ntime.sleep(3600)", "sleep", False),
        ("def f(:", "SyntaxError", False),
        ("def f(): f()\nf()", "RecursionError", False),
        ("#" * 600, "may be 500 at most", False),
        ("open('handbook.md').read()", "PermissionError", False),
        ("import os\nos.getenv('PATH')", "not supported", False),
        ("import socket", "ModuleNotFoundError", False),
        ("read(['S1'])", "must be a string", False),
        ("read('S1', -1)", "whole number", False),
        ("search()", "does not take those", False),
    ],
)
def test_bad_code_ends_as_a_small_error_and_the_answer_goes_on(library, text, error, reset):
    sandbox = {"max_code_bytes": 500, "max_memory_bytes": 2**23, "max_output_bytes": 200, "max_suspensions": 20}
    sandbox["max_time"] = "300ms" if "while True: p" in text else "20s"

    _, bad, after = library.explore("kept = 1", text, "print(kept)", sandbox=sandbox)

    assert (error in bad["error"], bad.get("reset", False)) == (True, reset), bad
    assert len(json.dumps(bad, ensure_ascii=False).encode()) < 1500
    assert "NameError" in after["error"] if reset else after == {"output": "1\n"}


def test_the_root_may_delegate_once_and_a_refused_attempt_counts(library):
    spent = "The allowance for ask and delegate, which is 1, has been spent."
    once = ATTEMPT + "attempt(ask, 'Which?', 'Some text')"
    assert outputs(library.explore(once, "attempt(delegate, 'More')")) == ["A leaf's reply.", spent]

    for refused in ("ask, 'Which?', 'x' * 30000", "ask", "delegate, 'More', ['S7']"):
        library.provider.requests.clear()
        results = library.explore(f"{ATTEMPT}attempt({refused})", "'a' * 10**10", once)
        assert (outputs(results)[2], len(library.provider.requests)) == (spent, 4)

    results = library.explore(ATTEMPT + "for i in range(11): attempt(ask, 'Which?', 'Text')", max_delegations=10)
    assert outputs(results)[0].count("A leaf's reply.") == 10


def test_a_child_shares_the_ledger_and_can_neither_delegate_nor_widen_its_evidence(any_library):
    library = any_library
    tries = ATTEMPT + "attempt(ask, 'Q', 'T'); attempt(delegate, 'Q'); attempt(read, 'S2'); print(search('warehouse'))"
    child = [code(tries), cited(id="S2.1", quote="warehouse"), cited()]

    (result,) = library.explore("print(delegate('Find the days', ['S1']))", child=child, max_delegations=5)

    below, root = library.runs.list().items
    assert "'answer': '25 days [1].', 'citations': [{'id': 'S1.1'" in result["output"]
    assert outputs(library.results(below.id)) == ["A child cannot delegate.\n" * 2 + "There is no source S2.\n[]"]
    assert (below.parent, below.usage.model_calls, root.usage.model_calls) == (root.id, 3, 5)


def test_a_replay_sees_the_same_clock_and_randomness(library):
    draw = "import random, datetime\nx = (random.random(), datetime.datetime.now(), {'a', 'b', 'c'})\nprint(x)"

    first, _, later = library.explore(draw, "delegate('Find the days')", "print(x)", child=[cited()])

    assert first == later


@pytest.mark.parametrize("spender", ["pass", "for i in range(9): ask('Q', 'T')", "delegate('Find the days')"])
@pytest.mark.parametrize(("limit", "most"), [("max_model_calls", 4), ("max_tokens", 5700)])
def test_root_leaves_and_children_meet_one_limit(library, spender, limit, most):
    def costly(reply):
        return reply | {"usage": {"input": 600, "output": 400}}

    script = [costly(code(spender))] * 20
    library.configure(
        *script, child=[costly(code("1"))] * 20, leaf=costly({"text": "L"}), max_delegations=9, **{limit: most}
    )

    run = library.answers.rlm(QUESTION)

    assert (run.reason, run.hint) == (limit, f"Raise {limit} under [answers], and ask again.")
    assert run.usage.model_calls == len(library.provider.requests) >= 4
    assert (run.usage.total_tokens if limit == "max_tokens" else run.usage.model_calls) <= most


@pytest.mark.parametrize("spender", ["pass", "for i in range(9): ask('Q', 'T')", "delegate('Find the days')"])
def test_root_leaves_and_children_meet_one_cost_limit(library, spender):
    def costly(reply):
        return reply | {"usage": {"input": 600, "output": 400}}

    library.configure(
        *[costly(code(spender))] * 20,
        child=[costly(code("1"))] * 20,
        leaf=costly({"text": "L"}),
        model={"price": {"input": 0, "output": 2500}, "max_output_tokens": 400},  # Each request costs 1.
        max_delegations=9,
        max_cost=3.5,
    )

    run = library.answers.rlm(QUESTION)

    assert (run.reason, run.usage.cost, len(library.provider.requests)) == ("max_cost", 3, 3)


def test_a_cost_limit_needs_a_price_and_nothing_is_sent_without_one(library):
    library.configure(cited(), max_cost=1)
    with pytest.raises(Error, match="has no price"):
        library.ask(QUESTION, engine="rlm")
    assert library.provider.requests == []


def test_evidence_may_reach_its_cap_and_only_readable_documents_count(library, monkeypatch):
    monkeypatch.setattr("counterfoil.answers.start.MAX_SOURCES", 2)
    library.knowledge.upload("third.md", text="Not for Bob.")
    library.configure(cited())

    assert library.as_user("bob").ask(QUESTION, engine="rlm").citations
    with pytest.raises(Error, match="2 documents at most"):
        library.ask(QUESTION, engine="rlm")
    assert len(library.provider.requests) == 1


def test_code_that_ends_in_an_instance_of_its_own_class_can_be_replayed(library):
    pieces = "class Note: pass\nkept = 1\n[Note()]", "delegate('Find the days')", "kept"
    first, _, later = library.explore(*pieces, child=[cited()])

    assert ("error" in first, later) == (False, {"output": "1\n"})


def test_the_deadline_ends_an_answer_that_is_waiting_for_a_leaf(library):
    library.configure(code("ask('Q', 'T')"), cited(), leaf={"text": "Late", "delay": "60s"}, max_time="1500ms")

    run = library.answers.rlm(QUESTION)

    assert (run.reason, len(library.provider.requests) <= 2, run.usage.seconds < 30) == ("max_time", True, True)


def test_after_a_cancel_no_further_call_is_sent(library):
    def reply(request):
        library.provider.fail_next(Hang())
        return code(ATTEMPT + "for i in range(5): attempt(ask, 'Q', 'T')")

    library.configure(max_delegations=5)
    library.provider.script = reply
    run = library.answers.rlm(QUESTION, detach=True)
    driver = library.spawn("runs", "wait", run.id)
    library.provider.wait_for(2)

    library.runs.cancel(id=run.id)
    library.provider.release()
    driver.communicate()

    assert eventually(lambda: library.runs.show(id=run.id).state == "cancelled")
    assert len(library.provider.requests) == 2


def test_a_kill_at_every_boundary_repeats_no_recorded_call_and_regains_no_allowance(library):
    clock = library.stop_the_clock()
    pieces = [
        "text = read('S1')[0]['text'].splitlines()[-1]\nsaid = ask('How many?', text)",
        ATTEMPT
        + "helped = delegate('Find the days')\nattempt(ask, 'Again?', text)\nprint(said, helped['answer'], text)",
    ]
    library.configure(*map(code, pieces), cited(), child=[cited()], max_delegations=2)
    expected = f"The allowance for ask and delegate, which is 2, has been spent.\nA leaf's reply. 25 days [1]. {LEAVE}"

    for boundary in itertools.count(1):
        library.provider.requests.clear()
        run = library.answers.rlm(QUESTION, detach=True)
        if not killed_at(boundary, library.root, "runs.wait", {"id": run.id}, now=clock()):
            break
        family = [each for each in library.runs.list(limit=2).items if run.id in (each.id, each.parent)]
        kinds = [event.kind for each in family for event in library.runs.show(id=each.id).events]
        sent = len(library.provider.requests)

        run = library.runs.wait(id=run.id)

        assert (run.state, outputs(library.results(run.id))[1]) == ("succeeded", expected), boundary
        assert len(library.provider.requests) - sent == 5 - kinds.count("model.replied"), boundary
        assert run.usage.model_calls == 5 + kinds.count("model.requested") - kinds.count("model.replied"), boundary
        clock.advance("1s")

    assert boundary > 30
    assert library.verify().ok


@pytest.mark.parametrize("engine", ["standard", "rlm"])
def test_purging_a_document_erases_every_part_that_came_from_it(library, engine):
    """The model passes on only a number from it, which no search for the document's wording would find."""
    library.write("handbook.md", "Annual leave is capped at 7141 hours.")
    library.knowledge.add("handbook.md")
    answer = cited("7141 [1].", quote="7141")
    pieces = ["n = read('S1')[0]['text'].split()[5]", "print(n, ask('Q', n))", "print(delegate('Check 7141'))"]
    script = [*map(code, pieces), answer] if engine == "rlm" else [answer]
    library.configure(*script, child=[answer], leaf="It is 7141.", max_delegations=2)

    def exported():
        exports = [library.runs.export(id=run.id).content for run in library.runs.list().items]
        return [json.loads(line).get("content", "") for export in exports for line in export.splitlines()]

    library.ask(QUESTION, engine=engine)
    assert sum("7141" in each for each in exported()) >= 3

    library.knowledge.remove("handbook.md", purge=True)

    assert [each for each in exported() if re.search(r"\b7141\b", each)] == []
    assert library.verify().ok
