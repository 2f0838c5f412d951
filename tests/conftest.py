import gc
import itertools
import os

import pytest
from hypothesis import HealthCheck, settings

from counterfoil.store import migrate
from tests.support import migrating, postgres, shell
from tests.support.bank import Bank
from tests.support.fleet import Fleet
from tests.support.shop import Shop
from tests.support.world import World

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_databases = itertools.count()


@pytest.fixture(autouse=True)
def _nothing_from_the_shell(request, monkeypatch):
    """A developer's own store, keys and providers are never touched."""
    if not request.node.get_closest_marker("live"):
        shell.isolate(monkeypatch)


@pytest.fixture(autouse=True)
def _quick_migrations(request, monkeypatch):
    if request.path.parent.name != "store":
        monkeypatch.setattr(migrate, "upgrade", migrating.upgrade)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would visit every SDK that any test imports.
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def postgres_server():
    binaries = postgres.find_binaries()
    if binaries is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed (initdb was not found)")
    with postgres.running(binaries) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, monkeypatch):
    """An empty database of each kind, set as the store of any project. None stands for the default SQLite file."""
    if request.param == "sqlite":
        yield None
        return
    server, name = request.getfixturevalue("postgres_server"), f"test_{next(_databases)}"
    server.execute(f"CREATE SCHEMA {name}")
    url = f"{server.url()}?options=-csearch_path%3D{name}"
    monkeypatch.setenv("COUNTERFOIL_DATABASE_URL", url)
    yield url


def _world(tmp_path, database_url):
    root = tmp_path / "project"
    root.mkdir()
    world = World(root.resolve(), database_url)
    yield world
    world.close()


@pytest.fixture
def world(tmp_path, database_url):
    """An empty project, once on each database."""
    yield from _world(tmp_path, database_url)


@pytest.fixture
def sqlite_world(tmp_path):
    """For what does not depend on the database."""
    yield from _world(tmp_path, None)


@pytest.fixture
def shop(world):
    """A project with a refund tool and a scripted model, once on each database."""
    return Shop(world)


@pytest.fixture
def sqlite_shop(sqlite_world):
    return Shop(sqlite_world)


@pytest.fixture
def bank(world):
    """A project that pays invoices and reads long pages, once on each database."""
    return Bank(world)


@pytest.fixture
def sqlite_bank(sqlite_world):
    return Bank(sqlite_world)


@pytest.fixture
def fleet(tmp_path):
    """For the project of `world` or `sqlite_world`, which must be named first."""
    fleet = Fleet((tmp_path / "project").resolve())
    fleet.configure()
    yield fleet
    fleet.close()
