"""Users whom the host application vouches for."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import counterfoil
from counterfoil import Forbidden, Invalid, Unauthenticated
from counterfoil.identity.users import enrol
from counterfoil.journal.chains import bodies
from counterfoil.journal.tenant_chain import register_of
from counterfoil.kernel.caller import Federated
from tests.support.shop import MANAGERS


def grants(world):
    """How each change of grants was authenticated, and the groups that it left, from the tenant's chain."""
    with world.tx() as tx:
        entries = [json.loads(body) for body in bodies(tx, register_of("default"))]
    return [(each["by"]["via"], each["data"]["groups"]) for each in entries if each["kind"] == "user.grants_set"]


def test_a_user_is_added_when_first_seen_and_the_record_says_how_they_were_authenticated(shop):
    shop.stock(approval=MANAGERS)

    async def approve(id):
        async with counterfoil.open_async(shop.root) as project:
            return await project.as_user("bob", groups=["managers"], via="passkey").approvals.approve(id)

    run = shop.as_user("ann", groups=["staff"], via="okta").run("Refund A1")
    approval = asyncio.run(approve(run.approvals[0].id))

    assert (run.owner, approval.decided_by, approval.decided_via) == ("ann", "bob", "host:passkey")
    assert '"via":"host:okta"' in shop.runs.export(run.id).content.replace("\\", "")
    assert grants(shop) == [("host:okta", ["staff"]), ("host:passkey", ["managers"])]
    assert len(shop.effects()) == 1
    assert shop.runs.verify().ok


def test_first_requests_that_race_add_one_user_and_later_ones_write_nothing(world, monkeypatch):
    def whoami(_):
        return world.as_user("ann", groups=["staff"], via="okta").users.whoami().id

    with ThreadPoolExecutor(6) as threads:
        (id,) = set(threads.map(whoami, range(6)))

    assert grants(world) == [("host:okta", ["staff"])]
    monkeypatch.delattr(type(world.services.store), "write")
    assert whoami(None) == id
    assert world.as_user("ann", via="password").users.whoami().groups == ["staff"]


def test_each_change_of_groups_is_recorded_and_an_older_client_neither_undoes_nor_gains_from_it(sqlite_world):
    earlier = sqlite_world.as_user("ann", groups=["staff", "managers"], via="okta")
    earlier.users.whoami()

    sqlite_world.as_user("ann", groups=["staff", "finance"], via="okta").users.whoami()

    assert earlier.users.whoami().groups == ["staff"]
    assert [groups for _, groups in grants(sqlite_world)] == [["managers", "staff"], ["finance", "staff"]]


@pytest.mark.parametrize("name", ["operator", "added", "promoted", "federated"])
def test_the_host_cannot_take_over_an_admin_or_a_user_who_is_managed_another_way(sqlite_world, name):
    world, now = sqlite_world, datetime.now(UTC)
    world.users.add("added", group=["managers"])
    for each in ("promoted", "federated"):
        world.as_user(each, via="okta").users.whoami()
    world.users.edit("promoted", role="admin")
    issued = Federated("federated", "default", frozenset({"managers"}), None, now)
    enrol(world.services.store, world.services.keys, issued, now)
    before = world.users.list()

    for groups in (None, ["directors"]):
        with pytest.raises(Forbidden, match="cannot vouch"):
            world.as_user(name, groups=groups, via="okta").runs.list()
    assert world.users.list() == before


def test_a_disabled_user_stays_out_and_an_erased_one_is_not_brought_back(sqlite_world):
    world = sqlite_world
    ann = world.as_user("ann", groups=["staff"], via="okta")
    first = ann.users.whoami().id
    ann.memory.add("Ann likes tea.")

    world.users.disable("ann")
    for client in (ann, world.as_user("ann", groups=["managers"], via="okta")):
        with pytest.raises(Unauthenticated, match="disabled"):
            client.memory.list()
    assert world.users.list().items[0].groups == ["staff"]

    world.users.erase("ann")
    with pytest.raises(Unauthenticated, match="disabled"):
        ann.memory.list()
    assert "ann" not in [each.name for each in world.users.list().items]
    newcomer = world.as_user("ann", via="okta")
    assert newcomer.users.whoami().id != first
    assert (newcomer.users.whoami().groups, newcomer.memory.list().items) == ([], [])


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("ann", {"groups": ["staff"]}, Invalid),
        ("ann", {"via": ""}, Invalid),
        ("ann", {"via": "ann@example.org"}, Invalid),
        ("ann", {"via": "okta", "groups": "staff"}, Invalid),
        ("ann", {"via": "okta", "groups": ["a\x00"]}, Invalid),
        ("usr_1", {"via": "okta"}, Invalid),
        (42, {"via": "okta"}, Invalid),
        ("ann", {"via": "okta", "tenant": "nowhere"}, Unauthenticated),
    ],
)
def test_bad_input_adds_nobody(sqlite_world, name, options, error):
    with pytest.raises(error):
        sqlite_world.as_user(name, **options).users.whoami()
    assert [each.name for each in sqlite_world.users.list().items] == ["operator"]


def test_a_vouched_user_is_not_a_local_one_whatever_via_says(sqlite_world):
    ann = sqlite_world.as_user("ann", via="local")

    assert ann.users.whoami().via == "host:local"
    for act in (lambda: ann.as_user("operator"), lambda: ann.knowledge.add("."), lambda: ann.users.add("bob")):
        with pytest.raises(Forbidden):
            act()
