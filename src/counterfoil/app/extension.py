"""The `Extension` base class: how a product that is built on the runtime adds to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from counterfoil.answers.evidence_source import EvidenceSource
    from counterfoil.app.services import Services
    from counterfoil.erasure.hook import ErasureHook
    from counterfoil.workers.chores import Chore


class Noun(NamedTuple):
    """A group of commands."""

    bindings: str
    """The module that binds its operations, or several with spaces between. `.NAME` is in `app.bindings`."""
    summary: str


class Extension:
    """Each open project has one instance. `--help` reads the class, so its module must import nothing heavy."""

    title: ClassVar[str]
    """The heading of its commands in `--help`."""
    nouns: ClassVar[Mapping[str, Noun]]
    displays: ClassVar[str]
    """The package that prints its results: a module for each noun, with a function `on_VERB` for each verb."""
    featured: ClassVar[Sequence[str]] = ()
    """The operations that MCP offers by default. The first answers an anonymous A2A message that is only text."""
    routes: ClassVar[Sequence[str]] = ()
    """Each is `module:function`, which returns a public `Surface` for the server to mount."""
    stores: ClassVar[Sequence[str]] = ()
    """The names of its own stores, which are backed up, restored and migrated with the main one."""

    def __init__(self, services: Services) -> None:
        self.services = services

    def chores(self) -> Sequence[Chore]:
        return ()

    def erasure_hooks(self) -> Mapping[str, ErasureHook]:
        """By the name of the store that each erases from."""
        return {}

    def evidence_sources(self) -> Sequence[EvidenceSource]:
        return ()
