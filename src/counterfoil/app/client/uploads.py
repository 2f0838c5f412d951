"""`knowledge add` and `knowledge import` for a project on a server: the files are read here, and uploaded."""

import base64
from collections import Counter
from time import sleep
from typing import Any

from counterfoil.kernel.errors import Conflict, Forbidden, Invalid, NotFound, Throttled, Unavailable
from counterfoil.kernel.operation import Call
from counterfoil.kernel.progress import Notice, Observer, Progress
from counterfoil.knowledge import file_loader, jsonl_import
from counterfoil.knowledge.contract import AddFiles, ImportLines, Ingested, Storing
from counterfoil.knowledge.ingestion import Report
from counterfoil.knowledge.restrictions import REMOVED_AT_SOURCE
from counterfoil.project.folder import Folder


def add(call: Call, folder: Folder, observe: Observer, request: AddFiles) -> Ingested:
    if request.prune:
        hint = "Remove each one: counterfoil knowledge remove DOCUMENT"
        raise Invalid("invalid_request", "A server cannot tell which of its documents were your files.", hint)
    uploads = _Uploads(call, observe, request)
    found = file_loader.find(folder, request.path, uploads)
    for done, (name, path) in enumerate(found.items()):
        observe(Progress("Uploading files", done, len(found)))
        try:
            uploads.put(name, None, base64=base64.b64encode(file_loader.bytes_of(folder, name, path)).decode())
        except (Invalid, Conflict, Unavailable) as error:
            if isinstance(error, Unavailable) and error.code != "missing_extra":
                raise
            file_loader.refuse_file(folder, request.path, uploads, name, error)
    return uploads.finish()


def import_lines(call: Call, folder: Folder, observe: Observer, request: ImportLines) -> Ingested:
    uploads = _Uploads(call, observe, request)
    for place, record in jsonl_import.records(folder, observe, request, uploads):
        try:
            if record.removed:
                uploads.remove(record.id, record.sequence)
            else:
                fields = {"text": record.text, "plain": True, "title": record.title, "sequence": record.sequence}
                uploads.put(record.id, record.allow, **fields)
        except (Invalid, Conflict, Forbidden, NotFound) as error:
            if record.allow is None and isinstance(error, Forbidden | NotFound):
                raise  # It is about the caller or --allow, so every other line would be refused too.
            uploads.refusals.append((place, error))
    return uploads.finish()


class _Uploads(Report):
    def __init__(self, call: Call, observe: Observer, request: Storing) -> None:
        super().__init__()
        self._call = call
        self._observe = observe
        self._request = request
        self._owner: str = call("users.whoami").name
        self._collection = request.collection or self._owner
        self._outcomes: Counter[str] = Counter()
        self._needs_embedding = False

    def put(self, document: str, allow: list[str] | None, **fields: Any) -> None:
        allow = self._request.allow if allow is None else allow
        fields |= {"sync": True, "override": self._request.override}
        done = self._call_with_retry(
            "knowledge.upload", document=document, collection=self._collection, allow=allow, **fields
        )
        self._outcomes.update({name: getattr(done, name) for name in ("added", "updated", "unchanged", "stale")})
        self._needs_embedding |= done.needs_embedding
        self.warnings += done.warnings

    def remove(self, document: str, sequence: int | None) -> None:
        # With no sequence number, a collection's bare name would also mean other users' collections of that name.
        collection = f"{self._owner}/{self._collection}" if sequence is None else self._collection
        fields = {"collection": collection, "sequence": sequence, "reason": REMOVED_AT_SOURCE}
        try:
            done = self._call_with_retry("knowledge.remove", document=document, **fields)
        except NotFound:
            self._outcomes["unchanged"] += 1
        else:
            self._outcomes["removed" if done.removed else "stale"] += 1

    def finish(self) -> Ingested:
        return self.result(self._collection, self._outcomes, self._needs_embedding)

    def _call_with_retry(self, name: str, **fields: Any) -> Any:
        while True:
            try:
                return self._call(name, **fields)
            except Throttled as refusal:
                self._observe(Notice(f"{refusal.message} Waiting {refusal.retry_after} s."))
                sleep(refusal.retry_after)
