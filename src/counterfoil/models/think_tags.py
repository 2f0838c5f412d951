"""Strips the thinking that a server has left between `<think>` tags at the start of a reply."""

_OPEN, _CLOSE = "<think>", "</think>"


def without_thinking(text: str) -> str:
    """Thinking that is never closed runs to the end. Tags that come after other text are part of the answer."""
    before, _, after = text.partition(_CLOSE)
    # Some chat templates write the opening tag themselves, so the reply has only the closing one, on its own line.
    opened_for_it = _OPEN not in before and before.endswith("\n") and after.startswith("\n")
    return after.lstrip() if opened_for_it or before.lstrip().startswith(_OPEN) else text


class ThinkingFilter:
    """`without_thinking`, for text that arrives in pieces. It holds back what may yet turn out to be thinking.

    Thinking with no opening tag is passed on, since until it ends it cannot be told from an answer.
    """

    def __init__(self) -> None:
        self._held: str | None = ""

    def feed(self, piece: str) -> str:
        if self._held is None:
            return piece
        text = self._held + piece
        if not _OPEN.startswith(text.lstrip()) and (answer := without_thinking(text)):
            self._held = None
            return answer
        # Of unfinished thinking, only its last characters matter: they may begin the closing tag.
        self._held = text if _CLOSE in text or _OPEN not in text else _OPEN + text.partition(_OPEN)[2][-len(_CLOSE) :]
        return ""
