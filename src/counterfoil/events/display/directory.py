from counterfoil.events.catalogue.contract import Imported
from counterfoil.events.catalogue.pagination import Counted
from counterfoil.events.directory.contract import DisciplineView, ToolDetail, ToolView
from counterfoil.events.display import catalogue
from counterfoil.events.display.catalogue import note_snapshot
from counterfoil.surfaces.cli.formatting import brief
from counterfoil.surfaces.cli.terminal import Terminal


def on_import(terminal: Terminal, imported: Imported) -> None:
    catalogue.on_import(terminal, imported, "directory tools")


def on_disciplines(terminal: Terminal, page: Counted[DisciplineView]) -> None:
    rows = [(each.id, each.tools, each.title) for each in page.items]
    terminal.page(page, ("ID", "TOOLS", "TITLE"), rows, empty="The directory has no disciplines.")
    note_snapshot(terminal, page, "directory")


def on_tools(terminal: Terminal, page: Counted[ToolView]) -> None:
    rows = [(tool.name, tool.id, brief(tool.summary.partition("\n")[0])) for tool in page.items]
    terminal.page(page, ("NAME", "ID", "SUMMARY"), rows, empty="No such tools.")
    note_snapshot(terminal, page, "directory")


def on_tool(terminal: Terminal, tool: ToolDetail) -> None:
    terminal.line(tool.name + (" (deprecated)" if tool.deprecated else ""))
    shown = ("id", "release", "license", "disciplines", "tags", "url", "repository", "packages")
    related = ("source_ids", "derived_from", "derived")
    fields = {name.replace("_", " "): getattr(tool, name) for name in (*shown, *related)}
    terminal.fields({**fields, "source": tool.source.url or tool.source.title})
    if tool.summary:
        terminal.prose("\n" + tool.summary)
    note_snapshot(terminal, tool, "directory")
