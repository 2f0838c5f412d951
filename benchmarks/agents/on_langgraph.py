"""LangGraph's `create_agent` as it ships, with the SQLite checkpointer and `durability="sync"`."""

import sqlite3
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver

from agents import REFUND, Ask, Refunder, main, page_text, pay


def read_page(number: int) -> str:
    """Read a page."""
    return page_text(number)


def build(url: str, folder: Path, tool: Callable[..., str], **options: Any) -> Callable[[Any, str], str]:
    saver = SqliteSaver(sqlite3.connect(folder / "checkpoints.db", check_same_thread=False))
    saver.setup()
    agent = create_agent(ChatOpenAI(model="any", base_url=url, api_key="unused"), [tool], checkpointer=saver, **options)

    def invoke(messages: Any, thread: str) -> str:
        config = {"configurable": {"thread_id": thread}, "recursion_limit": 10_000}
        return agent.invoke(messages and {"messages": messages}, config, durability="sync")["messages"][-1].content

    return invoke


def reader(url: str, folder: Path, **options: Any) -> Callable[[str], str]:
    invoke = build(url, folder, read_page, **options)
    return lambda prompt: invoke([("user", prompt)], str(uuid.uuid4()))


@asynccontextmanager
async def async_reader(url: str, folder: Path) -> AsyncIterator[Ask]:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async def ask(prompt: str) -> str:
        config = {"configurable": {"thread_id": str(uuid.uuid4())}}
        state = await agent.ainvoke({"messages": [("user", prompt)]}, config, durability="sync")
        return state["messages"][-1].content

    async with AsyncSqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        agent = create_agent(ChatOpenAI(model="any", base_url=url, api_key="unused"), [read_page], checkpointer=saver)
        yield ask


def refunder(url: str, folder: Path, careful: bool) -> Refunder:
    """With care, the call's id is the payment's key, and the instructions are a message in the checkpointed state."""

    def refund(number: int, runtime: ToolRuntime) -> str:
        """Refund an order."""
        return pay(folder, runtime.tool_call_id if careful else None)

    instructions = (folder / "AGENTS.md").read_text()
    invoke = build(url, folder, refund, system_prompt=None if careful else instructions)
    messages = [("system", instructions)] * careful + [("user", REFUND)]
    return Refunder(lambda: invoke(messages, "refund"), lambda: invoke(None, "refund") and "finished")


if __name__ == "__main__":
    main(reader, refunder, async_reader)
