"""The project's catalogue as a source of evidence for answers."""

from dataclasses import dataclass

from counterfoil.answers.contract import Answer, Ask, Citation
from counterfoil.answers.evidence_source import Entries
from counterfoil.events.catalogue.contract import Question
from counterfoil.events.catalogue.question_answering import answer
from counterfoil.events.catalogue.snapshot_cache import SnapshotCache
from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.progress import Notice, Observer

_LONGEST_QUESTION = 500


@dataclass(frozen=True)
class CatalogueEvidence:
    snapshots: SnapshotCache

    def extend(self, found: Answer, request: Ask) -> Answer:
        """Only a question plainly about an event gets its dates: "when is my leave due?" does not."""
        if not self.snapshots.has_catalogue() or not request.question:
            return found
        try:
            listing = self.snapshots.catalogue()
        except Invalid as error:
            return found.model_copy(update={"warning": found.warning or f"The catalogue was left out. {error.message}"})
        question = Question(question=request.question[:_LONGEST_QUESTION])
        reply = answer(listing, self.snapshots.now(), question, first_citation=len(found.citations) + 1)
        if not reply.understood or (found.citations and not reply.citations):
            return found
        text = f"{found.answer}\n\n{reply.answer}" if found.citations else reply.answer
        citations = [*found.citations, *(Citation(**dict(each)) for each in reply.citations)]
        return found.model_copy(update={"answer": text, "citations": citations})

    def entries(self, observe: Observer) -> Entries:
        try:
            passages = self.snapshots.citable()
        except Invalid as error:
            observe(Notice(f"Warning: the catalogue was left out. {error.message}"))
            return []
        return [{name: getattr(each, name) for name in ("id", "title", "text", "locator")} for each in passages]
