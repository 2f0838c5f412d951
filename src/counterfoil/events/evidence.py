"""Adds what the project's catalogue says to the lookup engine's answer."""

from counterfoil.answers.contract import Answer, Ask, Citation
from counterfoil.events.catalogue.contract import Question
from counterfoil.events.catalogue.question_answering import answer
from counterfoil.events.catalogue.snapshot_cache import SnapshotCache
from counterfoil.kernel.errors import Invalid

_LONGEST_QUESTION = 500


def with_catalogue(found: Answer, snapshots: SnapshotCache, request: Ask) -> Answer:
    """Only a question that is plainly about it gets an event's dates: "when is my leave due?" does not."""
    if request.collection or not snapshots.has_catalogue() or not request.question:
        return found
    try:
        listing = snapshots.catalogue()
    except Invalid as error:
        return found.model_copy(update={"warning": found.warning or f"The catalogue was left out. {error.message}"})
    question = Question(question=request.question[:_LONGEST_QUESTION])
    reply = answer(listing, snapshots.now(), question, first_citation=len(found.citations) + 1)
    if not reply.understood or (found.citations and not reply.citations):
        return found
    text = f"{found.answer}\n\n{reply.answer}" if found.citations else reply.answer
    citations = [*found.citations, *(Citation(**dict(each)) for each in reply.citations)]
    return found.model_copy(update={"answer": text, "citations": citations})
