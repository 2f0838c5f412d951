"""Fixes a model's settings for a run."""

from counterfoil.kernel.errors import Invalid
from counterfoil.models.anthropic_messages import output_limit
from counterfoil.models.choosing import choose
from counterfoil.models.scripted import check_script
from counterfoil.project.folder import SETTINGS_FILE, Folder
from counterfoil.project.model_settings import ModelSettings
from counterfoil.project.settings import AgentSettings, Settings

DEFAULT_OUTPUT_TOKENS = 4096


def pin_model(folder: Folder, settings: Settings, agent: AgentSettings, name: str) -> ModelSettings:
    """The model called `name`, with all that a run of `agent` needs to know of it filled in."""
    model = choose(name, settings.models)
    costed = agent.max_cost is not None or settings.budgets.daily_cost is not None
    if costed and model.price is None:
        raise unpriced(name)
    # A reservation bounds a call only if the reply is bounded.
    token_limits = [most for most in (agent.max_tokens, settings.budgets.daily_tokens) if most]
    if (costed or token_limits) and model.max_output_tokens is None:
        thinking = model.thinking if isinstance(model.thinking, int) else 0
        share = min([DEFAULT_OUTPUT_TOKENS, *(max(16, most // 4) for most in token_limits)])
        model = model.model_copy(update={"max_output_tokens": share + thinking})
    if model.api == "anthropic":
        model = model.model_copy(update={"max_output_tokens": output_limit(model)})
    if isinstance(model.script, str):
        return model.model_copy(update={"script": check_script(folder.read_json(model.script), model.script)})
    if model.script is not None:
        check_script(model.script, SETTINGS_FILE)
    return model


def unpriced(model: str) -> Invalid:
    hint = "Give its [models] table a price per million tokens, such as price = { input = 0.2, output = 0.8 }."
    return Invalid("missing_price", f"A cost limit is set, but the model {model} has no price.", hint)
