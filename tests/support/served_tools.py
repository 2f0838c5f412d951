"""The tools of the shop that the tests of HTTP, MCP and A2A serve."""

import time

from counterfoil import Approval, ToolContext, ToolError, tool


def make_tools(root):
    @tool(effect="read")
    def find_order(order: str) -> dict[str, int]:
        """Look up an order."""
        while order == "slow" and not (root / "found").exists():
            time.sleep(0.01)
        if order != "A1":
            raise ToolError(f"There is no order {order}.")
        return {"paid": 40}

    @tool(effect="write", approval=Approval(group="managers"))
    def refund(ctx: ToolContext, order: str, amount: int) -> str:
        """Refund an order."""
        with (root / "refunds.txt").open("a") as ledger:
            print(ctx.user, order, amount, file=ledger)
        return f"Refunded {amount}."

    @tool(effect="write")
    def ship() -> None:
        """Goes on until its file is removed."""
        (shipping := root / "shipping").touch()
        while shipping.exists():
            time.sleep(0.01)

    return [find_order, refund, ship]
