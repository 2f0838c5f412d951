"""Finds where an agent can read untrusted text, and what it can then do with nobody asked."""

from collections.abc import Iterator, Mapping

from counterfoil.context.manifest import Manifest
from counterfoil.memory.contract import ADD
from counterfoil.tools.agents import PREFIX
from counterfoil.tools.spec import ToolSpec
from counterfoil.tools.trust import holds_no_prose, own_result_type


def untrusted_sources(manifest: Manifest) -> list[str]:
    """Its tools that can give untrusted text, and `memory`. Attachments are left out: any agent can be given one."""
    return list(_sources(manifest, manifest.agents, frozenset()))


def waived_tools(manifest: Manifest) -> list[str]:
    """With those of the agents that it can call, since what it has read goes with the prompt."""
    tools = (spec for each in (manifest, *manifest.agents.values()) for spec in each.tools)
    return sorted({spec.name for spec in tools if spec.after_untrusted == "allow"})


def _sources(manifest: Manifest, agents: Mapping[str, Manifest], above: frozenset[str]) -> Iterator[str]:
    def can_give(spec: ToolSpec) -> bool:
        if spec.kind == "agent" and spec.results is None:
            child = agents[spec.name.removeprefix(PREFIX)]
            typed = holds_no_prose(child.output_schema)
            return not typed and spec.name not in above and any(_sources(child, agents, above | {spec.name}))
        if spec.results is None:
            return spec.kind == "operation" and spec.name != ADD.name
        return spec.results == "untrusted" and not holds_no_prose(own_result_type(spec))

    yield from (spec.name for spec in manifest.tools if can_give(spec))
    if manifest.memory and manifest.memory.recall:
        yield "memory"
