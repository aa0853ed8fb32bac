"""The generated sections of the README and of the pages in docs/.

A section lies between the lines `<!-- generated: NAME -->` and `<!-- end -->`. NAME is a key of
`TABLES`, a CSV file in results/, or a key of `_REFERENCES`.
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from signn_sj.cli.parser import build_parser
from signn_sj.recipes import get_effective_settings, make_settings
from tools.docs.api_reference import render_api_reference
from tools.docs.score_tables import format_scores
from tools.experiments import records
from tools.experiments.tables import TABLES

PAGES = [records.ROOT / "README.md", *sorted((records.ROOT / "docs").glob("*.md"))]
_GENERATED_SECTION = re.compile(r"^(<!-- generated: (\w+) -->\n).*?^(<!-- end -->)", re.M | re.S)
_RECIPES = {
    "`signn`, nodes": ("signn", "node"),
    "`signn_plus`, nodes": ("signn_plus", "node"),
    "`signn_event`, nodes": ("signn_event", "node"),
    "`signn_event`, links": ("signn_event", "link"),
    "`signn_event`, outcomes": ("signn_event", "outcome"),
    "`blocks`": ("blocks", "forecast"),
}
_READ_OPTIONS_TITLE = "reading the data"  # The title of the options that most commands share.


def format_markdown_table(rows: list[list[str]]) -> str:
    escaped = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    lines = [f"| {' | '.join(row)} |" for row in escaped]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def render_defaults() -> str:
    """Render each setting's default value in the main recipes that use it."""
    by_recipe = []
    for model, task in _RECIPES.values():
        settings = make_settings(model, task)
        by_recipe.append(
            {name: settings.values()[name] for name in get_effective_settings(settings)}
        )

    def format_value(value: object) -> str:
        if isinstance(value, tuple):
            return ",".join(map(str, value))
        return f"{value:g}" if isinstance(value, float) else str(value).lower()

    names = sorted({name for values in by_recipe for name in values})
    rows = [
        [f"`{name}`", *(format_value(values.get(name, "")) for values in by_recipe)]
        for name in names
    ]
    return format_markdown_table([["Setting", *_RECIPES], *rows])


def _format_argument(action: argparse.Action) -> str:
    """Format `action` as on the command line, such as `--seed N ...`."""
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    words = [" or ".join(action.option_strings), "" if action.nargs == 0 else str(value)]
    return f"`{' '.join(filter(None, words))}{' ...' * (action.nargs == '+')}`"


def _render_arguments(actions: list[argparse.Action]) -> str:
    rows = [
        [_format_argument(action) + " (required)" * action.required, (action.help or "") % {}]
        for action in actions
        if action.dest != "help"
    ]
    return format_markdown_table([["Argument", "Meaning"], *rows])


def render_commands() -> str:
    """Render each command's arguments from the parser. The shared read options are listed once."""
    (subparsers,) = (
        a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction)
    )
    parts = []
    read_actions: list[argparse.Action] = []
    for name, parser in subparsers.choices.items():
        groups = {group.title: group._group_actions for group in parser._action_groups}
        shared = groups.pop(_READ_OPTIONS_TITLE, [])
        read_actions = shared or read_actions
        note = " It also takes the [options for reading](#options-for-reading)." * bool(shared)
        command_actions = [action for actions in groups.values() for action in actions]
        parts += [
            f"## `signn {name}`",
            parser.description + note,
            _render_arguments(command_actions),
        ]
    return "\n\n".join([*parts, "## Options for reading", _render_arguments(read_actions)])


_REFERENCES: dict[str, Callable[[], str]] = {
    "api": render_api_reference,
    "commands": render_commands,
    "defaults": render_defaults,
}


def render_section(name: str) -> str:
    if name in _REFERENCES:
        return _REFERENCES[name]()
    if name in TABLES:
        return format_markdown_table(format_scores(TABLES[name], records.load_runs()))
    return format_markdown_table(records.load_table(name))


def render_page(page: Path) -> str:
    """Return the text of `page`, with its generated sections up to date."""
    text = page.read_text("utf-8")
    return _GENERATED_SECTION.sub(
        lambda section: f"{section[1]}{render_section(section[2])}\n{section[3]}", text
    )
