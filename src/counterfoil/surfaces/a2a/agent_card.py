"""The skills, and the agent card that lists them."""

from importlib.metadata import version
from typing import Any

from counterfoil.app import registry
from counterfoil.kernel import jsontext
from counterfoil.kernel.attachments import MEDIA_TYPES
from counterfoil.kernel.operation import AnyOperation, Exposure
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.offered_operations import ASK, Switches, decides, is_lookup, is_opt_in

AGENT = "agent:"
MODES = ["text/plain", "application/json"]

_BEARER: list[Any] = [{"schemes": {"bearer": {}}}]


def operations(dispatcher: AsyncDispatcher) -> dict[str, AnyOperation]:
    switches = Switches.of(dispatcher.settings(), public_only=dispatcher.public_only)
    wanted = (each for each in dispatcher.operations.values() if is_lookup(each) or is_opt_in(each) or decides(each))
    return {each.name: each for each in wanted if switches.allow(each)}


def agents(dispatcher: AsyncDispatcher) -> list[str]:
    """The ids of the agents that have a model to run on."""
    settings = dispatcher.settings()
    names = () if dispatcher.public_only else dict.fromkeys(["default", *settings.agents])
    models = {name: settings.require_agent(name).model for name in names}
    return [AGENT + name for name, model in models.items() if model in settings.models or ":" in model]


def default_skill(dispatcher: AsyncDispatcher, *, anonymous: bool) -> str:
    """For a message that is only text."""
    return registry.FEATURED[0] if anonymous else AGENT + "default" if AGENT + "default" in agents(dispatcher) else ASK


def card(dispatcher: AsyncDispatcher, url: str) -> dict[str, Any]:
    schemes: dict[str, Any] = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
    either = _BEARER
    if oidc := dispatcher.settings().server.oidc:
        discovery = oidc.issuer.rstrip("/") + "/.well-known/openid-configuration"
        schemes["oidc"] = {"openIdConnectSecurityScheme": {"openIdConnectUrl": discovery}}
        either = [*_BEARER, {"schemes": {"oidc": {}}}]

    def skill(id: str, description: str, tag: str, public: bool, **more: Any) -> dict[str, Any]:
        secured = {} if public else {"securityRequirements": either}
        return {"id": id, "name": id, "description": description, "tags": [tag], **more, **secured}

    governed = "Run this agent as a durable task, with approvals and a signed record."
    skills = [skill(id, governed, "agent", False, inputModes=["text/plain", *MEDIA_TYPES]) for id in agents(dispatcher)]
    for name, each in operations(dispatcher).items():
        example = {"skill": name, "arguments": each.example().model_dump(mode="json", exclude_unset=True)}
        public, tag = each.exposure is Exposure.PUBLIC, name.partition(".")[0]
        skills.append(skill(name, each.summary, tag, public, examples=[jsontext.encode(example).decode()]))
    return {
        "name": "Counterfoil",
        "description": 'Send text, or a data part {"skill", "arguments"}. For text, metadata.skill names the skill.',
        "version": version("counterfoil"),
        "supportedInterfaces": [
            {"url": f"{url}/a2a", "protocolBinding": binding, "protocolVersion": "1.0"}
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        "capabilities": {"streaming": True, "pushNotifications": False, "extendedAgentCard": False},
        **({} if dispatcher.public_only else {"securitySchemes": schemes, "securityRequirements": [*either, {}]}),
        "defaultInputModes": MODES,
        "defaultOutputModes": MODES,
        "skills": skills,
    }
