"""Registers the catalogue, the directory, the intake of proposals and the public site as an extension."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar

from counterfoil.app.extension import Extension, Noun

if TYPE_CHECKING:
    from counterfoil.answers.evidence_source import EvidenceSource
    from counterfoil.app.services import Services
    from counterfoil.erasure.hook import ErasureHook
    from counterfoil.events.catalogue.snapshot_cache import SnapshotCache
    from counterfoil.events.directory.snapshot_cache import DirectoryCache
    from counterfoil.workers.chores import Chore

INTAKE = "intake"


class Events(Extension):
    title = "Events"
    nouns: ClassVar = {
        "catalogue": Noun(
            "counterfoil.events.bindings.catalogue", "Publish events, and look them up with no model or account."
        ),
        "directory": Noun("counterfoil.events.bindings.directory", "Publish a directory of tools, and look them up."),
        "proposals": Noun(
            "counterfoil.events.bindings.intake", "Draft proposals, submit them privately, and review them."
        ),
    }
    displays = "counterfoil.events.display"
    featured = ("catalogue.ask", "catalogue.search", "directory.tools")
    routes = ("counterfoil.events.site.routes:surface",)
    stores = (INTAKE,)

    @cached_property
    def snapshots(self) -> SnapshotCache:
        from counterfoil.events.catalogue.snapshot_cache import SnapshotCache

        return SnapshotCache(self.services.folder, self.services.clock)

    @cached_property
    def directory(self) -> DirectoryCache:
        from counterfoil.events.directory.snapshot_cache import DirectoryCache

        return DirectoryCache(self.services.folder, self.services.clock)

    def chores(self) -> Sequence[Chore]:
        from counterfoil.events.intake.deletion import apply_retention
        from counterfoil.workers.chores import Chore

        return [Chore(INTAKE, 300, partial(apply_retention, self.services.stores[INTAKE], self.services.folder))]

    def erasure_hooks(self) -> Mapping[str, ErasureHook]:
        from counterfoil.events.intake.erasure_hook import ProposalErasure

        return {INTAKE: ProposalErasure(self.services.stores[INTAKE])}

    def evidence_sources(self) -> Sequence[EvidenceSource]:
        from counterfoil.events.evidence import CatalogueEvidence

        return [CatalogueEvidence(self.snapshots)]


def snapshots(services: Services) -> SnapshotCache:
    return services.extension(Events).snapshots


def directory(services: Services) -> DirectoryCache:
    return services.extension(Events).directory
