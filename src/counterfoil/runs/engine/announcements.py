"""Posts to the outbox what the project's webhook is to be told of."""

from contextlib import suppress

from counterfoil.journal import outbox
from counterfoil.kernel.errors import Error
from counterfoil.project.folder import Folder
from counterfoil.runs.storage.writer import RunWriter

APPROVAL_REQUESTED = "approval.requested"
APPROVAL_DECIDED = "approval.decided"
QUESTION_ASKED = "question.asked"
TOPICS = (APPROVAL_REQUESTED, APPROVAL_DECIDED, QUESTION_ASKED)


def announce(writer: RunWriter, folder: Folder, topic: str, subject: str) -> None:
    with suppress(Error):  # The settings are broken for now. The consumer reads them again.
        if folder.settings().notify is None:
            return
    outbox.post(writer.tx, writer.run.tenant, topic, subject)
