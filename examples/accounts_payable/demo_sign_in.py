"""A STAND-IN FOR SIGNING IN. It checks no password: anyone can be a manager. Replace it with your own."""

from typing import Annotated

from fastapi import APIRouter, Cookie, Form, HTTPException
from fastapi.responses import RedirectResponse

GROUPS = {"ann": ["staff"], "bob": ["staff", "managers"], "cat": ["staff", "managers"]}

router = APIRouter()


@router.post("/demo-sign-in")
async def become(name: Annotated[str, Form()]) -> RedirectResponse:
    response = RedirectResponse("/", 303)
    response.set_cookie("demo_user", name, samesite="strict")
    return response


async def signed_in(demo_user: Annotated[str, Cookie()] = "") -> str:
    if demo_user not in GROUPS:
        raise HTTPException(401, "Choose who to be.")
    return demo_user
