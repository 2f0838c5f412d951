"""Builds an HTTP tool's request. An argument can never change the host, or add a segment, a parameter or a header."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn
from urllib.parse import parse_qs, quote, urlencode

from counterfoil.kernel import jsontext
from counterfoil.kernel.env_variables import VARIABLE, Secrets
from counterfoil.kernel.errors import Invalid
from counterfoil.project.settings import ToolSettings
from counterfoil.tools.interface import ToolContext, ToolError

_PLACEHOLDER = re.compile(VARIABLE.pattern + r"|\{(?P<argument>[^\W\d][\w-]*)\}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_UNFIT_FOR_HEADER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]|^ | $")
_OUR_HEADERS = {"idempotency-key", "content-length", "transfer-encoding"}
_MARK = "\0"  # Stands for an argument while a template's shape is examined.


@dataclass(frozen=True)
class Request:
    method: str
    url: str = field(repr=False)
    headers: dict[str, bytes] = field(repr=False)
    body: bytes | None
    secrets: Secrets


def check_templates(name: str, settings: ToolSettings) -> None:
    """Raises `Invalid` if a placeholder stands where an argument would be more than data."""

    def refuse(problem: str, hint: str) -> NoReturn:
        raise Invalid("invalid_settings", f"counterfoil.toml: tools.{name}.{problem}.", hint)

    for key, url in (("url", settings.url), ("status_url", settings.status_url)):
        address, _, query = _shape(url or "").partition("?")
        if "#" in address + query:
            refuse(f"{key} has a #fragment, which is never sent", "Remove it, or write # as %23.")
        host = address.partition("://")[2].partition("/")[0]
        if _MARK in host or any(_MARK in parameter.partition("=")[0] for parameter in query.split("&")):
            refuse(f"{key} lets an argument choose the host or a parameter's name", "Move it to the path or a value.")
    if settings.status_url and _MARK not in _shape(" ".join([settings.status_url, *settings.headers.values()])):
        refuse("status_url is the same for every call", "Put {idempotency_key} or an {argument} in it.")
    for header, value in settings.headers.items():
        if not _HEADER_NAME.fullmatch(header):
            refuse("headers has a key that is not a header's name", 'Write them as { "X-Name" = "value" }.')
        if header.lower() in _OUR_HEADERS or (header.lower() == "host" and _MARK in _shape(value)):
            refuse(f"headers sets {header}, which Counterfoil sets itself", "Remove it.")


def call_request(name: str, settings: ToolSettings, ctx: ToolContext) -> Request:
    """Raises `ToolError` for an argument that cannot be sent as data, and `Invalid` for a fault in the settings."""
    filling = _TemplateFiller(name, ctx)
    url = filling.url(settings.url or "")
    headers = filling.headers(settings.headers) | {"idempotency-key": ctx.idempotency_key.encode()}
    rest = {key: value for key, value in ctx.arguments.items() if key not in filling.used}
    if settings.method in ("GET", "DELETE"):
        return Request(settings.method, _with_query(url, rest), headers, None, filling.secrets)
    headers.setdefault("content-type", b"application/json")
    return Request(settings.method, url, headers, jsontext.encode(rest), filling.secrets)


def status_request(name: str, settings: ToolSettings, ctx: ToolContext) -> Request:
    filling = _TemplateFiller(name, ctx)
    # A cached 404 would say that a call which has since happened did not.
    headers = filling.headers(settings.headers) | {"cache-control": b"no-cache"}
    return Request("GET", filling.url(settings.status_url or ""), headers, None, filling.secrets)


class _TemplateFiller:
    """Fills each template in one pass, so that nothing in an argument or a variable is read as a placeholder."""

    def __init__(self, name: str, ctx: ToolContext) -> None:
        self.secrets = Secrets()
        self.used: set[str] = set()
        self._user = f"The HTTP tool {name}"
        self._values = ctx.arguments | {"idempotency_key": ctx.idempotency_key}

    def url(self, template: str) -> str:
        names = [found["argument"] for found in _PLACEHOLDER.finditer(template) if found["argument"]]
        shape = self._fill(template, lambda name: _MARK)
        if "#" in shape:
            message = f"{self._user} has a variable in its URL whose value holds a #."
            raise Invalid("invalid_variable", message, "Write it as %23.")
        url, *literals = shape.split(_MARK)
        for name, literal in zip(names, literals, strict=True):
            text = self._argument(name)
            # Encoding is not enough in a path: many servers decode %2F and %2E before they choose a route.
            if "?" not in url and (not text.partition(";")[0].strip(".") or "/" in text or "\\" in text):
                raise ToolError(f"{name} is part of a path, so it cannot be empty, be only dots, or hold a slash.")
            url += quote(text, safe="") + literal
        for parameter in template.partition("?")[2].split("&"):
            if not _PLACEHOLDER.search(parameter):
                self.secrets.add(parameter.partition("=")[2])
        return url

    def headers(self, templates: Mapping[str, str]) -> dict[str, bytes]:
        headers = {"accept": "application/json, */*;q=0.5", "user-agent": "counterfoil"}
        for header, template in templates.items():
            headers[header.lower()] = value = self._fill(template, self._header_argument).strip()
            if _UNFIT_FOR_HEADER.search(value):
                message = f"{self._user} has a control character in its {header} header."
                raise Invalid("invalid_variable", message, "Correct the header, or the variable that it uses.")
            if _MARK not in _shape(template):
                self.secrets.add(value)
        return {header: value.encode("utf-8", "surrogateescape") for header, value in headers.items()}

    def _fill(self, template: str, argument: Callable[[str], str]) -> str:
        return _PLACEHOLDER.sub(
            lambda found: argument(name) if (name := found["argument"]) else self.secrets.expand(found[0], self._user),
            template,
        )

    def _header_argument(self, name: str) -> str:
        if _UNFIT_FOR_HEADER.search(text := self._argument(name)):
            raise ToolError(f"{name} is sent in a header, so it cannot hold a control character or an outer space.")
        return text

    def _argument(self, name: str) -> str:
        if not isinstance(value := self._values.get(name), str | int | float):
            raise ToolError(f"{name} is required, and must be text, a number, true or false.")
        self.used.add(name)
        return _as_text(value)


def _with_query(url: str, arguments: Mapping[str, Any]) -> str:
    fixed = {name.lower() for name in parse_qs(url.partition("?")[2], keep_blank_values=True)}
    if repeated := [name for name in arguments if name.lower() in fixed]:
        raise ToolError(f"{repeated[0]} is set by the tool itself, and cannot be given as an argument.")
    pairs = [
        (_as_text(name), _as_text(item))
        for name, value in arguments.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return url + ("&" if "?" in url else "?") + urlencode(pairs, quote_via=quote) if pairs else url


def _as_text(value: object) -> str:
    if not isinstance(value, str):
        return jsontext.encode(value).decode()
    if jsontext.well_formed(value) != value:
        raise ToolError("An argument holds text that is not valid Unicode.")
    return value


def _shape(template: str) -> str:
    return _PLACEHOLDER.sub(lambda found: _MARK if found["argument"] else "variable", template)
