import itertools
import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from counterfoil import Corrupt
from counterfoil.search.analyzer import Analyzer, query_terms
from counterfoil.search.index_reader import Reader
from counterfoil.search.index_writer import Index
from counterfoil.search.posting_blocks import analyse
from counterfoil.search.ranking import bm25
from counterfoil.search.tables import search_pages

INDEX = Index("default", "notes")
WORDS = ["refund", "refunds", "leave", "policy", "假期", "order", "17", "manager"]
texts = st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join)
_names = itertools.count()


def add(world, *added, index=INDEX):
    with world.tx() as tx:
        return index.add(tx, analyse(added))


def scores(world, query, index=INDEX):
    with world.services.store.read() as tx:
        reader = world.services.indexes.open(tx, index)
        found = bm25(reader.postings(query_terms(query)), reader.lengths, reader.live)
    return {row: score for row, score in enumerate(found.tolist()) if score}


def textbook_bm25(rows, query):
    bags = {row: Counter(np.frombuffer(Analyzer().packed(text), "<u8").tolist()) for row, text in rows.items()}
    found = Counter()
    for term in query_terms(query):
        holders = [row for row, bag in bags.items() if term in bag]
        for row in holders:
            relative = bags[row].total() * len(bags) / sum(bag.total() for bag in bags.values())
            idf = math.log(1 + (len(bags) - len(holders) + 0.5) / (len(holders) + 0.5))
            found[row] += idf * bags[row][term] * 2.2 / (bags[row][term] + 1.2 * (0.25 + 0.75 * relative))
    return dict(found)


@settings(max_examples=12)
@given(steps=st.lists(st.lists(texts, max_size=3) | st.sets(st.integers(0, 40), max_size=4), min_size=15, max_size=30))
def test_any_history_of_writes_scores_as_the_textbook_does_on_what_is_left(world, steps):
    index, rows = Index("default", f"history {next(_names)}"), {}
    for step in steps:
        if isinstance(step, list):
            rows.update(zip(add(world, *step, index=index), step, strict=True))
        else:
            with world.tx() as tx:
                index.remove(tx, step)
            rows = {row: text for row, text in rows.items() if row not in step}

        assert scores(world, "refund 假期 17", index) == pytest.approx(textbook_bm25(rows, "refund 假期 17"))


@given(rows=st.lists(st.tuples(texts, st.booleans()), max_size=20), query=texts)
def test_rows_that_are_not_visible_change_no_digit_of_a_score(rows, query):
    visible = np.array([shown for _, shown in rows], bool)
    whole, alone = Reader.of(text for text, _ in rows), Reader.of(text for text, shown in rows if shown)

    among = bm25(whole.postings(query_terms(query)), whole.lengths, visible)

    assert among[visible].tolist() == bm25(alone.postings(query_terms(query)), alone.lengths, alone.live).tolist()
    assert not among[~visible].any()


def test_rows_added_one_at_a_time_end_up_in_few_segments(sqlite_world):
    with sqlite_world.tx() as tx:
        for number in range(400):
            INDEX.add(tx, analyse([f"note {number} about leave"]))
        assert len(INDEX.head(tx).segments()) < 20

    assert list(scores(sqlite_world, "399")) == [399]
    assert len(scores(sqlite_world, "leave")) == 400


@pytest.mark.parametrize("how", ["remove", "clear"])
def test_no_page_holds_a_term_of_a_removed_row(world, how):
    add(world, *[f"filler {number}" for number in range(3000)], "zyxwvut filler")
    hashes = [term.to_bytes(8, "little") for term in query_terms("zyxwvut")]

    def stored():
        with world.tx() as tx:
            return b"".join(tx.execute(select(search_pages.c.content)).scalars())

    assert all(hashed in stored() for hashed in hashes)
    with world.tx() as tx:
        INDEX.remove(tx, [3000]) if how == "remove" else INDEX.clear(tx)

    assert not any(hashed in stored() for hashed in hashes)
    assert add(world, "next") == range(3001, 3002)


def test_a_warm_cache_follows_other_processes_that_write_at_once(world):
    add(world, "shared first")
    assert list(scores(world, "shared")) == [0]
    program = """if True:
        import sys, counterfoil
        from counterfoil.search.posting_blocks import analyse
        from counterfoil.search.index_writer import Index
        index = Index("default", "notes")
        with counterfoil.open(sys.argv[1]) as project:
            for number in range(20):
                with project._services.store.write() as tx:
                    index.add(tx, analyse([f"shared {sys.argv[2]}"]))
                    index.remove(tx, [0])
    """

    writers = [subprocess.Popen([sys.executable, "-c", program, world.root, name]) for name in ("left", "right")]

    assert [writer.wait(120) for writer in writers] == [0, 0]
    assert list(scores(world, "shared")) == list(range(1, 41))
    assert len(scores(world, "left")) == len(scores(world, "right")) == 20


def test_what_a_rolled_back_transaction_read_is_not_served_later(world):
    def add_read_and_fail():
        with world.tx() as tx:
            INDEX.add(tx, analyse(["abandoned"]))
            world.services.indexes.open(tx, INDEX).postings(query_terms("abandoned"))
            raise RuntimeError

    with pytest.raises(RuntimeError):
        add_read_and_fail()
    add(world, "kept")

    assert scores(world, "abandoned") == {}
    assert list(scores(world, "kept")) == [0]


def test_a_changed_page_is_refused_and_the_index_can_still_be_cleared(world):
    add(world, "leave policy")
    with world.tx() as tx:
        tx.execute(search_pages.update().where(search_pages.c.id.like("%.0")).values(content=b"not a page"))

    with pytest.raises(Corrupt):
        scores(world, "leave")
    with world.tx() as tx:
        INDEX.clear(tx)
    assert scores(world, "leave") == {}
