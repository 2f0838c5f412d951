"""A model that makes its calls one after another, and then says what the last one gave."""

from counterfoil.testing import LoopbackProvider, say
from tests.support.shop import toml


def told(request):
    return [message["content"] for message in request.json["messages"] if message["role"] == "tool"]


def reporting(*calls):
    def model(request):
        results = told(request)
        return calls[len(results)] if len(results) < len(calls) else say(results[-1])

    return LoopbackProvider(model)


def use(world, provider, *, more="", **agent):
    model = {"api": "openai-chat", "model": "m", "base_url": provider.url}
    world.write("counterfoil.toml", f"models.default = {toml(model)}\nagents.default = {toml(agent)}\n{more}")


def sent(provider):
    """All the bytes that the provider was sent, as text."""
    return b"".join(request.body for request in provider.requests).decode()
