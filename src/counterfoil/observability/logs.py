"""Logs as one JSON object a line. They hold ids, states and codes, and never a prompt, an argument or a result."""

import json
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from counterfoil.kernel.errors import Error, Invalid, Unavailable

_LOGGER = logging.getLogger("counterfoil")


def info(event: str, **fields: object) -> None:
    _log(logging.INFO, event, fields)


def failure(event: str, error: BaseException, **fields: object) -> None:
    _log(logging.WARNING if isinstance(error, Error) else logging.ERROR, event, fields | _described(error))


@contextmanager
def as_json() -> Iterator[None]:
    """Write our log, and DBOS's warnings, to standard error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json())
    loggers = _LOGGER, logging.getLogger("dbos")
    _LOGGER.setLevel(logging.INFO)
    for logger in loggers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        _LOGGER.propagate = True
        loggers[1].addHandler(logging.NullHandler())  # A thread of DBOS's may complain as the process ends.


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
        }
        line |= vars(record).get("counterfoil") or {"event": record.name, "message": record.getMessage().split("\n")[0]}
        if record.exc_info and record.exc_info[1]:
            line |= _described(record.exc_info[1])
        return json.dumps(line, default=str)


def _log(level: int, event: str, fields: dict[str, object]) -> None:
    _LOGGER.log(level, "%s %s", event, fields, extra={"counterfoil": {"event": event, **fields}})


def _described(error: BaseException) -> dict[str, object]:
    """An exception's text may quote content, unless it is one of ours about the machine or its configuration."""
    if isinstance(error, Unavailable | Invalid):
        return {"error": error.code, "message": error.message}
    if isinstance(error, Error):
        return {"error": error.code}
    frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    return {"error": type(error).__name__, "trace": frames}
