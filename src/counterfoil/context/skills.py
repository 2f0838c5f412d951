"""Skills in the Agent Skills format. One that departs from the specification still loads, with a warning."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from counterfoil.context.file_reader import FileReader, trimmed
from counterfoil.context.sources import Skill
from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.jsontext import well_formed

SKILL_FOLDERS = ("skills", ".agents/skills", ".claude/skills")
MAX_FRONT_MATTER_BYTES = 16 * 1024

_KEYS = {"name", "description", "license", "compatibility", "metadata", "allowed-tools"}
_NAME = re.compile(r"(?=.{1,64}$)[^\W_]+(-[^\W_]+)*")
_LONGEST_DESCRIPTION = 1024
_LONGEST_BODY = 20_000  # About the 5,000 tokens that the specification recommends.
_OPENING = re.compile(r"---[ \t]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:|#).*)*)", re.MULTILINE)


def find_skills(reading: FileReader) -> tuple[Skill, ...]:
    folders: dict[Path, str] = {}
    for place in SKILL_FOLDERS:
        for folder in reading.entries(reading.root / place):
            if not folder.name.startswith("."):
                for path in reading.files_called("SKILL.md", folder):
                    folders.setdefault(path, reading.name(folder).rpartition("/")[2])
    skills: dict[str, Skill] = {}
    for path, folder_name in folders.items():
        skill = _load(reading, path, unicodedata.normalize("NFC", folder_name))
        if (first := skills.setdefault(skill.name, skill)) is not skill:
            message = f"Two skills are called '{skill.name}': {first.path} and {skill.path}."
            raise Invalid("duplicate_skill", message, "Rename or remove one of them.")
    return tuple(skills[name] for name in sorted(skills))


def _load(reading: FileReader, real: Path, folder_name: str) -> Skill:
    path = reading.name(real)
    front_matter, body = _split(reading.text(real), path)
    fields = _as_yaml(front_matter)
    if fields is None:
        reading.warnings.append(f"{path}: its front matter is not valid YAML, so it was read key by key.")
        fields = _key_by_key(front_matter)
    skill = Skill(
        name=unicodedata.normalize("NFC", " ".join(fields.get("name", "").split())) or folder_name,
        description=fields.get("description") or body.partition("\n")[0].lstrip("# ")[:_LONGEST_DESCRIPTION],
        path=path,
        body=body,
    )
    reading.warnings.extend(f"{path}: {departure}." for departure in _spec_violations(skill, fields, folder_name))
    return skill


def _split(text: str, path: str) -> tuple[str, str]:
    opening = _OPENING.match(text)
    closing = _CLOSING.search(text, opening.end()) if opening else None
    if not opening:
        return "", text
    if not closing:
        raise Invalid("invalid_skill", f"The front matter of {path} never ends.", "Put a line of --- after it.")
    front_matter = text[opening.end() : closing.start()]
    if len(front_matter.encode()) > MAX_FRONT_MATTER_BYTES:
        message = f"The front matter of {path} is larger than {MAX_FRONT_MATTER_BYTES:,} bytes."
        raise Invalid("invalid_skill", message, "Move the detail into the skill's body.")
    return front_matter, trimmed(text[closing.end() :])


def _as_yaml(front_matter: str) -> dict[str, str] | None:
    """The top-level keys, with the text of each scalar. Nothing is constructed, so no alias or tag is expanded."""
    import yaml

    try:
        root = yaml.compose(front_matter, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return None
    if not isinstance(root, yaml.MappingNode):
        return {} if root is None else None
    return {
        well_formed(key.value): well_formed(value.value).strip() if isinstance(value, yaml.ScalarNode) else ""
        for key, value in root.value
        if isinstance(key, yaml.ScalarNode)
    }


def _key_by_key(front_matter: str) -> dict[str, str]:
    """Most often an unquoted colon in one value has spoilt the YAML. That value is taken as it is written."""
    fields: dict[str, str] = {}
    for entry in _ENTRY.finditer(front_matter):
        fields |= _as_yaml(entry[0]) or {entry[1]: " ".join(entry[2].split())}
    return fields


def _spec_violations(skill: Skill, fields: dict[str, str], folder_name: str) -> Iterator[str]:
    if not fields.get("name"):
        yield f"it has no name, so it takes its folder's, '{folder_name}'"
    elif skill.name != folder_name:
        yield f"its name, '{skill.name}', is not that of its folder"
    if not _NAME.fullmatch(skill.name) or skill.name != skill.name.lower():
        yield "a name should be at most 64 lower-case letters, digits and single hyphens"
    if not fields.get("description"):
        yield "it has no description in plain text, so its first line is used"
    if len(skill.description) > _LONGEST_DESCRIPTION:
        yield f"its description is longer than the {_LONGEST_DESCRIPTION:,} characters that the specification allows"
    if len(skill.body) > _LONGEST_BODY:
        yield f"its body, at {len(skill.body):,} characters, is longer than the specification recommends"
    if extra := sorted(set(fields) - _KEYS):
        yield f"keys that are not in the specification are ignored ({', '.join(extra)})"
