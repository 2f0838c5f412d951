"""Measures the longest that an application's event loop is held while it has many runs under way.

    python benchmarks/embedded.py [--runs N] [--rounds N] [--freeze] [--tune]

The application is like examples/accounts_payable: a worker in its process, async tools with an async SQLAlchemy session
from `deps`, and a stream of each run. The provider is another process. A task asks to be woken every millisecond, and
a hold is how late it is woken. Nothing is warmed up, so the first round includes whatever is done on first use.
"""

import argparse
import asyncio
import gc
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator
from multiprocessing.connection import Connection
from typing import NamedTuple

import fastapi  # noqa: F401  Its classes are part of what a collection must visit.
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine

import counterfoil
from counterfoil import Agent, Model, ToolContext, tool

TICK_SECONDS = 0.001


class Hold(NamedTuple):
    seconds: float
    cpu: float
    """What the whole process used meanwhile. If this is far less, the machine was busy with something else."""
    collected: bool
    """Whether a full garbage collection was under way."""

    def __str__(self) -> str:
        return f"{self.seconds * 1e3:.0f} ms ({self.cpu * 1e3:.0f} of processor)"


def provide(pipe: Connection, runs: int) -> None:
    from counterfoil.testing import LoopbackProvider, call, say

    script = [call("look_up", invoice="I-7"), call("pay", invoice="I-7"), say("It is paid. " * 20)]
    everyone = threading.Barrier(runs, timeout=60)

    def model(request):
        if request.step == 0:
            everyone.wait()  # So that all the runs are under way at once.
        return script[request.step]

    with LoopbackProvider(model, strict=False) as provider:
        pipe.send(provider.url)
        pipe.recv()


@tool(effect="read")
async def look_up(ctx: ToolContext[AsyncSession], invoice: str) -> int:
    """Look up what is owed."""
    return await ctx.deps.scalar(text("SELECT 40"))


@tool
async def pay(ctx: ToolContext[AsyncSession], invoice: str) -> str:
    """Pay an invoice."""
    ctx.progress("Sending to the bank")
    return f"Paid {await ctx.deps.scalar(text('SELECT 40'))}."


async def watch_the_loop(ticks: list[tuple[float, float, bool]]) -> None:
    phases: list[str] = []
    gc.callbacks.append(lambda phase, about: about["generation"] == 2 and phases.append(phase))
    while True:
        began, used, seen = time.perf_counter(), time.process_time(), len(phases)
        await asyncio.sleep(TICK_SECONDS)
        collected = len(phases) > seen or seen % 2 == 1
        # A plain tuple, which a collection need not visit.
        ticks.append((time.perf_counter() - began - TICK_SECONDS, time.process_time() - used, collected))


async def measure(folder: str, url: str, runs: int, rounds: int, freeze: bool) -> None:
    engine = create_async_engine(f"sqlite+aiosqlite:///{folder}/application.db")
    sessions = async_sessionmaker(engine)

    async def deps(ctx: ToolContext) -> AsyncIterator[AsyncSession]:
        async with sessions() as session:
            yield session

    async def request(number: int) -> None:
        user = project.as_user(f"user-{number}", via="benchmark")
        run = await user.runs.start("Pay I-7", agent=agent, labels={"invoice": str(number)})
        events = [event async for event in user.runs.stream(run.id)]
        assert events[-1].run.state == "succeeded", events[-1].run.detail
        assert [event.state for event in events if event.type == "call_finished"] == ["succeeded"] * 2

    agent = Agent("payables", model=Model(api="openai-chat", model="m", base_url=url), tools=[look_up, pay])
    async with counterfoil.open_async(folder, agents=[agent], deps=deps) as project, project.working(concurrency=runs):
        if freeze:
            gc.freeze()
        watching = asyncio.create_task(watch_the_loop(ticks := []))
        for round in range(1, rounds + 1):
            began = time.perf_counter()
            await asyncio.gather(*map(request, range(runs)))
            holds = list(map(Hold._make, ticks))
            print(f"Round {round}: {runs} runs in {time.perf_counter() - began:.1f} s")
            print("  99th percentile:", sorted(holds)[len(holds) * 99 // 100])
            print("  longest in a full collection:", max((each for each in holds if each.collected), default="none"))
            print("  longest otherwise:", max(each for each in holds if not each.collected))
            print("  over 50 ms:", sum(each.seconds > 0.05 for each in holds), "of", len(holds))
            ticks.clear()
        watching.cancel()
    await engine.dispose()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--freeze", action="store_true", help="call gc.freeze() once the application has started")
    parser.add_argument("--tune", action="store_true", help="make full collections rare, and switch threads sooner")
    options = parser.parse_args()
    if options.tune:
        gc.set_threshold(700, 10, 1000)
        sys.setswitchinterval(0.001)
    ours, theirs = multiprocessing.Pipe()
    provider = multiprocessing.Process(target=provide, args=(theirs, options.runs), daemon=True)
    provider.start()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(folder, ours.recv(), options.runs, options.rounds, options.freeze))
    ours.send("stop")
    provider.join()
    print(f"Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
