"""The types of value that several tables of counterfoil.toml share."""

import re
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, Field

from counterfoil.kernel.contract import Name

Count: TypeAlias = Annotated[int, Field(gt=0, le=10**12)]
Money: TypeAlias = Annotated[float, Field(ge=0, le=10**9, allow_inf_nan=False)]


def _http_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+([/?]\S*)?", url):
        raise ValueError("it must be an http:// or https:// address, with no user name or password in it")
    return url


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        raise ValueError("it must be the name of an environment variable, such as MY_KEY, and not the key itself")
    return name


def _principal(who: str) -> str:
    if not re.fullmatch(r"everyone|(user|group):\S.*", who):
        raise ValueError("it must be everyone, group:NAME or user:NAME")
    return who


HttpUrl: TypeAlias = Annotated[str, AfterValidator(_http_url)]
Variable: TypeAlias = Annotated[str, AfterValidator(_variable)]
Principal: TypeAlias = Annotated[Name, AfterValidator(_principal)]
