"""Fill the page's template, for a file or for a notebook's cell."""

import base64
import hashlib
import html
from importlib import resources
from typing import Any

import jinja2

from feedrate.model import figures
from feedrate.model.output_file import Kind
from feedrate.model.run import Run
from feedrate.report.html import bar_charts, curves, over_time
from feedrate.report.outline import outline_of
from feedrate.report.outline.facts import leading

# Until the frame has loaded, and where a notebook is not trusted to run its handler.
_FRAME_PIXELS = 640
_FIT_FRAME = "this.style.height = this.contentDocument.documentElement.offsetHeight + 'px'"

KIND = Kind(
    "page",
    lambda head, _: (
        head.lstrip().startswith(b"<!doctype html>")
        and b"; base-uri 'none'; form-action 'none'" in head.partition(b"<title>")[0]
        and b"<title>feedrate " in head
    ),
)


def render(run: Run) -> bytes:
    plots = [plot for plot in (*curves.plots_of(run), *over_time.plots_of(run)) if plot.views]
    scripts = [_read("plotly", "package_data/plotly.min.js"), _own("page.js")] if plots else []
    return _fill(run, plots=plots, scripts=scripts, is_cell=False).encode()


def cell(run: Run) -> str:
    """Without the plots, whose library would add megabytes to every cell.

    A frame keeps the page's styles and the notebook's apart.
    """
    page = html.escape(_fill(run, plots=[], scripts=[], is_cell=True))
    return (
        f'<iframe title="feedrate report" sandbox="allow-same-origin" onload="{_FIT_FRAME}" '
        f'style="width: 100%; height: {_FRAME_PIXELS}px; border: 0" srcdoc="{page}"></iframe>'
    )


def _fill(run: Run, scripts: list[str], **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        run=run,
        outline=outline_of(run),
        leading=leading(run),
        bar_charts=[chart for chart in bar_charts.charts_of(run) if chart.bars],
        scripts=scripts,
        script_sources=" ".join(map(_hash_source, scripts)) or "'none'",
        **values,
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
