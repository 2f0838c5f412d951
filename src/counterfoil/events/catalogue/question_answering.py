"""Answers common questions by rule: which topic, which event, and what else the question names."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, get_args

from counterfoil.events.catalogue.answer_sentences import Sentence, about, on_topic
from counterfoil.events.catalogue.contract import Cited, Question, Reply, Topic
from counterfoil.events.catalogue.field_types import folded
from counterfoil.events.catalogue.index import CatalogueIndex, names_of
from counterfoil.events.catalogue.lookups import nearest_first, not_over
from counterfoil.events.catalogue.passages import Kind, Passage
from counterfoil.events.catalogue.records import Event
from counterfoil.events.catalogue.snapshot_cache import SnapshotCache

NO_ANSWER = "The catalogue does not say."

# The first that matches wins: "when does the call close?" is about the call, and not the event's dates.
_TOPICS: dict[Topic, re.Pattern[str]] = {
    "tickets": re.compile(r"\b(tickets?|prices?|pricing|costs?|fees?|how much|register|registration|early bird)\b"),
    "calls": re.compile(r"\b(cfp|call for|proposals?|propose|submit|submissions?|deadline|i speak|call close)\b"),
    "recordings": re.compile(r"\b(recordings?|recorded|videos?|watch|replays?)\b"),
    "speakers": re.compile(r"\b(speakers?|speaking|speaks|presenters?|presenting|presents|line ?up)\b"),
    "venue": re.compile(r"\b(where|venue|location|located|address|city|room)\b"),
    "dates": re.compile(r"\b(when|dates?|what time|what day|how long|cancell?ed)\b"),
    "agenda": re.compile(r"\b(agenda|schedule|programme|program|timetable|talks|sessions|workshops|what (is|s) on)\b"),
}
_PLAIN_WORDS = re.compile(
    "a|about|an|and|any|are|at|attend|be|been|begins?|by|buy|can|closes?|coming|conference|could|current(ly)?|days?|did"
    "|do|does|ends?|events?|exactly|find|first|for|from|get|give|go|going|happen(s|ing)?|has|have|held|how|i|in|is|it"
    "|its|list|me|meetup|much|my|next|now|of|on|opens?|organi[sz]es?|place|please|s|session|should|show|starts?|still"
    "|takes?|taking|talk|tell|that|the|there|this|time|to|until|upcoming|was|we|were|what|which|who|will|with|you|your"
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_KINDS: dict[Topic, Sequence[Kind]] = {
    "dates": ["item"],
    "venue": ["item"],
    "agenda": ["item"],
    "speakers": ["item"],
    "recordings": ["recording"],
    "other": get_args(Kind),
}
_ENOUGH_OF_THE_SUBJECT = 0.66
_MOST_CHOICES = 10


def ask(snapshots: SnapshotCache, request: Question) -> Reply:
    return answer(snapshots.catalogue(), snapshots.now(), request, first_citation=1)


def answer(listing: CatalogueIndex, now: datetime, request: Question, *, first_citation: int) -> Reply:
    named, rest = _events_named(listing, folded(request.question))
    events = [listing.event(request.event)] if request.event else named
    topic: Topic = next((topic for topic, pattern in _TOPICS.items() if pattern.search(rest)), "other")
    weekday = next((number for number, name in enumerate(_WEEKDAYS) if name in rest.split()), None)
    subject = _subject(rest, topic)
    if subject and not events and (events := _events_with_words(listing, subject)):
        subject = ""
    candidates = events or listing.events
    if {"next", "upcoming", "coming"}.intersection(rest.split()):
        candidates = not_over(candidates, now)[:1]

    def reply(sentences: Sequence[Sentence], understood: bool, choices: Sequence[Event] = ()) -> Reply:
        worded = _worded(listing, now, sentences, first_citation)
        return Reply(**worded, topic=topic, understood=understood, choices=[event.id for event in choices])

    if subject and (matches := _matches(listing, _as_typed(subject, request.question), events, topic)):
        return reply([about(listing, passage, now) for passage in matches], True)
    if not candidates or (subject and topic in ("other", "agenda", "speakers", "recordings")):
        return reply([Sentence(NO_ANSWER)], False)
    understood = bool(events) or (not subject and topic != "other")
    if len(candidates) > 1:
        choices = nearest_first(candidates, now)[:_MOST_CHOICES]
        titles = "; ".join(f"{event.title} ({event.id})" for event in choices)
        return reply([Sentence(f"Which event do you mean? {titles}.")], understood, choices)
    caveat = [Sentence("No agenda item matches that.")] if subject and topic in ("dates", "venue") else []
    return reply([*caveat, *on_topic(listing, candidates[0], topic, now, weekday)], understood)


def _events_named(listing: CatalogueIndex, question: str) -> tuple[list[Event], str]:
    """The events whose names fit the question best, and the question without the words that named them.

    A name counts without its year too. Of two that both fit, the longer wins, and an event's own beats its organiser's.
    """
    padded = f" {question} "
    fits: dict[str, tuple[tuple[bool, bool, int], str]] = {}
    years = set(re.findall(r"\b\d{4}\b", question))
    for event in listing.events:
        own = 2 + len(event.aliases)
        for position, name in enumerate(map(folded, (event.id, *names_of(event)))):
            for form in (name, " ".join(re.sub(r"\b\d{4}\b", "", name).split())):
                if form and f" {form} " in padded and not _PLAIN_WORDS.fullmatch(form):
                    fit = (event.start[:4] in years, position < own, len(form)), form
                    fits[event.id] = max(fits.get(event.id, fit), fit)
    if not fits:
        return [], question
    best, form = max(fits.values())
    events = [listing.by_id[id] for id, fit in fits.items() if fit[0] == best]
    rest = padded.replace(f" {form} ", " ").split()
    return events, " ".join(word for word in rest if word != events[0].start[:4])


def _events_with_words(listing: CatalogueIndex, words: str) -> list[Event]:
    """Those with all of `words` in one name: people say "the retreat" for Example Retreat."""
    wanted = set(words.split())
    return [event for event in listing.events if any(wanted <= set(folded(name).split()) for name in names_of(event))]


def _subject(question: str, topic: Topic) -> str:
    """The words that are not how such a question is usually put."""
    for each in (topic, "dates", "venue", "agenda"):
        question = _TOPICS[each].sub(" ", question) if each in _TOPICS else question
    return " ".join(word for word in question.split() if not _PLAIN_WORDS.fullmatch(word) and word not in _WEEKDAYS)


def _as_typed(subject: str, question: str) -> str:
    """The subject with its accents back, since the index has them."""
    return " ".join(word for word in question.split() if not set(subject.split()).isdisjoint(folded(word).split()))


def _matches(listing: CatalogueIndex, subject: str, events: Sequence[Event], topic: Topic) -> list[Passage]:
    if topic not in _KINDS:
        return []
    finder = listing.finder
    visible = finder.among(event=[event.id for event in events] or None, kind=_KINDS[topic])
    rows, _ = finder.ranked(subject, visible & (finder.coverage(subject) >= _ENOUGH_OF_THE_SUBJECT), 3)
    return [listing.passages[row] for row, score in rows if score >= rows[0][1] / 2]


def _worded(
    listing: CatalogueIndex, now: datetime, sentences: Sequence[Sentence], first_citation: int
) -> dict[str, Any]:
    cited = list(dict.fromkeys(sentence.cites for sentence in sentences if sentence.cites))
    lines = [f"{text} [{cited.index(cites) + first_citation}]" if cites else text for text, cites in sentences]
    dated = listing.snapshot.dated(now)
    if dated["invented"]:
        lines.append("This is an invented example.")
    elif dated["stale"] and cited:
        lines.append(f"This was published on {dated['published_at']:%Y-%m-%d}, and may be out of date.")
    passages = (listing.passages_by_id[id] for id in cited)
    citations = [Cited(source=each.id, title=each.title, locator=each.locator, text=each.text) for each in passages]
    return {**dated, "answer": "\n".join(lines), "citations": citations}
