"""Counterfoil, with a `write` tool, and a window wide enough that it sends the whole history as the others do."""

import atexit
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import counterfoil
from agents import REFUND, Ask, Refunder, main, pay, payments
from counterfoil import DidNotHappen, Happened, ToolContext, tool

TOOLS = '''
import random
from counterfoil import tool

@tool
def read_page(number: int) -> str:
    """Read a page."""
    return random.Random(number).randbytes(1000).hex()
'''


def configure(url: str, folder: Path) -> None:
    (folder / "counterfoil.toml").write_text(
        f'models.default = {{ api = "openai-chat", model = "any", base_url = "{url}", stream = false }}\n'
        "agents.default = { max_steps = 2000, max_history_bytes = 100_000_000 }\n"
    )


def reader(url: str, folder: Path) -> Callable[[str], str]:
    configure(url, folder)
    (folder / "tools.py").write_text(TOOLS)
    project = counterfoil.open(folder)
    atexit.register(project.close)
    return lambda prompt: project.run(prompt).output


@asynccontextmanager
async def async_reader(url: str, folder: Path) -> AsyncIterator[Ask]:
    async def ask(prompt: str) -> str:
        return (await project.run(prompt)).output

    configure(url, folder)
    (folder / "tools.py").write_text(TOOLS)
    async with counterfoil.open_async(folder) as project:
        yield ask


def refunder(url: str, folder: Path, careful: bool) -> Refunder:
    """With care, the tool has a status query."""

    def find(ctx: ToolContext) -> Happened | DidNotHappen:
        return Happened("Refunded.") if ctx.idempotency_key in payments(folder) else DidNotHappen()

    @tool(reconcile=find if careful else None)
    def refund(ctx: ToolContext, number: int) -> str:
        """Refund an order."""
        return pay(folder, ctx.idempotency_key if careful else None)

    def resume() -> str:
        run = project.runs.wait(project.runs.list().items[0].id)
        if run.state != "held":
            return "finished" if run.output else run.state
        project.calls.resolve(run.unknown_calls[0], happened=True, reason="It is in the payment system.")
        return "held, then finished when a person said that it had happened" if project.runs.wait(run.id).output else ""

    configure(url, folder)
    project = counterfoil.open(folder, tools=[refund])
    atexit.register(project.close)
    return Refunder(lambda: project.run(REFUND).state, resume)


if __name__ == "__main__":
    main(reader, refunder, async_reader)
