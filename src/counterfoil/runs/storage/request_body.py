"""The bytes of a run's model requests, kept so that the next request costs only what it adds to the last."""

import hashlib
import math
from collections.abc import Sequence

from counterfoil.journal.entries import ObjectRef
from counterfoil.journal.parts import Part
from counterfoil.kernel.digests import written
from counterfoil.runs.state.entries import Attached, Message
from counterfoil.runs.state.ledger import BYTES_PER_TOKEN


def weight_of(attachment: Attached) -> int:
    """How many bytes of text would take as many tokens. Limits and reservations count this, and not its own size."""
    return attachment.tokens * BYTES_PER_TOKEN


class RequestBody:
    """A request that can be given more messages at its end."""

    def __init__(self, envelope: ObjectRef, head: bytes, tail: bytes) -> None:
        self.envelope = envelope
        self.messages: list[Message] = []
        self.attachments: list[Attached] = []
        self.message_bytes = 0
        """With each attachment counted at its weight."""
        self._around = len(head) + len(tail)
        self._text = bytearray(head)
        self._salts = bytearray()
        self._hasher = hashlib.sha256(head)
        self._tail = tail

    def begins(self, envelope: ObjectRef, messages: list[Message]) -> bool:
        """Whether adding to it can make the request that has this envelope and these messages."""
        return envelope == self.envelope and messages[: len(self.messages)] == self.messages

    def append(self, message: Message, parts: Sequence[Part]) -> None:
        first, *rest = (glue.encode() for glue in message.glue)
        text = first + b"".join(part.as_text + glue for part, glue in zip(parts, rest, strict=True))
        piece = b"," + text if self.messages else text
        self._text += piece
        self._hasher.update(piece)
        self._salts += b"".join(part.salt for part in parts)
        self.message_bytes += len(piece)
        self.messages.append(message)
        if message.attachments:
            self.attachments += message.attached
            self.message_bytes += sum(weight_of(each) - 4 * math.ceil(each.size / 3) for each in message.attached)

    @property
    def weight(self) -> int:
        """Its size, with each attachment counted at its weight."""
        return self._around + self.message_bytes

    def whole(self) -> tuple[bytes, str]:
        """Its bytes, and the digest of those followed by the salts, which cannot be checked once a part is erased."""
        hasher = self._hasher.copy()
        hasher.update(self._tail + self._salts)
        return b"".join((self._text, self._tail)), written(hasher.digest())
