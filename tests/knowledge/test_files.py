import json
import os
import unicodedata

import pytest

from counterfoil import Invalid
from counterfoil.knowledge import ingestion
from counterfoil.knowledge.contract import MAX_FILE_BYTES, MAX_QUERY_CHARACTERS
from counterfoil.knowledge.formats import process
from tests.support.knowledge import found, lines


@pytest.fixture
def world(sqlite_world):
    return sqlite_world


def listed(world):
    return {each.document: each.allow for each in world.knowledge.list().items}


def test_adding_a_folder_again_reads_only_what_changed_and_keeps_permissions(world, monkeypatch):
    for name in ("same", "changed", "gone"):
        world.write(f"docs/{name}.md", f"{name} text")
    world.knowledge.add("docs", allow=["group:hr"])
    world.write("docs/changed.md", "fresh text")
    world.write("docs/new.md", "new text")
    (world.root / "docs/gone.md").unlink()
    read, parsed = process.read, []
    monkeypatch.setattr(process, "read", lambda name, *rest: parsed.append(name) or read(name, *rest))

    again = world.knowledge.add("docs")

    assert (again.added, again.updated, again.unchanged, again.removed) == (1, 1, 1, 0)
    assert parsed == ["docs/changed.md", "docs/new.md"]
    assert listed(world) == {f"docs/{name}.md": ["group:hr"] for name in ("same", "changed", "gone")} | {
        "docs/new.md": []
    }
    assert world.knowledge.add("docs", allow=["everyone"], prune=True).removed == 1
    assert listed(world) == {f"docs/{name}.md": ["everyone"] for name in ("same", "changed", "new")}


def test_prune_removes_only_files_that_are_gone_from_the_paths_given(world):
    for name in ("docs/gone.md", "docs/broken.md", "docs-old/gone.md", "docs/.named.md"):
        world.write(name, "text")
    world.knowledge.add(["docs", "docs-old", "docs/.named.md"])
    world.knowledge.upload(document="docs/uploaded.md", text="text")
    (world.root / "docs/gone.md").unlink()
    (world.root / "docs-old/gone.md").unlink()
    world.write("docs/broken.md", b"\0\1\2\3\0\0\0")

    assert world.knowledge.add("docs", prune=True).removed == 1
    assert set(listed(world)) == {"docs/broken.md", "docs-old/gone.md", "docs/.named.md", "docs/uploaded.md"}
    with pytest.raises(Invalid, match="dcos"):
        world.knowledge.add("dcos", prune=True)


def test_a_folder_as_people_really_have_it(world, tmp_path):
    decomposed = unicodedata.normalize("NFD", "docs/café menu.txt")
    for name in ("docs/README.MD", decomposed, "docs/~$draft.docx", "docs/.git/notes.md", "docs/logo.png"):
        world.write(name, "words")
    (tmp_path / "private.txt").write_text("words")
    (world.root / "docs/loop").symlink_to(world.root / "docs")
    (world.root / "docs/outside.txt").symlink_to(tmp_path / "private.txt")

    ran = world.cli("knowledge", "add", "docs", "--json")

    assert (ran.status, ran.json["ignored"]) == (0, 1)
    assert set(listed(world)) == {"docs/README.MD", "docs/café menu.txt"}
    assert world.knowledge.show(decomposed).title == "café menu"
    assert ran.json["warnings"] == ["docs/outside.txt leads out of the folder. To add it, name it."]


def test_a_file_has_one_id_however_its_path_is_spelled(world, tmp_path, monkeypatch):
    world.write("docs/a.md", "words")
    (tmp_path / "link").symlink_to(world.root)
    monkeypatch.chdir(tmp_path)

    for spelling in ("docs/", "./docs/../docs/a.md", world.root / "docs", "project/docs", "link/docs/a.md"):
        world.knowledge.add(spelling)

    assert list(listed(world)) == ["docs/a.md"]


def test_each_file_that_cannot_be_read_is_named_and_the_rest_are_added(world):
    world.write("docs/good.md", "words")
    for name in ("bad.pdf", "bad.docx", "old.ppt"):
        world.write(f"docs/{name}", b"not what it seems")
    os.truncate(world.write("docs/huge.txt", b""), MAX_FILE_BYTES + 1)
    os.mkfifo(world.root / "docs/pipe.txt")
    (world.root / "docs/self.md").symlink_to("self.md")
    world.write(os.fsdecode(b"docs/\xff.md"), "words")

    ran = world.cli("knowledge", "add", "docs", "--json")

    assert (ran.status, list(listed(world))) == (1, ["docs/good.md"])
    assert {each["source"][5:]: each["code"] for each in ran.json["skipped"]} == {
        **dict.fromkeys(["bad.pdf", "bad.docx", "pipe.txt", "self.md"], "unreadable_file"),
        "old.ppt": "unsupported_format",
        "huge.txt": "file_too_large",
        "\ufffd.md": "invalid_name",
    }
    assert "docs/huge.txt is larger than 256 MiB" in world.cli("knowledge", "add", "docs").stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_or_an_import_saved_another_way_is_the_same_document(world, encoding):
    text = "# Café\n\nOuvert dès neuf heures, même en été.\n"
    line = json.dumps(
        {"_id": "x", "text": "Vérifiez le numéro dès que le client a reçu sa réponse."}, ensure_ascii=False
    )
    world.knowledge.add(world.write("a.md", text))
    world.knowledge.import_(world.write("a.jsonl", line))

    assert world.knowledge.add(world.write("a.md", text.replace("\n", "\r\n").encode(encoding))).unchanged == 1
    assert world.knowledge.import_(world.write("a.jsonl", f"\r\n{line}\r\n\r\n".encode(encoding))).unchanged == 1


def test_an_import_names_each_bad_line_loads_the_rest_and_can_be_run_again(world, monkeypatch):
    monkeypatch.setattr(ingestion, "BATCH_DOCUMENTS", 3)
    world.write(
        "in.jsonl",
        rb"""{"_id": "a", "title": "Leave", "text": "first", "metadata": {}}
        {"_id": "b", "text": "cut off
        ["not", "an", "object"]
        {"_id": "c"}
        {"_id": "d", "text": "t", "allow": ["managers"]}
        {"_id": "e", "text": "t", "owner": "ann"}
        {"_id": "f", "text": "t", "allow": ["user:nobody"]}
        {"_id": 7, "text": "nul \u0000 and \ud800", "allow": []}
        {"_id": "a", "title": "Leave", "text": "second"}
        {"_id": "g", "title": "Only a title", "text": "", "allow": "group:hr"}
        """,
    )

    ran = world.cli("knowledge", "import", "in.jsonl", "--allow", "everyone", "--json")
    world.knowledge.import_("in.jsonl")

    assert ran.status == 1
    assert [each["source"] for each in ran.json["skipped"]] == [f"in.jsonl, line {n}" for n in range(2, 8)]
    assert listed(world) == {"a": ["everyone"], "7": [], "g": ["group:hr"]}
    assert [found(world, word) for word in ("first", "second", "nul", "title")] == [[], ["a"], ["7"], ["g"]]


def test_a_file_that_is_not_json_lines_at_all_is_given_up_on(world):
    result = world.knowledge.import_(world.write("table.csv", "a,b\n" * 50_000))

    assert (len(result.skipped), len(result.warnings)) == (1000, 1)


def test_progress_is_reported(world):
    events = []
    for name in "abc":
        world.write(f"docs/{name}.md", "words")

    world.observed_by(events.append).knowledge.add("docs")

    assert [(event.done, event.total) for event in events] == [(0, 3), (1, 3), (2, 3)]


@pytest.mark.parametrize("query", ["C++", '"unclosed', "a AND", "-", "🙂", "the of", "", "\udcff", "x " * 5000])
def test_any_query_is_plain_text(world, query):
    world.knowledge.import_(lines(world, [{"_id": "a", "text": "C++ and the rest"}]))

    assert world.cli("knowledge", "search", "--json", "--", query).status == 0
    assert world.cli("ask", "--", query).status == 0


def test_a_query_past_the_limit_is_refused(world):
    ran = world.cli("knowledge", "search", "x" * (MAX_QUERY_CHARACTERS + 1))

    assert (ran.status, str(MAX_QUERY_CHARACTERS) in ran.stderr) == (2, True)


def test_the_commands_tell_a_person_what_happened_and_no_document_drives_the_terminal(world):
    assert "Nothing" in world.cli("knowledge", "search", "leave").text
    assert list(world.root.iterdir()) == []
    world.write("leave.md", "# Leave \x1b[2J\n\nEveryone has 25 days.\x1b]0;x\x07\n")

    said = [
        world.cli("knowledge", *command.split()).text
        for command in (
            "add leave.md",
            "search days",
            "share leave.md --allow everyone",
            "show leave.md",
            "list",
            "check",
            "remove leave.md",
        )
    ]

    expected = [
        "1 added",
        "lines 1-3",
        "operator (owner), everyone",
        "25 days",
        "leave.md",
        "agrees",
        "Removed leave.md",
    ]
    assert [phrase in text for phrase, text in zip(expected, said, strict=True)] == [True] * 7
    assert "\x1b" not in "".join(said)


def test_a_field_counts_however_a_spreadsheet_headed_it(sqlite_world):
    records = [
        {"ID": "a", "Title ": "Leave", "TEXT": "t", "Allow": ["everyone"]},
        {"_id": "b", "text": "t", "ACL": ["user:ann"]},
        {"_id": "c", "text": "t", "Text": "u"},
    ]

    result = sqlite_world.knowledge.import_(lines(sqlite_world, records))

    assert (listed(sqlite_world), found(sqlite_world, "leave")) == ({"a": ["everyone"]}, ["a"])
    assert [each.code for each in result.skipped] == ["invalid_line"] * 2


def test_the_longest_id_access_list_and_query_are_taken_and_no_longer_ones(world):
    unpacked = "".join(chr(0x20000 + number * 7919 % 40_000) for number in range(256))  # It does not compress.
    groups = [f"group:g{number}" for number in range(1001)]
    records = [(unpacked, groups[:-1]), (unpacked + "x", []), ("b", groups)]

    path = lines(world, [{"_id": id, "text": "leave", "allow": allow} for id, allow in records])
    result = world.knowledge.import_(path, collection=unpacked[:255])

    assert (len(result.skipped), found(world, "leave".ljust(10_000))) == (2, [unpacked])
    with pytest.raises(Invalid, match="10000"):
        found(world, "leave".ljust(10_001))


@pytest.mark.parametrize(
    ("limit", "encoding", "code"),
    [("MAX_LINE_CHARACTERS", "utf-8", "line_too_long"), ("MAX_RECODED_BYTES", "utf-16", "file_too_large")],
)
def test_an_import_is_read_at_each_limit_and_refused_just_past_it(sqlite_world, monkeypatch, limit, encoding, code):
    path = sqlite_world.write("in.jsonl", data := '{"_id": "a", "text": "t"}'.encode(encoding))
    monkeypatch.setattr(f"counterfoil.project.line_reader.{limit}", len(data))
    assert sqlite_world.knowledge.import_(path).added == 1

    monkeypatch.setattr(f"counterfoil.project.line_reader.{limit}", len(data) - 1)
    with pytest.raises(Invalid) as refusal:
        sqlite_world.knowledge.import_(path)
    assert refusal.value.code == code
