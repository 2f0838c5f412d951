import json

import pytest
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from counterfoil import Conflict, Invalid
from tests.support.proposals import PRIVATE, TALK


@pytest.mark.parametrize(
    ("kind", "missing"),
    [
        ("talk", ["event", "summary", "name", "email"]),
        ("workshop", ["event", "summary", "minutes", "requirements", "name", "email"]),
        ("event-idea", ["summary"]),
        ("feedback", ["summary"]),
    ],
)
def test_a_draft_says_what_is_missing_and_nothing_is_stored(sqlite_world, kind, missing):
    for verb in ("draft", "preview", "export"):
        words = ("proposals", verb, kind, "--title", "T", "--summary", " \n")

        assert list(sqlite_world.cli(*words, "--json").json["missing"]) == missing
        assert "--summary" in sqlite_world.cli(*words).stderr
    assert list(sqlite_world.root.iterdir()) == []


def test_an_exported_draft_can_be_taken_up_again(sqlite_world):
    saved = sqlite_world.cli("proposals", "export", "event-idea", "--title", " A\tfair ", "--format", "json").text

    again = sqlite_world.cli("proposals", "draft", "--draft", saved, "--summary", "Stalls.", "--json").json

    assert (again["ready"], again["draft"]["kind"], again["draft"]["title"]) == (True, "event-idea", "A fair")


def test_exported_markdown_renders_as_the_text_that_was_typed(sqlite_world):
    typed = "<script>x</script> ![a](https://example.org/a.png) `b` &amp; *c*\n\n# d\n1. e\n---"

    page = LexborHTMLParser(MarkdownIt().render(sqlite_world.proposals.export("feedback", summary=typed).content))

    assert "\n\n".join(each.text() for each in page.css("p")) == typed
    assert [each.text() for each in page.css("h1, h2")] == ["Feedback", "Summary"]


def test_a_preview_says_why_it_could_not_be_submitted(sqlite_desk):
    assert sqlite_desk.proposals.preview(**TALK).obstacle is None
    sqlite_desk.publish(url="https://example.org/cfp")
    assert "https://example.org/cfp" in sqlite_desk.proposals.preview(**TALK).obstacle
    sqlite_desk.publish(kinds=["workshop"])
    assert "no call for a talk" in sqlite_desk.proposals.preview(**TALK).obstacle


def test_intake_is_off_until_it_has_a_notice_and_a_retention_period(sqlite_world):
    for name, fields in (("proposals.prepare", TALK), ("proposals.submit", {"preview": "x", "confirm": True})):
        with pytest.raises(Conflict) as refusal:
            sqlite_world.call(name, **fields)
        assert refusal.value.code == "intake_off"
    for half in ('retention = "9d"', 'privacy_notice = "N"', 'privacy_notice = " "\nretention = "9d"'):
        sqlite_world.write("counterfoil.toml", "[intake]\n" + half)
        with pytest.raises(Invalid, match=r"intake\."):
            sqlite_world.proposals.prepare(**TALK)
    assert not (sqlite_world.root / ".counterfoil").exists()


def test_no_error_repeats_what_was_typed(sqlite_desk):
    faults = {
        "email": PRIVATE,
        "title": PRIVATE * 99,
        "kind": PRIVATE,
        "event": PRIVATE,
        "minutes": PRIVATE,
        "name": "",
    }
    for field, value in faults.items():
        refused = sqlite_desk.cli("proposals", "prepare", "--draft", json.dumps(TALK | {field: value}))

        assert refused.status in (1, 2)
        assert field in refused.stderr
        assert PRIVATE not in refused.stderr + refused.text
