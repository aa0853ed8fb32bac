"""`signn zoo`"""

from argparse import Namespace

from signn_sj.cli.common import CommandResult, format_table
from signn_sj.cli.scores import format_card_cells
from signn_sj.utils.zoo_index import list_pretrained, read_zoo_card


def run_zoo(args: Namespace) -> CommandResult:
    cards = {name: read_zoo_card(name) for name in list_pretrained()}
    rows = [[name, *format_card_cells(entry["scores"])] for name, entry in cards.items()]
    header = ["checkpoint", "on test", "model", "best simple baseline", "spike rate"]
    return cards, format_table([header, *rows])
