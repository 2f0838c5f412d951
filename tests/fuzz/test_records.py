"""What we wrote ourselves, and read back: exports, checkpoints, keys, backups and postings."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from counterfoil import Corrupt
from counterfoil.admin.backup_file import unpacked
from counterfoil.journal import part_erasure
from counterfoil.journal.keys import from_pem
from counterfoil.journal.seals import seal, unseal
from counterfoil.kernel.digests import digest
from counterfoil.kernel.jsontext import encode
from counterfoil.runs.handlers.verify import verify_export
from counterfoil.search.analyzer import query_terms
from counterfoil.search.index_reader import Indexes
from counterfoil.search.index_writer import Index
from counterfoil.search.posting_blocks import analyse
from counterfoil.search.ranking import bm25
from counterfoil.search.tables import search_indexes, search_pages
from tests.fuzz.damage import cases, damaged_bytes, damaged_json, damaged_text, no_hang, outcome, saved

INDEX = Index("default", "notes")


@pytest.fixture
def export(sqlite_shop):
    """Its lines, of every kind."""
    run = sqlite_shop.run("Refund A1 für Zoë")
    lines = map(json.loads, sqlite_shop.runs.export(id=run.id).content.split("\n"))
    with sqlite_shop.tx() as tx:
        part_erasure.destroy(tx, sqlite_shop.services.keys, [next(line["part"] for line in lines if "part" in line)])
    return sqlite_shop.runs.export(id=run.id).content.split("\n")


@cases(10)
@given(data=st.data())
def test_an_edited_export_never_verifies(export, data):
    at = data.draw(st.integers(0, len(export) - 1))
    line = data.draw(damaged_text(export[at]) | damaged_json(json.loads(export[at])).map(lambda v: encode(v).decode()))
    with no_hang():
        found = verify_export("export", "\n".join([*export[:at], line, *export[at + 1 :]]), None)
    assert found.model_dump_json()
    assert not found.ok or line.strip() == export[at]


@cases(20)
@given(data=st.data())
def test_anyone_can_seal_an_export_so_any_entry_in_it_gives_a_verdict(sqlite_shop, export, data):
    """With no key given, a seal proves only that an export agrees with itself."""
    lines = [json.loads(line) for line in export]
    spoilt = data.draw(st.sampled_from([line for line in lines if "entry" in line]))
    spoilt["entry"] = encode(data.draw(damaged_json(json.loads(spoilt["entry"])))).decode()
    for line in lines:
        if "seal" in line:
            sealed, previous = line, None
        elif "entry" in line:
            entry = json.loads(line["entry"])
            line["entry"] = encode(entry if line is spoilt else entry | {"prev": previous}, sort_keys=True).decode()
            previous = digest(line["entry"].encode())
            head = unseal(sealed["seal"], "")[0].model_copy(update={"hash": previous})
            sealed["seal"] = seal(head, sqlite_shop.services.keys.signer())
    with no_hang():
        assert verify_export("export", b"\n".join(map(encode, lines)).decode(), None).model_dump_json()


@pytest.fixture
def proofs(sqlite_shop):
    sqlite_shop.users.add(name="clerk")
    return sqlite_shop.cli("keys", "public").text, sqlite_shop.cli("keys", "checkpoint").text


@cases(5)
@given(data=st.data())
def test_a_key_or_a_checkpoint_is_read_or_refused(sqlite_shop, proofs, data):
    pem, checkpoint = proofs
    outcome(from_pem, saved(data.draw(damaged_text(pem))).decode(errors="replace"), "key.pem")

    edited = data.draw(damaged_json(json.loads(checkpoint)))
    sqlite_shop.write("checkpoint.json", encode(edited))
    found = outcome(sqlite_shop.verify, checkpoint=str(sqlite_shop.root / "checkpoint.json"))
    assert not (found and found.ok) or edited == json.loads(checkpoint)


def contents_of(backup):
    with unpacked(backup) as (contents, stores, key):
        return contents, [each.read_bytes() for each in stores.values()], key


@pytest.fixture
def backup(sqlite_world):
    sqlite_world.users.add(name="clerk")
    sqlite_world.call("project.backup", file=str(path := sqlite_world.root / "backup.zip"), private_key=True)
    return path.read_bytes(), contents_of(path)


@cases(10)
@given(data=st.data())
def test_a_damaged_backup_gives_what_was_saved_or_is_refused(sqlite_world, backup, data):
    archive, expected = backup
    edge = data.draw(st.sampled_from([0, len(archive) - 260]))  # Most of a ZIP's structure is at its end.
    damaged = sqlite_world.write("damaged.zip", archive[:edge] + data.draw(damaged_bytes(archive[edge:])))
    assert outcome(contents_of, damaged) in (expected, None)


def scores(tx):
    reader = Indexes().open(tx, INDEX)
    return bm25(reader.postings(query_terms("leave policy 17 假期")), reader.lengths, reader.live).tolist()


@pytest.fixture
def undamaged(sqlite_world):
    with sqlite_world.tx() as tx:
        for texts in (["leave policy", "order 17"], ["假期", "leave", ""], ["policy 17", "leave"]):
            INDEX.add(tx, analyse(texts))
        return scores(tx)


@cases(20)
@given(data=st.data())
def test_damaged_postings_give_the_same_scores_or_are_refused(sqlite_world, undamaged, data):
    with sqlite_world.tx() as tx, tx.connection.begin_nested() as damage:
        pages = tx.execute(select(search_pages).order_by(search_pages.c.content)).all()
        page, other = (pages[data.draw(st.integers(0, len(pages) - 1))] for _ in range(2))
        changes = st.one_of(
            (damaged_bytes(page.content) | st.just(other.content)).map(
                lambda content: search_pages.update().where(search_pages.c.id == page.id).values(content=content)
            ),
            damaged_text(INDEX.head(tx).listing).map(lambda text: search_indexes.update().values(segments=text)),
            st.integers(-1, 9).map(lambda size: search_indexes.update().values(size=size)),
        )
        tx.execute(data.draw(changes))
        with suppress(Corrupt), no_hang():
            assert scores(tx) == undamaged
        damage.rollback()
