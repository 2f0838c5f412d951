"""A revision's `origin`: how its content came, and which version of the readers made it."""

from sqlalchemy import func, select

from counterfoil.knowledge import access
from counterfoil.knowledge.formats.registry import VERSION
from counterfoil.knowledge.revisions import PUBLISHED
from counterfoil.knowledge.tables import documents, revisions
from counterfoil.store.transactions import Tx

FILE, UPLOAD = f"file/{VERSION}", f"upload/{VERSION}"
OLDER_FILE, _OLDER_UPLOAD = ([way, *(f"{way}/{each}" for each in range(2, VERSION))] for way in ("file", "upload"))

_TODAY = dict.fromkeys(OLDER_FILE, FILE) | dict.fromkeys(_OLDER_UPLOAD, UPLOAD)


def after_reading_again(stored: str | None, incoming: str | None) -> str | None:
    """The origin of a document that an older reader made, once today's has read it. Otherwise `None`."""
    return _TODAY.get(stored or "") if incoming in (FILE, UPLOAD) else None


def count_older(tx: Tx) -> int:
    """Of the documents that the caller may read."""
    theirs = (documents.c.tenant == tx.caller.tenant, access.readable_by(tx.caller))
    older = PUBLISHED.where(*theirs, revisions.c.origin.in_(list(_TODAY))).subquery()
    return int(tx.execute(select(func.count()).select_from(older)).scalar_one())
