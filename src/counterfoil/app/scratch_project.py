"""A project's settings over a store that is thrown away."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from counterfoil.app.client.project import Client
from counterfoil.app.dispatch import dispatch
from counterfoil.app.services import Services
from counterfoil.kernel.caller import Local
from counterfoil.kernel.operation import Call
from counterfoil.kernel.progress import Observer
from counterfoil.project.folder import Folder


@contextmanager
def scratch_store(folder: Folder, observe: Observer) -> Iterator[Call]:
    with (
        tempfile.TemporaryDirectory(prefix="counterfoil-") as data,
        closing(Services(replace(folder, data=Path(data)), database_url=f"sqlite:///{data}/scratch.db")) as services,
    ):
        yield Client(partial(dispatch, services), Local(), observe).call
