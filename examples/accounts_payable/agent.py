"""The agent, its one tool, and what that tool needs."""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from counterfoil import Agent, Approval, DidNotHappen, Model, Pending, ToolContext, ToolError, tool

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


def with_the_bank(payment: Payment) -> Pending:
    """The bank will name the payment by this key when it has settled."""
    return Pending(key=f"P-{payment.id}", ttl="5d")


async def find_payment(ctx: ToolContext[Deps]) -> Pending | DidNotHappen:
    """Asked if the process dies while paying."""
    payment = await ctx.deps.db.scalar(select(Payment).filter_by(key=ctx.idempotency_key))
    return with_the_bank(payment) if payment else DidNotHappen()


@tool(
    approval=[
        Approval(group="managers", may_edit=["amount"]),
        Approval(group="managers", when=lambda arguments: arguments["amount"] > 1_000, count=2),
    ],
    check=is_unpaid,
    reconcile=find_payment,
)
async def pay(
    ctx: ToolContext[Deps], supplier: str, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)], cost_centre: str
) -> str | Pending:
    """Pay the invoice."""
    ctx.progress("Sending to the bank")
    payment = Payment(
        invoice=ctx.deps.invoice.id, supplier=supplier, amount=amount, cost_centre=cost_centre, key=ctx.idempotency_key
    )
    ctx.deps.db.add(payment)
    await ctx.deps.db.commit()
    return with_the_bank(payment)


payables = Agent(
    "payables",
    instructions="Say what the attached invoice is for, ask for its cost centre, pay its total, and give the receipt.",
    model=Model(api="openai-chat", model=os.environ["MODEL"], base_url=os.environ.get("MODEL_URL")),
    tools=[pay, "questions.ask"],
)
agents = [payables]  # For `counterfoil --app accounts_payable.agent`.
