"""Update the generated sections of the README and of the pages in docs/."""

import argparse

from tools.docs.pages import PAGES, render_page


def main() -> None:
    argparse.ArgumentParser(prog="python -m tools.docs", description=__doc__).parse_args()
    for page in PAGES:
        page.write_text(render_page(page), "utf-8")


if __name__ == "__main__":
    main()
