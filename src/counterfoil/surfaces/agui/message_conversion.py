"""Converts an AG-UI request to the fields of `runs.start`."""

from typing import Any

from ag_ui import core as ag
from pydantic import ValidationError

from counterfoil.kernel import jsontext
from counterfoil.kernel.attachments import Attachment
from counterfoil.kernel.contract import problems
from counterfoil.kernel.digests import digest
from counterfoil.kernel.errors import Invalid


def read(body: bytes) -> ag.RunAgentInput:
    try:
        return ag.RunAgentInput.model_validate_json(body)
    except ValidationError as error:
        hint = "Send AG-UI 1.0's RunAgentInput, with threadId, runId and messages."
        raise Invalid("invalid_request", f"The body is not an AG-UI request: {problems(error)}.", hint) from None


def start_fields(asked: ag.RunAgentInput, agent: str) -> dict[str, Any]:
    """The key is the message's and not the request's, since a client that tries again makes up a new `runId`."""
    message = next((each for each in reversed(asked.messages) if isinstance(each, ag.UserMessage)), None)
    if message is None:
        raise Invalid("invalid_request", "There is no message from the user.", "Send one, or answer an interrupt.")
    parts = [ag.TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    text = "\n\n".join(part.text for part in parts if isinstance(part, ag.TextPart))
    attachments = [_attachment(part.source, part.metadata) for part in parts if not isinstance(part, ag.TextPart)]
    return {
        "prompt": text if text.strip() else "\n".join(each.description for each in attachments),
        "attachments": attachments,
        "agent": agent,
        "thread": asked.thread_id,
        "labels": asked.forwarded_props.get("labels", {}) if isinstance(asked.forwarded_props, dict) else {},
        "key": "agui:" + digest(jsontext.encode([asked.thread_id, message.id])),
    }


def _attachment(source: ag.PartSource, metadata: Any) -> Attachment:
    if not isinstance(source, ag.DataSource):
        raise Invalid(
            "attachment_not_supported",
            "The prompt has a file that is given by its address.",
            "Send it as a data source.",
        )
    name = metadata.get("filename") if isinstance(metadata, dict) else None
    try:
        return Attachment.model_validate({"data": source.value, "media_type": source.mime_type, "name": name})
    except ValidationError as error:
        raise Invalid("invalid_attachment", f"A file cannot be read: {problems(error)}.", "Send it again.") from None
