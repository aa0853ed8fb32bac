"""The published protocols that score links event by event."""

from signn_sj.errors import InputError
from signn_sj.evaluation.protocols.base import LinkProtocol
from signn_sj.evaluation.protocols.dyglib import DyGLib
from signn_sj.evaluation.protocols.tgb import TGB

SNAPSHOTS = "snapshots"  # Our own: each snapshot's links, from the snapshots before it.
PROTOCOLS: dict[str, type[LinkProtocol]] = {protocol.name: protocol for protocol in (TGB, DyGLib)}


def select_protocol(
    name: str | None, trained: type[LinkProtocol] | None
) -> type[LinkProtocol] | None:
    """Return the protocol `name`, if a model that was trained under `trained` may be scored by it."""
    trained_name = trained.name if trained else SNAPSHOTS
    if name in (None, trained_name):
        return trained
    if name not in (SNAPSHOTS, *PROTOCOLS):
        raise InputError(
            f"`protocol=` is one of {SNAPSHOTS}, {', '.join(PROTOCOLS)}, not {name!r}."
        )
    if (trained_name, name) != (
        DyGLib.name,
        TGB.name,
    ):  # DyGLib trains on a part of TGB's training events.
        raise InputError(
            f"This model was trained under the protocol {trained_name}, so it may have seen what {name} "
            f"tests on. Train one with `protocol={name}`."
        )
    return TGB
