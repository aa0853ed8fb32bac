"""A self-contained HTML page, whose figures and tables are also saved as side files."""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from signn_sj.analysis.formatting import format_table_cells
from signn_sj.data.io import atomic
from signn_sj.data.io.output import write_table

_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
<h1>{title}</h1>
{summary}
<nav><strong>Contents</strong>{links}</nav>
{sections}
</html>
"""
_FIGURE_DPI = 160


def get_side_directory(page_path: Path) -> Path:
    return page_path.with_name(f"{page_path.stem}_files")


class Page:
    """A summary, a table of contents, and sections. All text is escaped.

    Content is appended to the latest section, or after `begin_summary` to the summary.
    """

    def __init__(self, path: Path, title: str) -> None:
        self.path = path
        self.directory = get_side_directory(path)
        self._title = title
        self._summary: list[str] = []
        self._sections: list[str] = []
        self._links: list[str] = []
        self._current = self._sections

    def begin_summary(self, lead: str) -> None:
        self._current = self._summary
        self.add_text(lead, "lead")

    def begin_section(self, title: str, text: str) -> None:
        anchor = f"s{len(self._links)}"
        self._links.append(f'<a href="#{anchor}">{escape(title)}</a>')
        self._current = self._sections
        self._current.append(f'<h2 id="{anchor}">{escape(title)}</h2>')
        self.add_text(text)

    def add_subheading(self, text: str) -> None:
        self._current.append(_wrap_text("h3", text))

    def add_text(self, text: str, css_class: str = "plain") -> None:
        self._current.append(f'<p class="{css_class}">{escape(text)}</p>')

    def add_cards(self, cards: Iterable[Mapping[str, str]]) -> None:
        """Add a definition list for each mapping of labels to texts."""
        self._current.append('<div class="row">')
        for card in cards:
            items = (_wrap_text("dt", label) + _wrap_text("dd", card[label]) for label in card)
            self._current.append(f"<dl>{''.join(items)}</dl>")
        self._current.append("</div>")

    def save_tables(self, **tables: pd.DataFrame) -> None:
        """Write each table's exact values to `<keyword>.csv`."""
        for name, table in tables.items():
            write_table(table, self.directory / f"{name}.csv")

    def add_table(self, table: pd.DataFrame, columns: str) -> None:
        """Show those of the space-separated `columns` that `table` has."""
        self.add_cells(format_table_cells(table, columns.split()))

    def add_cells(self, rows: Sequence[Sequence[str]]) -> None:
        """Show a table of strings, whose first row is the header."""
        header = _wrap_row("th", rows[0])
        body = "\n".join(_wrap_row("td", row) for row in rows[1:])
        table = f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"
        self._current.append(f'<div class="table">{table}</div>')

    def add_figure(self, name: str, caption: str, figure: Figure) -> None:
        """Embed `figure`, and save it as `<name>.png`."""
        image = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):  # The font may lack a class name's glyphs.
            figure.savefig(image, format="png", dpi=_FIGURE_DPI)
        atomic.write_bytes(self.directory / f"{name}.png", image.getvalue())
        source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
        element = f'<img alt="{escape(caption)}" src="{source}">'
        self._current.append(f"<figure>{_wrap_text('figcaption', caption)}{element}</figure>")

    def write(self) -> dict[str, str]:
        """Write the page. Returns the JSON keys that name it and its side directory."""
        html = _TEMPLATE.format(
            title=escape(self._title),
            style=Path(__file__).with_name("page.css").read_text("utf-8"),
            summary="\n".join(self._summary),
            links="".join(self._links),
            sections="\n".join(self._sections),
        )
        atomic.write_bytes(self.path, html.encode())
        return {"out": str(self.path), "files": str(self.directory)}


def _wrap_text(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _wrap_row(cell_tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(_wrap_text(cell_tag, cell) for cell in cells)}</tr>"
