"""Masks credentials in text that we did not write, such as an exception's message."""

import os
import re

from counterfoil.kernel.env_variables import HIDDEN, Secrets

_LONGEST = 20_000
_SECRET_NAME = r"(?:(?:api|access|private|secret)[ _-]?key|token|secret|passw(?:or)?d|pwd|credentials?|signature)"
_SECRET_VARIABLE = re.compile(rf"{_SECRET_NAME}|(?:^|_)(?:KEY|PASS|AUTH|DSN|WEBHOOK)(?:_|$)", re.IGNORECASE)
_SHORTEST_VARIABLE = 8

# In each of these, the group `kept` stays and the rest of the match is the secret.
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<kept>://)[^\s/]+(?=@)",  # A URL's user and password.
        r"(?P<kept>[?&][\w.%\[\]-]{1,64}=)[^\s&'\"<>)]+",  # Any query value, since services name their keys freely.
        r"(?P<kept>\b(?:Bearer|Basic) )(?=[a-z]*[\d._~+/=-]\w|\w{16})[\w.~+/=-]{8,}",
        r"(?P<kept>\b(?:authorization|cookie)['\"]?[:=] ?b?['\"]?)[^\n'\"]+",
        rf"(?P<kept>{_SECRET_NAME}['\"]? ?[:=] ?b?(?P<quote>['\"]))[^\n]*?(?=(?P=quote))",
        rf"(?P<kept>{_SECRET_NAME}(?:=|: (?=\S*\d|\S{{16}})))[^\s,;&'\"]+",
        # In a sentence, only its quotes or its form tell a secret from the next word.
        rf"(?P<kept>{_SECRET_NAME} (?:is |was )?(?P<quote>['\"`]))[^\s'\"`]+(?=(?P=quote))",
        rf"(?P<kept>{_SECRET_NAME} (?:is |was )?)(?=[^\s,;]*\d|[\w+/=-]{{20}})[^\s,;'\"]{{6,}}",
        r"(?P<kept>)\b(?:[sr]k[_-]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|whsec_|(?-i:AKIA|ASIA|AIza|eyJ))[\w.-]{12,}",
        r"(?P<kept>-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-]+",
    )
]
_URL_PATH = re.compile(r"(?P<origin>://[^\s/]+)(?P<path>/[^\s?'\"]*)")
_OPAQUE_SEGMENT = re.compile(r"(?<=/)(?=[^/]*\d)(?=[^/]*[A-Za-z])[^/]{20,}")


def masked(text: str) -> str:
    """`text` without the environment's secrets or anything in the form of a credential, and of bounded length."""
    secrets = Secrets()
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and name not in ("PWD", "OLDPWD") and len(value) >= _SHORTEST_VARIABLE:
            secrets.add(value)
    text = text[:_LONGEST]
    for pattern in _SECRETS:
        text = pattern.sub(rf"\g<kept>{HIDDEN}", text)
    # A webhook's address, or a bot's, has its token in the path.
    text = _URL_PATH.sub(lambda url: url["origin"] + _OPAQUE_SEGMENT.sub(HIDDEN, url["path"]), text)
    return secrets.hide(text)


def diagnostic_of(error: BaseException) -> str:
    """An exception's type and its masked text, or nothing if it has no text."""
    try:
        text = str(error)
    except Exception:  # Its class is the tool's own code.
        return ""
    return text and f"{type(error).__name__}: {masked(text)}"
