"""Tells a webhook of approvals, decisions and questions. Each message is posted in the commit that it tells of."""

import base64
import hmac
import html
import os
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeAlias

from sqlalchemy import select

from counterfoil.identity.authentication import names_of
from counterfoil.journal.entries import PartRef
from counterfoil.journal.outbox import Message
from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Unavailable
from counterfoil.kernel.loopback import LOOPBACK
from counterfoil.kernel.text import visible
from counterfoil.project.folder import Folder
from counterfoil.project.settings import NotifySettings
from counterfoil.runs.contract.approvals_and_calls import signature
from counterfoil.runs.engine.announcements import APPROVAL_DECIDED, APPROVAL_REQUESTED, QUESTION_ASKED
from counterfoil.runs.storage.access import described_approvals
from counterfoil.runs.storage.contents import Contents
from counterfoil.runs.storage.tables import approvals, questions, runs
from counterfoil.store.transactions import Store, Tx

DEFAULT_SERVER = "http://127.0.0.1:8000"
TIMEOUT_SECONDS = 10
MAX_CALL_CHARACTERS = 2000

Event: TypeAlias = dict[str, Any]


def notify(store: Store, folder: Folder, message: Message) -> None:
    """Sends nothing if what was asked is no longer pending, or [notify] has been taken out since."""
    settings = folder.settings()
    if settings.notify is None:
        return
    with store.read() as tx:
        console = f"{(settings.server.url or DEFAULT_SERVER).rstrip('/')}/console"
        event, now = _EVENTS[message.topic](tx, message.subject, settings.notify, console), tx.now
    if event is not None:
        body = jsontext.encode(event)
        _post(settings.notify, body, _headers(settings.notify, message.id, now, body))


def _approval_requested(tx: Tx, id: str, settings: NotifySettings, console: str) -> Event | None:
    pending = (approvals.c.id == id, approvals.c.state == "pending", approvals.c.expires_at > tx.now)
    if (row := tx.execute(described_approvals().where(*pending)).first()) is None:
        return None
    data, call = _of_approval(tx, row, settings, console)
    needs = f"the approval of {row.group_name}" if row.group_name else "their confirmation"
    words = f"{data['requester']} wants to run {call} and needs {needs} by {row.expires_at:%Y-%m-%d %H:%M} UTC."
    return _event(APPROVAL_REQUESTED, row.created_at, words, data)


def _approval_decided(tx: Tx, id: str, settings: NotifySettings, console: str) -> Event:
    row = tx.execute(described_approvals().where(approvals.c.id == id)).one()
    data, call = _of_approval(tx, row, settings, console)
    verdict, by = "denied" if row.state == "denied" else "approved", names_of(tx, [row.decided_by])[row.decided_by]
    words = f"{by} {verdict} {call} for {data['requester']}."
    return _event(APPROVAL_DECIDED, row.decided_at, words, data | {"verdict": verdict, "decided_by": by})


def _question_asked(tx: Tx, id: str, settings: NotifySettings, console: str) -> Event | None:
    pending = (questions.c.id == id, questions.c.state == "pending", questions.c.expires_at > tx.now)
    if (row := tx.execute(select(questions, runs.c.owner).join(runs).where(*pending)).first()) is None:
        return None
    data = {"id": id, "tenant": row.tenant, "run": row.run, "owner": names_of(tx, [row.owner])[row.owner]}
    data |= {"expires_at": row.expires_at.isoformat(), "url": f"{console}/runs/{row.run}"}
    if settings.arguments:
        data |= Contents(tx, row.tenant).shown(PartRef(**row.content), {})
    words = f"An agent has a question for {data['owner']}, to answer by {row.expires_at:%Y-%m-%d %H:%M} UTC."
    return _event(QUESTION_ASKED, row.created_at, words, data)


_EVENTS: dict[str, Callable[[Tx, str, NotifySettings, str], Event | None]] = {
    APPROVAL_REQUESTED: _approval_requested,
    APPROVAL_DECIDED: _approval_decided,
    QUESTION_ASKED: _question_asked,
}


def _of_approval(tx: Tx, row: Any, settings: NotifySettings, console: str) -> tuple[dict[str, Any], str]:
    """An event's data, and the call in words."""
    data = {"id": row.id, "tenant": row.tenant, "run": row.run, "tool": row.tool}
    data |= {"requester": names_of(tx, [row.owner])[row.owner], "group": row.group_name}
    data |= {"expires_at": row.expires_at.isoformat(), "url": f"{console}/approvals/{row.id}"}
    if settings.arguments:
        data["arguments"] = Contents(tx, row.tenant).shown(PartRef(**row.earlier_arguments or row.arguments), None)
    call = visible(signature(row.tool, data.get("arguments")), keep="")
    return data, call if len(call) <= MAX_CALL_CHARACTERS else f"{row.tool}, with arguments too long to show here,"


def _event(type: str, at: datetime, words: str, data: dict[str, Any]) -> Event:
    text = f"{html.escape(words, quote=False)} {data['url']}"  # In a chat message, <...> is a link or a mention.
    return {"type": type, "timestamp": at.isoformat(), "text": text, "unfurl_links": False, "data": data}


def _headers(settings: NotifySettings, id: str, now: datetime, body: bytes) -> dict[str, str]:
    """As Standard Webhooks has them. The id is the same at every attempt."""
    timestamp = str(int(now.timestamp()))
    headers = {"content-type": "application/json", "webhook-id": id, "webhook-timestamp": timestamp}
    if settings.secret_env:
        mac = hmac.digest(_key(settings.secret_env), f"{id}.{timestamp}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(mac).decode()}"
    return headers


def _key(variable: str) -> bytes:
    encoded = _from_environment(variable).removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < 16:
        raise _failed(f"{variable} must hold at least 16 bytes in base64, as `openssl rand -base64 32` prints.")
    return key


def _post(settings: NotifySettings, body: bytes, headers: dict[str, str]) -> None:
    import httpx2

    url = settings.url or _from_environment(settings.url_env or "")
    try:
        local = httpx2.URL(url).host in LOOPBACK
        with httpx2.stream(
            "POST", url, content=body, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=not local
        ) as response:
            status = response.status_code
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        # Only the kind of error is told, since the address is often the secret.
        raise _failed(f"The webhook could not be reached ({type(error).__name__}).") from None
    if not 200 <= status < 300:
        raise _failed(f"The webhook answered with status {status}.")


def _from_environment(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise _failed(f"[notify] needs the environment variable {variable}, which the worker does not have.")
    return value


def _failed(why: str) -> Unavailable:
    return Unavailable("webhook_failed", why, "Mend that, then use `counterfoil outbox retry`.")
