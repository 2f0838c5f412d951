import os

import pytest

from tests.support.serving import serving, token_of
from tests.support.world import World

TOOLS = '''
    import time
    from pathlib import Path

    from counterfoil import Approval, ToolContext, ToolError, tool

    @tool(effect="read")
    def find_order(order: str) -> dict[str, int]:
        """Look up an order."""
        while order == "slow" and not Path(__file__).with_name("found").exists():
            time.sleep(0.01)
        if order != "A1":
            raise ToolError(f"There is no order {order}.")
        return {"paid": 40}

    @tool(effect="write", approval=Approval(group="managers"))
    def refund(ctx: ToolContext, order: str, amount: int) -> str:
        """Refund an order."""
        with Path(__file__).with_name("refunds.txt").open("a") as ledger:
            print(ctx.user, order, amount, file=ledger)
        return f"Refunded {amount}."

    @tool(effect="write")
    def ship() -> None:
        """Goes on until its file is removed."""
        (shipping := Path(__file__).with_name("shipping")).touch()
        while shipping.exists():
            time.sleep(0.01)
'''
SETTINGS = """
[models.default]
api = "scripted"
script = ["Hello."]

[models.refunding]
api = "scripted"
script = [{calls = [{name = "refund", arguments = {order = "A1", amount = 40}}]}, "It is refunded."]

[agents.refunds]
model = "refunding"
"""


def open_shop(world):
    """Two tools, two agents, and tokens for a clerk, a manager and the operator."""
    world.write("tools.py", TOOLS)
    world.configure = lambda more="": world.write("counterfoil.toml", SETTINGS + more)
    world.configure()
    world.clerk, world.admin = token_of(world, "clerk"), token_of(world, "operator")
    world.manager = token_of(world, "manager", groups=["managers"])
    ledger = world.root / "refunds.txt"
    world.refunds = lambda: ledger.read_text().splitlines() if ledger.exists() else []
    return world


@pytest.fixture
def shop(sqlite_world):
    return open_shop(sqlite_world)


@pytest.fixture
def shop_on_each_database(world):
    return open_shop(world)


@pytest.fixture(scope="module")
def common(tmp_path_factory):
    """A shop and its server, `.served`, for a module whose tests do not mind one another's runs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("COUNTERFOIL_")]:
            patch.delenv(name)
        shop = open_shop(World(tmp_path_factory.mktemp("project").resolve(), None))
        with shop.project, serving(shop) as shop.served:
            yield shop


@pytest.fixture
def served(shop):
    with serving(shop) as served:
        yield served
