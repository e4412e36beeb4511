"""A Document as one page that needs no network, for a file or for a notebook's cell.

The templates draw bars with CSS alone, so a long name can wrap at any width and a cell needs no
script. Line plots are plotly.js's.
"""

import base64
import hashlib
import html
from importlib import resources
from typing import Any

import jinja2

from feedrate.model import figures
from feedrate.model.output_file import Kind
from feedrate.report import charts
from feedrate.report.charts import Axis, BarChart, Line, Panel, Plot
from feedrate.report.document import Code, Document, Entry, Listing, Table

# Until the frame has loaded, and where a notebook is not trusted to run its handler.
_FRAME_PIXELS = 640
_FIT_FRAME = "this.style.height = this.contentDocument.documentElement.offsetHeight + 'px'"
# Once the colours are used up, and for those who cannot see them.
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross")

KIND = Kind(
    "page",
    lambda head, _: (
        head.lstrip().startswith(b"<!doctype html>")
        and b"; base-uri 'none'; form-action 'none'" in head.partition(b"<title>")[0]
        and b"<title>feedrate " in head
    ),
)


def render(document: Document) -> bytes:
    return _fill(document, is_cell=False).encode()


def cell(document: Document) -> str:
    """Without the plots, whose library would add megabytes to every cell.

    A frame keeps the page's styles and the notebook's apart.
    """
    page = html.escape(_fill(document, is_cell=True))
    return (
        f'<iframe title="feedrate report" sandbox="allow-same-origin" onload="{_FIT_FRAME}" '
        f'style="width: 100%; height: {_FRAME_PIXELS}px; border: 0" srcdoc="{page}"></iframe>'
    )


def _fill(document: Document, is_cell: bool) -> str:
    drawn = list(document.charts())
    plots = [] if is_cell else [each for each in drawn if isinstance(each, Plot) and each.panels]
    scripts = [_read("plotly", "package_data/plotly.min.js"), _own("page.js")] if plots else []
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(colour=_colour, plotly=_figure)
    environment.tests.update(
        code=lambda block: isinstance(block, Code),
        entry=lambda block: isinstance(block, Entry),
        listing=lambda block: isinstance(block, Listing),
    )
    environment.globals.update(WHISKERS=charts.WHISKERS)
    return environment.get_template("page.html").render(
        document=document,
        bar_charts=[each for each in drawn if isinstance(each, BarChart) and each.bars],
        plots=plots,
        tables=[e for e in document.tables if not (isinstance(e, Table) and e.is_charted)],
        scripts=scripts,
        script_sources=" ".join(map(_hash_source, scripts)) or "'none'",
        is_cell=is_cell,
    )


def _without_controls(value: Any) -> Any:
    """Markup, which is a kind of `str`, is the template's own and stays as it is."""
    return figures.plain(value) if type(value) is str else value


def _hash_source(script: str) -> str:
    """Lets this script run, and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _own(name: str) -> str:
    return _read(__package__, f"templates/{name}")


def _read(package: str, path: str) -> str:
    return resources.files(package).joinpath(path).read_text(encoding="utf-8")


def _colour(index: int | None) -> str:
    """The name of one of the page's CSS variables, which page.js looks up for the theme."""
    return "muted" if index is None else f"c{index % charts.COLOURS}"


def _figure(panel: Panel) -> dict[str, Any]:
    """The data that plotly.js takes."""
    layout: dict[str, Any] = {"xaxis": _axis(panel.x), "yaxis": _axis(panel.y)}
    if panel.shaded:
        end, meaning = panel.shaded
        area = {"type": "rect", "x0": 0, "x1": end, "yref": "paper", "y0": 0, "y1": 1}
        layout["shapes"] = [{**area, "layer": "below", "fillcolor": "shade", "line": {"width": 0}}]
        corner = {"x": 0, "xanchor": "left", "yref": "paper", "y": 1, "yanchor": "bottom"}
        layout["annotations"] = [{**corner, "text": _literal(meaning), "showarrow": False}]
    return {"data": [_trace(*each) for each in enumerate(panel.lines)], "layout": layout}


def _axis(axis: Axis) -> dict[str, Any]:
    found: dict[str, Any] = {"title": {"text": _literal(axis.title)}, "type": "log"}
    if axis.scale != "log":
        found |= {
            "type": "linear",
            "rangemode": "tozero" if axis.scale == "from zero" else "normal",
        }
    if places := sorted(set(axis.ticks)):
        found |= {"tickvals": places, "ticktext": [f"{each:,g}" for each in places]}
    if axis.end is not None:
        found["range"] = [0, axis.end]
    return found


def _trace(index: int, line: Line) -> dict[str, Any]:
    colour = _colour(index)
    stroke = {"color": colour, "width": 2, "shape": "vh" if line.style == "steps" else "linear"}
    if line.style == "reference":
        stroke = {"color": _colour(None), "width": 1.5, "dash": "dash"}
    trace = {
        "mode": "lines+markers" if line.style == "points" else "lines",
        "x": list(line.x),
        "y": list(line.y),
        "hoverinfo": "text",
        "hovertext": [f"{_literal(line.name)}<br>{_literal(tip)}" for tip in line.tips],
        "line": stroke,
        "marker": {"color": colour, "size": 8, "symbol": _SYMBOLS[index % len(_SYMBOLS)]},
    }
    if line.estimates:
        trace["error_y"] = {
            "array": [(each.high or each.value) - each.value for each in line.estimates],
            "arrayminus": [each.value - (each.low or each.value) for each in line.estimates],
            "color": colour,
            "thickness": 1,
        }
    return trace


def _literal(text: str) -> str:
    """plotly reads tags such as <a> and <b> in every label, and entities."""
    return html.escape(figures.line(text), quote=False)
