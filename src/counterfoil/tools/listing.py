"""The operation that lists the tools of a project."""

from counterfoil.kernel.caller import Caller
from counterfoil.kernel.contract import Page
from counterfoil.project.folder import Folder
from counterfoil.project.settings import Settings
from counterfoil.tools.contract import ListTools, ToolView
from counterfoil.tools.hooks import results_hooked
from counterfoil.tools.policy import permits
from counterfoil.tools.spec import ToolSpec
from counterfoil.tools.toolbox import Toolbox


def list_tools(folder: Folder, toolbox: Toolbox, caller: Caller, request: ListTools) -> Page[ToolView]:
    settings = folder.settings()
    patterns = settings.require_agent(request.agent).tools if request.agent else offered(settings)
    specs = [spec for spec in toolbox.select(settings, patterns) if permits(caller, spec)]
    rest = [spec for spec in specs if spec.name > (request.cursor or "")]
    cursor = rest[request.limit - 1].name if len(rest) > request.limit else None
    return Page[ToolView](items=[_view(folder, spec) for spec in rest[: request.limit]], next=cursor)


def offered(settings: Settings) -> list[str]:
    """Patterns for all that can be called with no agent: the project's own tools, and whatever some agent lists."""
    return list(dict.fromkeys(["*", *(pattern for agent in settings.agents.values() for pattern in agent.tools or ())]))


def _view(folder: Folder, spec: ToolSpec) -> ToolView:
    approvers = [rule.group or "requester" for rule in spec.approvals]
    # A hook may replace the result with one of another shape, and MCP clients refuse what breaks a promised schema.
    fields = dict(spec)
    if results_hooked(folder, spec):
        fields["output_schema"] = None
    return ToolView(**fields, approvers=approvers, contract=spec.digest())
