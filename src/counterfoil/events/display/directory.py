from counterfoil.events.catalogue.contract import Imported
from counterfoil.events.catalogue.pagination import Counted
from counterfoil.events.directory.contract import DisciplineView, ToolDetail, ToolView
from counterfoil.events.display import catalogue
from counterfoil.events.display.catalogue import note_snapshot
from counterfoil.surfaces.cli.formatting import brief
from counterfoil.surfaces.cli.terminal import Screen


def on_import(screen: Screen, imported: Imported) -> None:
    catalogue.on_import(screen, imported, "directory tools")


def on_disciplines(screen: Screen, page: Counted[DisciplineView]) -> None:
    rows = [(each.id, each.tools, each.title) for each in page.items]
    screen.page(page, ("ID", "TOOLS", "TITLE"), rows, empty="The directory has no disciplines.")
    note_snapshot(screen, page, "directory")


def on_tools(screen: Screen, page: Counted[ToolView]) -> None:
    rows = [(tool.name, tool.id, brief(tool.summary.partition("\n")[0])) for tool in page.items]
    screen.page(page, ("NAME", "ID", "SUMMARY"), rows, empty="No such tools.")
    note_snapshot(screen, page, "directory")


def on_tool(screen: Screen, tool: ToolDetail) -> None:
    screen.line(tool.name + (" (deprecated)" if tool.deprecated else ""))
    shown = ("id", "release", "license", "disciplines", "tags", "url", "repository", "packages")
    related = ("source_ids", "derived_from", "derived")
    fields = {name.replace("_", " "): getattr(tool, name) for name in (*shown, *related)}
    screen.fields({**fields, "source": tool.source.url or tool.source.title})
    if tool.summary:
        screen.prose("\n" + tool.summary)
    note_snapshot(screen, tool, "directory")
