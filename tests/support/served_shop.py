"""Fixtures of a shop that is served. In the folders that import them, this `shop` replaces the usual one."""

import os

import pytest

from tests.support.served_tools import make_tools
from tests.support.serving import serving, token_of
from tests.support.tools_file import write_tools
from tests.support.world import World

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
    write_tools(world.root, make_tools, world.root)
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
