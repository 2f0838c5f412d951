"""Real kills at every boundary of a question, a message, a sleep, an edit with a quorum, an event and two children."""

import itertools
from collections import Counter
from functools import partial

from counterfoil.testing import LoopbackProvider
from tests.support import waiting
from tests.support.forking import killed_doing

ONCE = {
    "child.started": 2,
    "child.ended": 2,
    "question.asked": 1,
    "question.answered": 1,
    "message.sent": 1,
    "call.edited": 1,
    "approval.decided": 2,
    "call.deferred": 3,
    "call.finished": 5,
    "model.replied": 3,
}


def test_a_kill_at_every_boundary_of_every_wait_loses_nothing_and_repeats_nothing(shop):
    shop.stock(more=[waiting.pay])
    for name, groups in {"clerk": [], "mia": ["managers"], "max": ["managers"]}.items():
        shop.users.add(name, group=groups)
    clock = shop.stop_the_clock()
    with LoopbackProvider(waiting.model) as provider:
        shop.configure(provider=provider, agent={"tools": waiting.TOOLS}, more=waiting.CHECKER)
        for boundary in itertools.count(1):
            key = f"kill-{boundary}"
            if not killed_doing(partial(waiting.see_through_until_killed, key), boundary, shop.root, now=clock()):
                break

            clock.advance("3m")  # Past the sleep and the tool's time-out, so that "not found" can be believed.
            run = waiting.see_through(key, shop.project)

            kinds, last = Counter(shop.kinds(run)), provider.requests[-1]
            told = [each.result for each in last.calls]
            assert (run.output, run.usage.steps) == ("Done.", 5), boundary
            assert {kind: kinds[kind] for kind in ONCE} == ONCE, boundary
            assert [each["amount"] for each in shop.effects("pay") if each["run"] == run.id] == [90], boundary
            assert (told[:3], last.text.count(waiting.MESSAGE)) == (["Checked.", "Checked.", "Sales"], 1), boundary
            assert told[4].startswith('{"amount":"90"}\n\nAn approver changed'), boundary

    assert boundary > 25
    assert shop.verify().ok
