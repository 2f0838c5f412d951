"""The handlers of `init` and `verify`."""

from pathlib import Path

from counterfoil.admin.contract import Init, Initialised, Verify
from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.operation import Call
from counterfoil.kernel.text import decode_text
from counterfoil.project.example_projects import write_example
from counterfoil.project.folder import Folder
from counterfoil.runs.contract.runs import Verification


def init(folder: Folder, request: Init) -> Initialised:
    directory = Path(request.dir).expanduser() if request.dir else folder.root
    written, kept = write_example("starter", directory)
    return Initialised(directory=request.dir or str(directory), written=written, kept=kept)


def verify(call: Call, request: Verify) -> Verification:
    pem = _text(request.public_key) if request.public_key else None
    if request.file is None:
        checkpoint = _text(request.checkpoint) if request.checkpoint else None
        verification: Verification = call("runs.verify", public_key=pem, checkpoint=checkpoint)
        return verification
    if request.checkpoint:
        raise Invalid("invalid_request", "A checkpoint is of a store, and says nothing of an export.", "Leave one out.")

    from counterfoil.journal.keys import from_pem
    from counterfoil.runs.handlers.verify import verify_export

    trusted = None if pem is None else from_pem(pem, str(request.public_key))
    data = _bytes(request.file)
    try:
        text = decode_text(data, request.file)
    except Invalid:
        text = data.decode("utf-8", "replace")  # Damage to the bytes is for the verifier to find, and to place.
    return verify_export(request.file, text, trusted)


def _text(name: str) -> str:
    return decode_text(_bytes(name), name)


def _bytes(name: str) -> bytes:
    try:
        return Path(name).expanduser().read_bytes()
    except OSError as error:
        raise Invalid("unreadable_file", f"{name} cannot be read: {error.strerror}.", "Check the path.") from None
