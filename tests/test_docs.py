"""The docs' `sh` and `python` examples run as written, in order, beside the files that they name."""

import re

import pandas as pd
import pytest

from signn_sj.recipes import get_setting_names
from tests.helpers import clubs, followers, planted, small_bank
from tests.run_page import EXAMPLE, run_in_subprocess
from tools.docs.api_reference import MODULES, iter_entries
from tools.docs.pages import PAGES, render_page
from tools.experiments.records import ROOT

SLOW_PAGES = {"guide-checkpoint.md"}  # It trains on a real dataset.
EXAMPLE_PAGES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))
    for page in PAGES
    if EXAMPLE.search(page.read_text("utf-8"))
]
API_ENTRIES = [entry for module in MODULES for entry in iter_entries(module)]


def format_node_name(index):
    return ["ann", "bob", "007"][index] if index < 3 else f"p{index}"


def write_example_files():
    edges, labels = planted(snapshots=8)
    month = edges["time"] + 1
    calls = pd.DataFrame(
        {
            "caller": edges["src"].map(format_node_name),
            "callee": edges["dst"].map(format_node_name),
            "date": month.map("2024-{:02d}-15".format),
        }
    )
    people = pd.DataFrame({"person": labels["node"].map(format_node_name), "team": labels["label"]})
    roads, load = followers()
    payments, customers, churn, *_ = small_bank()
    is_paid = payments["time"] < "2024-08-31"
    is_known = churn["date"] < "2024-08-01"
    files = {
        "payments": payments[is_paid][::3], "tonight": payments[~is_paid], "churn": churn[is_known],
        "new_churn": churn[~is_known], "asked": customers[["customer"]][:9].assign(time="2024-08-15"),
        "calls": calls[month < 7], "july": calls[month == 7], "august": calls[month == 8],
        "all_calls": calls, "people": people[:80], "new_people": people[80:100],
        "ratings": clubs().rename(columns={"edge_sign": "stars"}), "roads": roads, "load": load,
        "latest_load": load[-200:],
    }  # fmt: skip
    for file, table in files.items():
        table.to_csv(f"{file}.csv", index=False)


@pytest.mark.parametrize("page", EXAMPLE_PAGES)
def test_examples_run_in_a_fresh_process(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example_files()
    log_path = tmp_path / "errors.log"
    assert run_in_subprocess(page, log_path) == 0, log_path.read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_generated_sections_are_up_to_date(page):
    assert page.read_text("utf-8") == render_page(page), "Run `make docs`."


def test_every_public_name_has_a_docstring():
    assert len(API_ENTRIES) > 100
    assert not [entry.name for entry in API_ENTRIES if not entry.docstring]


def test_every_public_parameter_is_documented():
    for entry in API_ENTRIES:
        shared = entry.owner.__doc__.partition("Method args:")[2] if entry.owner else ""
        documented = re.findall(r"^\s+(\w+):", f"{entry.docstring}\n{shared}", re.M)
        assert set(entry.signature.parameters if entry.signature else ()) <= set(documented), entry


def test_relative_links_resolve():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ], (page.name, anchor)


def test_every_setting_is_documented():
    text = (ROOT / "docs/settings.md").read_text("utf-8").partition("## Defaults")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", text, re.M))
    assert not [name for name in get_setting_names() if f"`{name}`" not in first_cells]
