"""Reads .mcp.json. An entry is checked, and its variables expanded, only when its server is used."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from counterfoil.kernel import jsontext
from counterfoil.kernel.contract import View, problems
from counterfoil.kernel.digests import digest, json_digest
from counterfoil.kernel.env_variables import Secrets
from counterfoil.kernel.errors import Invalid, suggest
from counterfoil.kernel.text import decode_text
from counterfoil.project.folder import Folder

CONFIG_FILE = ".mcp.json"

_URL = re.compile(r"https?://[^\s/?#]+\S*")
_HEADER = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+\n[ -~]*")


@dataclass(frozen=True, repr=False)
class Program:
    command_line: tuple[str, ...]
    env: dict[str, str]
    cwd: Path


@dataclass(frozen=True, repr=False)
class Endpoint:
    url: str
    headers: dict[str, str]


@dataclass(frozen=True)
class Server:
    """An entry with its variables filled in. Two that are equal can share a connection."""

    name: str
    digest: str
    address: Program | Endpoint
    secrets: Secrets = field(compare=False)

    def __str__(self) -> str:
        return f"The MCP server '{self.name}'"


class _Entry(View):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp"] | None = None
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = Field(default_factory=dict)
    disabled: bool = False


def config_digest(folder: Folder) -> str | None:
    """Of the whole file, or `None` if there is none. A broken file has a digest too, since no agent may need it."""
    data = None
    try:
        data = folder.read_bytes(CONFIG_FILE)
        return None if data is None else json_digest(jsontext.decode(decode_text(data, CONFIG_FILE)))
    except (Invalid, jsontext.BadJson):
        return digest(data or b"")


def entry_digest(folder: Folder, name: str) -> str | None:
    entries = _entries(folder)
    return json_digest(entries[name]) if name in entries else None


def load_server(folder: Folder, name: str) -> Server:
    entries = _entries(folder)
    if name not in entries:
        raise Invalid("unknown_mcp_server", f"{CONFIG_FILE} has no server called '{name}'.", suggest(name, entries))
    if not isinstance(entries[name], dict):
        raise _invalid(name, "it is not an object")
    try:
        entry = _Entry.model_validate(entries[name])
    except ValidationError as error:
        raise _invalid(name, problems(error)) from None
    if entry.disabled:
        raise _invalid(name, "it is marked as disabled")
    secrets = Secrets()
    return Server(name, json_digest(entries[name]), _address(name, entry, folder.root, secrets), secrets)


def _address(name: str, entry: _Entry, root: Path, secrets: Secrets) -> Program | Endpoint:
    def expand(text: str) -> str:
        secrets.add(expanded := secrets.expand(text, f"The MCP server '{name}'"))
        return expanded

    if entry.type == "stdio" or (entry.type is None and not entry.url):
        if not entry.command:
            raise _invalid(name, "it needs a command, or a url")
        env = {variable: expand(value) for variable, value in entry.env.items()}
        return Program(tuple(map(expand, (entry.command, *entry.args))), env, root / expand(entry.cwd))
    if not _URL.fullmatch(url := expand(entry.url)):
        raise _invalid(name, "its url must be an http:// or https:// address")
    headers = {header: expand(value).strip() for header, value in entry.headers.items()}
    if not all(_HEADER.fullmatch(f"{header}\n{value}") for header, value in headers.items()):
        raise _invalid(name, "one of its headers holds a character that HTTP does not allow")
    return Endpoint(url, headers)


def _entries(folder: Folder) -> dict[str, Any]:
    if folder.read_bytes(CONFIG_FILE) is None:
        return {}
    document = folder.read_json(CONFIG_FILE)
    entries = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        hint = 'Write it as {"mcpServers": {"NAME": {"command": "..."}}}.'
        raise Invalid("invalid_mcp_config", f'{CONFIG_FILE} has no "mcpServers" object.', hint)
    return entries


def _invalid(name: str, problem: str) -> Invalid:
    message = f"The entry for '{name}' in {CONFIG_FILE} cannot be used: {problem}."
    return Invalid("invalid_mcp_config", message, "Correct it: docs/mcp-and-http-tools.md shows the format.")
