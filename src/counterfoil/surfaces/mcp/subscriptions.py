"""MCP resource subscriptions: notifies a client when a run has a new entry."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, aclosing, suppress
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Error, Invalid
from counterfoil.runs.contract.runs import RunEvents
from counterfoil.surfaces.mcp import resources
from counterfoil.surfaces.mcp.request_context import Context
from counterfoil.surfaces.mcp.sessions import MAX_SUBSCRIPTIONS, Session, SessionState, Subscription
from counterfoil.surfaces.mcp.toolset import Toolset
from counterfoil.surfaces.shared.async_dispatcher import MAX_STREAMS, AsyncDispatcher
from counterfoil.surfaces.shared.rate_limits import ConcurrencyLimit

LEAST_PAUSE_SECONDS = 1.0
LOOKS_A_SECOND = 20


class Subscriptions:
    """These streams are mostly idle, so they have their own slots and polling budget, and slow no wait for a run."""

    def __init__(self, dispatcher: AsyncDispatcher) -> None:
        self._dispatcher = dispatcher
        self._slots = ConcurrencyLimit(MAX_STREAMS, "subscription streams")
        self._pushing: asyncio.Task[None] | None = None

    async def slot(self, credential: Credential) -> AbstractContextManager[None]:
        return self._slots.taken(await self._dispatcher.recognise(credential))

    async def updates(self, credential: Credential, session: Session) -> AsyncGenerator[list[str], None]:
        """The URIs that have changed, at each poll, until the server stops. Each poll is authorised afresh."""
        seen: dict[str, int] = {}
        ended: set[str] = set()
        while not self._dispatcher.stopping:
            wanted = (await session.state()).subscriptions
            followed = {each.run: each.seen for each in wanted.values() if each and each.run not in ended}
            changed = set()
            for run, since in followed.items():
                fields = {"id": run, "cursor": str(max(since, seen.get(run, 0))), "limit": 1000}
                page: RunEvents = await self._dispatcher.call(credential, "runs.events", fields)
                if page.items:
                    seen[run] = page.items[-1].seq
                    if await session.claim_event(run, seen[run]):
                        changed.add(run)
                if page.state.final and not page.next:
                    ended.add(run)
                elif not page.state.stopped:
                    self._dispatcher.ensure_driven(credential, run)
            yield [uri for uri, each in wanted.items() if each and each.run in changed]
            await self._dispatcher.pause(
                max(LEAST_PAUSE_SECONDS, self._slots.held * (1 + len(followed)) / LOOKS_A_SECOND)
            )

    async def listen(self, ctx: Context, toolset: Toolset, uris: list[str]) -> types.SubscriptionsListenResult:
        """On 2026-07-28. The acknowledgement leaves out whatever the caller may not read."""
        if len(uris) > MAX_SUBSCRIPTIONS:
            raise Invalid("too_many_subscriptions", f"A stream follows at most {MAX_SUBSCRIPTIONS} resources.")
        found: dict[str, Subscription | None] = {}
        for uri in uris:
            with suppress(MCPError):
                found[uri] = await subscription_to(toolset, uri)
        meta = {SUBSCRIPTION_ID_META_KEY: ctx.request_id}
        agreed = types.SubscriptionFilter(resource_subscriptions=list(found) or None)
        params = types.SubscriptionsAcknowledgedNotificationParams(notifications=agreed, _meta=meta)
        acknowledged = types.SubscriptionsAcknowledgedNotification(params=params)
        if not found:
            await ctx.session.send_notification(acknowledged, ctx.request_id)
            return types.SubscriptionsListenResult(_meta=meta)
        session = Session()
        await session.change(SessionState(subscriptions=found))
        with await self.slot(toolset.credential):
            await ctx.session.send_notification(acknowledged, ctx.request_id)
            async with aclosing(self.updates(toolset.credential, session)) as polls:
                async for changed in polls:
                    for uri in changed:
                        await ctx.session.send_notification(updated(uri, meta), ctx.request_id)
        return types.SubscriptionsListenResult(_meta=meta)

    def push(self, ctx: Context, credential: Credential, session: Session) -> None:
        """Over stdio, where the one client opens no stream for it."""

        async def pushing() -> None:
            while not self._dispatcher.stopping:
                with suppress(Error):  # A bridge's server may be back in a moment.
                    async for changed in self.updates(credential, session):
                        for uri in changed:
                            await ctx.session.send_notification(updated(uri))
                await self._dispatcher.pause(LEAST_PAUSE_SECONDS)

        self._pushing = self._pushing or asyncio.create_task(pushing())


async def subscription_to(toolset: Toolset, uri: str) -> Subscription:
    run = await resources.run_at(toolset, uri)
    return Subscription(run=run.id, seen=run.events[-1].seq)


def updated(uri: str, meta: dict[str, Any] | None = None) -> types.ResourceUpdatedNotification:
    return types.ResourceUpdatedNotification(params=types.ResourceUpdatedNotificationParams(uri=uri, _meta=meta))
