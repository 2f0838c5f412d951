"""The web application."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, Request, UploadFile
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel

import counterfoil
from counterfoil import Attachment

from . import books, demo_sign_in
from .agent import deps, payables


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with books.engine.begin() as connection:
        await connection.run_sync(books.Base.metadata.create_all)
    async with counterfoil.open_async(agents=[payables], deps=deps) as project, project.working():
        app.state.project = project
        gc.freeze()  # Keeps Python's garbage collections short.
        yield
    await books.engine.dispose()


app = FastAPI(lifespan=lifespan)
app.include_router(demo_sign_in.router)

Name = Annotated[str, Depends(demo_sign_in.signed_in)]


async def client(name: Name) -> counterfoil.AsyncClient:
    project: counterfoil.AsyncProject = app.state.project
    return project.as_user(name, groups=demo_sign_in.GROUPS[name], via="demo")


User = Annotated[counterfoil.AsyncClient, Depends(client)]


@app.exception_handler(counterfoil.Error)
async def refuse(request: Request, error: counterfoil.Error) -> JSONResponse:
    return JSONResponse(error.as_json(), error.http_status)


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("page.html"))


@app.post("/invoices", response_model=None)
async def submit(file: UploadFile, name: Name, user: User) -> BaseModel:
    async with books.sessions.begin() as db:
        db.add(invoice := books.Invoice(submitted_by=name))
    attachment = Attachment(await file.read(), file.content_type, file.filename)
    labels = {"invoice": str(invoice.id)}
    return await user.runs.start("Pay this invoice.", agent=payables, attachments=[attachment], labels=labels)


@app.get("/runs", response_model=None)
async def runs(user: User) -> BaseModel:
    return await user.runs.list(limit=5)


async def own_run(run: str, user: User) -> str:
    """Refuses before the stream begins, while there can still be a status."""
    return (await user.runs.show(run)).id


@app.get("/runs/{run}/events", response_class=EventSourceResponse)
async def events(
    id: Annotated[str, Depends(own_run)], user: User, last_event_id: Annotated[str | None, Header()] = None
) -> AsyncIterator[ServerSentEvent]:
    """A browser reconnects by itself with the last id, and so carries on after an approval or a restart."""
    async for event in user.runs.stream(id, cursor=last_event_id):
        yield ServerSentEvent(data=event, id=event.cursor, retry=1000)


@app.post("/questions/{id}/answer")
async def answer(id: str, text: Annotated[str, Body()], user: User) -> None:
    await user.questions.answer(id, text, detach=True)


@app.get("/approvals", response_model=None)
async def approvals(user: User) -> BaseModel:
    return await user.approvals.list()


@app.post("/approvals/{id}/approve")
async def approve(id: str, amount: Annotated[str, Body()], user: User) -> None:
    await user.approvals.approve(id, arguments={"amount": amount}, detach=True)


@app.post("/approvals/{id}/deny")
async def deny(id: str, reason: Annotated[str, Body()], user: User) -> None:
    await user.approvals.deny(id, reason=reason)


@app.post("/bank/{payment}")
async def settled(
    payment: str, receipt: str, token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> None:
    """The bank's webhook. Its token can do nothing else."""
    project: counterfoil.AsyncProject = app.state.project
    await project.as_token(token.credentials).calls.complete(payment, result=f"Receipt {receipt}", detach=True)
