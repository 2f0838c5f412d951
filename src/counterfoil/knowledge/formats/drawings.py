"""Prepares the charts, and names the embedded objects, that Word and PowerPoint files share."""

from contextlib import suppress

from counterfoil.knowledge.formats.inline import HEADER_CELL
from counterfoil.knowledge.formats.number_formats import shown
from counterfoil.knowledge.formats.omissions import Omissions
from counterfoil.knowledge.formats.package import Package

_C = "{http://schemas.openxmlformats.org/drawingml/2006/chart}"
_UNREAD = {
    "oleObject": "an embedded object",
    "package": "an embedded file",
    "aFChunk": "an embedded file",
    "chartEx": "a chart",
}


def prepare_drawings(package: Package, part: str, omissions: Omissions, where: str = "") -> None:
    for link in package.links(part).values():
        if link.kind in _UNREAD:
            omissions.unread(_UNREAD[link.kind] + where)
        elif link.kind == "chart":
            chart = package.xml(link.part)
            for axis in chart.iter(f"{_C}xVal", f"{_C}yVal"):  # The library reads only categories and values.
                axis.tag = f"{_C}cat" if axis.tag == f"{_C}xVal" else f"{_C}val"
            for cache in chart.iter(f"{_C}numCache", f"{_C}numLit"):
                code = cache.findtext(f"{_C}formatCode") or ""
                for value in cache.iter(f"{_C}v"):
                    with suppress(TypeError, ValueError):
                        value.text = shown(float(value.text), value.getparent().get("formatCode") or code)
            for series in chart.findall(f".//{_C}ser/{_C}tx//{_C}v")[:1]:
                series.text = HEADER_CELL + (series.text or "")
            if chart.find(f".//{_C}ser//{_C}v") is None:
                omissions.unread(f"a chart{where}")
