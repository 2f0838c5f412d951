"""A process that is really killed around a cut, a summary and a fallback."""

import itertools
from collections import Counter

from counterfoil.testing import LoopbackProvider, Status, call
from tests.support.bank import thoughtful
from tests.support.forking import killed_at
from tests.support.shop import REFUND_A1, toml
from tests.support.shop_tools import find_refund


def model(request):
    """It refunds unless a tool's result shows a refund, then reads three pages, and then does the same check again."""
    pages = [int(each.arguments["order"][0]) for each in request.calls if each.name == "look_up"]
    if not any("refunded" in each.result for each in request.calls) and max(pages, default=3) == 3:
        return thoughtful(REFUND_A1)
    page = max(pages, default=0) + 1
    return thoughtful(call("look_up", order=str(page) * 500)) if page <= 3 else "Done."


def test_a_kill_at_every_boundary_of_a_cut_a_summary_and_a_fallback_repeats_nothing(shop):
    shop.stock(reconcile=find_refund)
    clock = shop.stop_the_clock()
    with LoopbackProvider() as main, LoopbackProvider(model) as spare, LoopbackProvider(["So far, so good."]) as cheap:

        def answers_once(request):
            main.fail_next(Status(503))
            return model(request)

        def table(provider, api):
            return toml({"api": api, "model": "m", "base_url": provider.url})

        more = f"models.spare = {table(spare, 'anthropic')}\nmodels.cheap = {table(cheap, 'openai-responses')}"
        agent = {"max_history_bytes": 2_800, "fallback": ["spare"], "summary_model": "cheap"}
        main.script = answers_once
        shop.configure(provider=main, model={"max_attempts": 1}, agent=agent, more=more)
        for boundary in itertools.count(1):
            main._faults.clear()
            (shop.root / "effects.jsonl").unlink(missing_ok=True)
            request = {"prompt": "Refund A1, and read.", "key": f"kill-{boundary}"}
            if not killed_at(boundary, shop.root, "project.run", request, now=clock()):
                break
            clock.advance("2m")  # Past the tools' time-out, so that "not found" can be believed.
            run = shop.runs.wait(shop.runs.start(**request).id)

            assert (run.output, len(shop.effects())) == ("Done.", 1), boundary
            spans = [span for span in shop.runs.timeline(run.id).items if span.model]
            answered = [span.model.number for span in spans if span.outcome == "replied"]
            digests = [each.sha256 for each in shop.runs.replay(run.id).requests]
            assert len({digests[number - 1] for number in answered}) == len(answered), boundary
            assert Counter(shop.kinds(run))["model.switched"] == 1, boundary
            assert "So far, so good." in spare.requests[-1].text, boundary
            assert "Not sent" in spare.requests[-1].text, boundary

    assert boundary > 35
    assert main.refusals == spare.refusals == cheap.refusals == []
    assert shop.verify().ok
