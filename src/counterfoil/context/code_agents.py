"""Whether this process has the agents that a run needs. One that is defined in code exists only where it is loaded."""

from counterfoil.context.manifest import Manifest
from counterfoil.kernel.errors import Invalid
from counterfoil.project.code_settings import agents_in_code
from counterfoil.project.folder import Folder
from counterfoil.project.settings import Settings
from counterfoil.tools.agents import PREFIX


def needed_by(manifest: Manifest) -> set[str]:
    """As `agent:NAME`, which is how a worker lists those that it has."""
    return {f"{PREFIX}{each.agent}" for each in (manifest, *manifest.agents.values()) if each.in_code}


def loaded(settings: Settings) -> set[str]:
    return {PREFIX + name for name in agents_in_code(settings)}


def missing(manifest: Manifest, folder: Folder) -> set[str]:
    """An agent that has since moved to counterfoil.toml is not missing."""
    needed = needed_by(manifest)
    return needed and needed - {PREFIX + name for name in folder.settings().agents}


def require(manifest: Manifest, folder: Folder) -> None:
    if lacking := missing(manifest, folder):
        message = f"The agent {min(lacking).removeprefix(PREFIX)} is defined in code that this process has not loaded."
        raise Invalid("agent_not_loaded", message, "Start the application's worker, or add --app MODULE.")
