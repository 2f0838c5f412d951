"""The forms with which an admin adds and releases stops."""

from starlette.responses import Response

from counterfoil.surfaces.console.page_request import PageRequest


async def add(ctx: PageRequest) -> Response:
    agent, tool = ctx.field("agent") or None, ctx.field("tool") or None
    stop = await ctx.call("stops.add", agent=agent, tool=tool, reason=ctx.field("reason"))
    return ctx.redirect_back("stopped_nothing" if stop.warnings else "stopped")


async def release(ctx: PageRequest) -> Response:
    await ctx.call("stops.release", id=ctx.id, detach=True)
    return ctx.redirect_back("released")
