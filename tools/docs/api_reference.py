"""The reference of the Python API, generated from the docstrings."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

import signn_sj as sg

MODULES = (sg, sg.nn, sg.analysis, sg.models, sg.tasks)
_SECTION = re.compile(r"^([A-Z][a-z]+(?: args)?):\n((?:    .*\n?|\n(?=    ))+)", re.M)
_SIGNATURE_WIDTH = 96


class Entry(NamedTuple):
    """A public function, class, method, property or constant."""

    name: str
    value: Any
    owner: type | None = None  # The class of a member.

    @property
    def docstring(self) -> str:
        is_constant = isinstance(self.value, dict)
        text = _read_constant_docstrings().get(self.name) if is_constant else self.value.__doc__
        return inspect.cleandoc(text or "")

    @property
    def signature(self) -> inspect.Signature | None:
        """The signature without annotations and `self`, or `None` if the page shows none."""
        is_exception = inspect.isclass(self.value) and issubclass(self.value, Exception)
        inherits_module_init = (
            inspect.isclass(self.value) and self.value.__init__ is nn.Module.__init__
        )
        if is_exception or inherits_module_init or not callable(self.value):
            return None
        parameters = inspect.signature(self.value).parameters.values()
        public = [
            p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")
        ]
        return inspect.Signature(public)


@cache
def _read_constant_docstrings() -> dict[str, str]:
    """Map the name of each module-level constant to the string that follows its assignment."""
    docstrings = {}
    for path in Path(sg.__file__).parent.rglob("*.py"):
        for pair in pairwise(ast.parse(path.read_text("utf-8")).body):
            match pair:
                case (
                    ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)),
                    ast.Expr(ast.Constant(str(text))),
                ):
                    docstrings[name] = text
    return docstrings


def _iter_members(owner: type) -> Iterator[Entry]:
    """Yield the public members of `owner`, except the overrides that only their base documents."""
    bases = [base for base in owner.__mro__[1:] if base.__module__.startswith("signn_sj")]
    members = {
        name: value
        for name, value in vars(owner).items()
        if value.__doc__ or not any(name in vars(base) for base in bases)
    }
    if owner in (
        sg.Model,
        sg.tasks.SupervisedTask,
    ):  # Their direct bases have no page of their own.
        known = {name for base in bases[1:] for name in vars(base)} | vars(owner).keys()
        members |= {name: value for name, value in vars(bases[0]).items() if name not in known}
    for name, value in members.items():
        member = getattr(value, "__func__", value)
        is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
        if is_code and not name.startswith("_"):
            yield Entry(name, member, owner)


def iter_entries(module: Any) -> Iterator[Entry]:
    for name in module.__all__:
        value = getattr(module, name)
        yield Entry(name, value)
        if inspect.isclass(value):
            yield from _iter_members(value)


def _format_section(match: re.Match[str]) -> str:
    """Convert a docstring section, such as `Args:`, to a Markdown list."""
    title = match[1]
    body = re.sub(r"\n +", " ", textwrap.dedent(match[2])).strip()
    if title in ("Returns", "Yields"):
        return f"{title}: {body}\n"
    title = {"Args": "Arguments", "Method args": "Arguments of its methods"}.get(title, title)
    items = re.sub(r"^(\w+):", r"- `\1`:", body, flags=re.M)
    return f"{title}:\n\n{items}\n"


def _format_signature(entry: Entry) -> str:
    call = f"{entry.name}{entry.signature}"
    call = re.sub(r"<(?:class|function) '?(?:[\w.]+\.)?(\w+)[^>]*>", r"\1", call)
    return textwrap.fill(call, _SIGNATURE_WIDTH, subsequent_indent="    ")


def render_api_reference() -> str:
    parts = []
    for module in MODULES:
        parts.append(f"## `{module.__name__}`")
        for entry in iter_entries(module):
            owner = entry.owner
            parts.append(
                f"#### `{owner.__name__}.{entry.name}`" if owner else f"### `{entry.name}`"
            )
            if entry.signature is not None:
                parts.append(f"```text\n{_format_signature(entry)}\n```")
            parts.append(_SECTION.sub(_format_section, entry.docstring).strip())
    return "\n\n".join(parts)
