import dataclasses
import os
import subprocess
import sys

import pytest

from counterfoil.context.discovery import discover
from counterfoil.context.file_reader import MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES
from counterfoil.context.instructions import MAX_IMPORT_DEPTH
from counterfoil.kernel.errors import Invalid
from counterfoil.project.folder import Folder


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


def found(root, files=None, working=""):
    for name, content in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return discover(dataclasses.replace(Folder.find(root), working=root / working))


def paths(discovered):
    return [instructions.path for instructions in discovered.instructions]


def refusal(root, files=None):
    with pytest.raises(Invalid) as refused:
        found(root, files)
    return refused.value


def skill(root, text):
    discovered = found(root, {"skills/refunds/SKILL.md": text})
    return discovered.skills[0], " ".join(discovered.warnings)


def test_instructions_are_gathered_from_the_root_down_in_any_letter_case(root):
    files = {"CLAUDE.md": "b", "AGENTS.md": "a", "x/agents.MD": "c", "x/y/Claude.md": "d", "z/AGENTS.md": "aside"}

    discovered = found(root, files | {"x/y/deeper/AGENTS.md": "below", "../AGENTS.md": "above"}, working="x/y")

    assert [instructions.text for instructions in discovered.instructions] == ["a", "b", "c", "d"]
    assert (discovered.files, discovered.bytes, discovered.warnings) == (4, 4, ())


def test_an_import_is_relative_to_its_importer_and_appears_once_despite_diamonds_and_cycles(root):
    files = {
        "AGENTS.md": "See @docs/a.md and @docs/b.md.",
        "docs/a.md": "A @shared.md",
        "docs/b.md": "B @./shared.md",
        "docs/shared.md": "Shared @../AGENTS.md",
        "shared.md": "The wrong one",
    }
    assert paths(found(root, files)) == ["AGENTS.md", "docs/a.md", "docs/shared.md", "docs/b.md"]


def test_a_claude_md_that_only_points_at_agents_md_adds_nothing(root):
    assert paths(found(root, {"AGENTS.md": "Be kind.", "CLAUDE.md": "@AGENTS.md\n"})) == ["AGENTS.md"]
    (root / "CLAUDE.md").unlink()
    (root / "CLAUDE.md").symlink_to("AGENTS.md")
    assert paths(found(root)) == ["AGENTS.md"]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("- rules: @README, then more", "README"),
        ("> (see @docs/__init__.md)", "docs/__init__.md"),
        ("@my\\ notes.md", "my notes.md"),
        ("# @a.md#part", "a.md"),
        ("<rules>\n@a.md\n</rules>", "a.md"),
        ("```\ncode\n```\n@a.md", "a.md"),
        ("A stray ` tick\n\n@a.md and `code`", "a.md"),
        ("@caf\u00e9.md", "cafe\u0301.md"),
    ],
)
def test_imports_are_found_as_people_write_them(root, written, name):
    assert found(root, {"AGENTS.md": written, name: "Imported"}).instructions[-1].text == "Imported"


@pytest.mark.parametrize(
    "text",
    [
        "`see @a.md `",
        "``x ` @a.md ``",
        "```python\n@a.md\n```",
        "~~~\n@a.md\n~~~",
        "````\n```\n@a.md\n```\n````",
        "- item\n\n  ```\n  @a.md\n  ```",
        "Code:\n\n    @a.md",
        "<!--\n\n@a.md\n-->",
        "Write to help@a.md",
        "Ask @alice, use @pytest.fixture and @types/node @ noon",
        "@" + "long" * 2000,
    ],
    ids=lambda text: text[:20],
)
def test_code_addresses_mentions_and_decorators_are_only_text(root, text):
    discovered = found(root, {"AGENTS.md": text, "a.md": "Imported"})
    assert ([instructions.text for instructions in discovered.instructions], discovered.warnings) == ([text], ())


@pytest.mark.parametrize("written", ["gone.md", "./gone", "src/gone.py", "../gone.md"])
def test_a_missing_import_is_a_warning(root, written):
    warning = f"AGENTS.md imports @{written}, but there is no such file."
    assert found(root, {"AGENTS.md": f"Read @{written}."}).warnings == (warning,)


@pytest.mark.parametrize("written", ["../outside.md", "{outside}", "~/outside.md", "link.md", "up/outside.md"])
def test_an_import_from_outside_the_project_is_refused(root, monkeypatch, written):
    monkeypatch.setenv("HOME", str(root.parent))
    (root / "link.md").symlink_to("../outside.md")
    (root / "up").symlink_to("..")
    files = {"../outside.md": "x", "AGENTS.md": "@" + written.format(outside=root.parent / "outside.md")}
    assert refusal(root, files).code == "outside_project"


@pytest.mark.parametrize(("link", "target"), [("CLAUDE.md", "../away/a/SKILL.md"), ("skills", "../away")])
def test_a_link_that_leaves_the_project_is_refused(root, link, target):
    (root / link).symlink_to(target)
    assert refusal(root, {"../away/a/SKILL.md": "x"}).code == "outside_project"


@pytest.mark.parametrize("name", [".mcp.json", ".counterfoil/keys/signing", "policy/hooks.json", "counterfoil.toml"])
@pytest.mark.parametrize("route", ["import", "link", "skill"])
def test_files_that_hold_secrets_never_reach_a_prompt(root, name, route):
    found(root, {name: "{}", "counterfoil.toml": 'hooks.file = "policy/hooks.json"', "skills/a/notes": ""})
    if route == "import":
        (root / "AGENTS.md").write_text(f"@skills/../{name}")
    else:
        (root / {"link": "AGENTS.md", "skill": "skills/a/SKILL.md"}[route]).symlink_to(root / name)
    assert refusal(root).code == "private_file"


def test_link_loops_and_pipes_are_skipped_with_a_warning(root):
    (root / "AGENTS.md").symlink_to("AGENTS.md")
    (root / "skills").symlink_to("skills")
    os.mkfifo(root / "CLAUDE.md")
    discovered = found(root)
    assert (discovered.instructions, len(discovered.warnings)) == ((), 2)


def test_each_limit_allows_exactly_what_it_states(root):
    chain = {"AGENTS.md": "x @1.md"} | {f"{n}.md": f"x @{n + 1}.md" for n in range(1, MAX_IMPORT_DEPTH + 1)}
    assert found(root, chain).files == MAX_IMPORT_DEPTH + 1
    assert refusal(root, {f"{MAX_IMPORT_DEPTH + 1}.md": "x"}).code == "imports_too_deep"

    assert found(root, {"AGENTS.md": ("x" * MAX_FILE_BYTES).encode("utf-16")}).bytes == MAX_FILE_BYTES
    for size in (MAX_FILE_BYTES + 1, MAX_FILE_BYTES * 10):
        assert f"{MAX_FILE_BYTES:,} bytes" in refusal(root, {"AGENTS.md": "x" * size}).message

    many = {f"{n}.md": "x" for n in range(1, MAX_FILES)}
    assert found(root, many | {"AGENTS.md": " ".join(f"@{name}" for name in many)}).files == MAX_FILES
    assert f"{MAX_FILES} files" in refusal(root, {"CLAUDE.md": "x"}).message

    large = {f"{n + 1}.md": "x" * MAX_FILE_BYTES for n in range(MAX_TOTAL_BYTES // MAX_FILE_BYTES)}
    assert f"{MAX_TOTAL_BYTES:,} bytes" in refusal(root, large).message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_the_result_does_not_depend_on_how_or_where_files_were_saved(root, encoding):
    files = {
        "AGENTS.md": "Règles du café, à lire dès le début :\n@a.md\n",
        "a.md": "One\nTwo\n",
        "skills/a/SKILL.md": "---\nname: a\ndescription: >\n  Vérifiez le numéro\n  dès la réponse.\n---\nBody\n",
    }
    (elsewhere := root.parent / "elsewhere").mkdir()
    saved = {name: f"\n{text}\n".replace("\n", "\r\n").encode(encoding) for name, text in files.items()}
    assert found(elsewhere, saved) == found(root, files)


@pytest.mark.parametrize(
    ("written", "description", "warning"),
    [
        (">-\n  Refund an\n  order.", "Refund an order.", ""),
        ('"Refunds: all \\"kinds\\""', 'Refunds: all "kinds"', ""),
        ("no", "no", ""),
        ("Use when: a customer\n  asks\nlicense: MIT", "Use when: a customer asks", "not valid YAML"),
        ("[beta] Refunds", "[beta] Refunds", "not valid YAML"),
        ("Refunds\nversion: 2\nmetadata:\n  a: b", "Refunds", "ignored (version)"),
        ("x" * 1100, "x" * 1100, "1,024 characters"),
        ("", "Title", "no description"),
        ("!!python/object/apply:os.getpid []", "Title", "no description"),
        ("Refunds\nmetadata: " + "[" * 600, "Refunds", "not valid YAML"),
    ],
    ids=lambda text: text[:12],
)
def test_front_matter_loads_as_people_write_it(root, written, description, warning):
    loaded, warnings = skill(root, f"---\nname: 'refunds'\ndescription: {written}\n---\n\n# Title\n---\nMore\n")
    assert (loaded.name, loaded.description, loaded.body) == ("refunds", description, "# Title\n---\nMore")
    assert warning in warnings if warning else not warnings


def test_a_skill_with_no_name_and_a_long_body_loads_whole(root):
    loaded, warnings = skill(root, "---\ndescription: Refunds\n---\n" + "x" * 74_000)
    assert (loaded.name, len(loaded.body)) == ("refunds", 74_000)
    assert "no name" in warnings
    assert "74,000 characters" in warnings


def test_an_alias_bomb_is_never_expanded(root):
    levels = "".join(f"k{n}: &k{n} {{<<: [{', '.join([f'*k{n - 1}'] * 9)}]}}\n" for n in range(1, 40))
    loaded, _ = skill(root, f"---\nk0: &k0 {{a: b}}\n{levels}description: *k39\n---\nBody")
    assert loaded.description == "Body"


@pytest.mark.parametrize("text", ["---\nname: a\nBody", "---\nname: " + "a" * 20_000 + "\n---"], ids=["open", "huge"])
def test_front_matter_that_cannot_be_read_is_named(root, text):
    assert "skills/a/SKILL.md" in refusal(root, {"skills/a/SKILL.md": text}).message


def test_skills_come_from_three_places_and_only_a_link_may_repeat_one(root):
    found(root, {"skills/c/SKILL.md": "C", ".agents/skills/b/skill.md": "B", ".claude/skills/a/SKILL.md": "A"})
    (root / ".claude/skills/c").symlink_to("../../skills/c")
    assert [loaded.body for loaded in found(root, {"skills/README.md": "x"}).skills] == ["A", "B", "C"]

    message = refusal(root, {"skills/a/SKILL.md": "Another"}).message
    assert message == "Two skills are called 'a': skills/a/SKILL.md and .claude/skills/a/SKILL.md."


def test_no_parser_is_imported_until_a_file_needs_it(root):
    (root / "AGENTS.md").write_text("Be kind.")
    program = (
        "import sys; from counterfoil.context.discovery import Folder, discover; discover(Folder.find());"
        "print({'yaml', 'markdown_it'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True) == "set()\n"
