"""The agent, its one tool, and what that tool needs."""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from counterfoil import Agent, Approval, DidNotHappen, Happened, Model, ToolContext, ToolError, tool

from .books import Invoice, Payment, sessions


@dataclass
class Deps:
    db: AsyncSession
    invoice: Invoice


async def deps(ctx: ToolContext) -> AsyncIterator[Deps]:
    """The invoice comes from the run's label, so the model cannot choose another."""
    async with sessions() as db:
        invoice = await db.get(Invoice, int(ctx.labels["invoice"]))
        if invoice is None or invoice.submitted_by != ctx.user:
            raise ToolError("You have no such invoice.")
        yield Deps(db, invoice)


async def is_unpaid(ctx: ToolContext[Deps]) -> bool:
    return await ctx.deps.db.scalar(select(Payment).filter_by(invoice=ctx.deps.invoice.id)) is None


async def find_payment(ctx: ToolContext[Deps]) -> Happened | DidNotHappen:
    """Asked if the process dies while paying."""
    payment = await ctx.deps.db.scalar(select(Payment).filter_by(key=ctx.idempotency_key))
    return Happened(f"Receipt R-{payment.id}") if payment else DidNotHappen()


@tool(approval=Approval(group="managers"), check=is_unpaid, reconcile=find_payment)
async def pay(ctx: ToolContext[Deps], supplier: str, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)]) -> str:
    """Pay the invoice."""
    ctx.progress("Sending to the bank")
    payment = Payment(invoice=ctx.deps.invoice.id, supplier=supplier, amount=amount, key=ctx.idempotency_key)
    ctx.deps.db.add(payment)
    await ctx.deps.db.commit()
    return f"Receipt R-{payment.id}"


payables = Agent(
    "payables",
    instructions="Read the attached invoice, say what it is for, and pay its total. Then give the receipt.",
    model=Model(api="openai-chat", model=os.environ["MODEL"], base_url=os.environ.get("MODEL_URL")),
    tools=[pay],
)
agents = [payables]  # For `counterfoil --app accounts_payable.agent`.
