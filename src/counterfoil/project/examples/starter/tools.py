"""Each function marked @tool is offered to the agent. The orders here are invented."""

from counterfoil import Approval, ToolContext, ToolError, tool

ORDERS: dict[str, dict[str, str | int]] = {"A1": {"status": "delivered", "paid": 40, "currency": "USD"}}


@tool(effect="read", trusted=True)  # Only your own systems write what it returns.
def find_order(order: str) -> dict[str, str | int]:
    """Look up an order by its number."""
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


@tool(effect="write", approval=Approval(group="managers"), trusted=True)
def refund(ctx: ToolContext, order: str, amount: int, currency: str = "USD") -> str:
    """Refund an order."""
    # Call your payment system here, and give it ctx.idempotency_key.
    return f"This example would refund {amount} {currency} on {order}, with the key {ctx.idempotency_key}."
