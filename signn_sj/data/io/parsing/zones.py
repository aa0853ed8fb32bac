"""Time zone parsing. Date libraries read GMT+2 as west, and ignore or reject zone names."""

import re
import zoneinfo
from datetime import datetime

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from signn_sj.data.io.parsing.dates import FailCallback, extract_groups

_ZONED = (
    r"(?i)^(?P<clock>.*?(?:\d:\d\d(?::\d\d)?|T\d{4}(?:\d\d)?)(?:[.,]\d+)?(?: ?[ap]\.?m\b\.?)?) *"
    r"(?P<zone>|[-+\x{2212}a-z(\[].*?)(?P<year> [12]\d{3})?$"
)
_ZONED_WITHOUT_MINUTES = (
    r"(?i)^(?P<clock>.+?) *(?P<zone>(?:GMT|UTC) ?[-+\x{2212}].*|[-+]\d\d:\d\d)(?P<year>)$"
)
_OFFSET = re.compile(
    r"\(?(?:GMT|UTC|UT)? ?(?P<sign>[-+\u2212]) ?(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?\)?"
    r"( ?\(.*\)| ?\[.*\]| [A-Z]{3,5})?",
    re.IGNORECASE,
)
# Hours east. CST, IST and BST are missing because each names several zones.
_ABBREVIATIONS = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1,
    "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10,
    "AEDT": 11, "NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6,
    "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
}  # fmt: skip


def split_zones(text: pd.Series, fail: FailCallback, is_posix: bool) -> tuple[pd.Series, pd.Series]:
    """Dates without their zones, and each one's zone: "+02:00", "Europe/Berlin", or "" for none."""
    hourly = extract_groups(text[~text.str.contains(r"[ T]\d\d?:\d\d")], _ZONED_WITHOUT_MINUTES)
    parts = pd.concat([hourly, extract_groups(text.drop(hourly.index), _ZONED)])
    parts = parts[parts["zone"] != ""]
    normalized = {}
    for row, zone_text in parts["zone"].drop_duplicates().items():
        # CST is US Central Time if the column also has CDT.
        is_central = zone_text == "CST" and (parts["zone"] == "CDT").any()
        normalized[zone_text] = "-06:00" if is_central else _normalize_zone(zone_text, is_posix)
        if not normalized[zone_text]:
            fail(row, f"has the ambiguous zone {zone_text!r}. Use an offset such as +02:00.")
    clock = (parts["clock"] + parts["year"]).reindex(text.index).fillna(text)
    return clock, parts["zone"].map(normalized).reindex(text.index).fillna("")


def _normalize_zone(zone_text: str, is_posix: bool) -> str | None:
    name = zone_text.strip("[]()")
    if name.upper() in _ABBREVIATIONS:
        return f"{_ABBREVIATIONS[name.upper()]:+03d}:00"
    if (offset := _OFFSET.fullmatch(zone_text)) and int(offset["hours"]) <= 14:
        is_inverted = is_posix and zone_text[:3].upper() in ("GMT", "UTC")
        sign = "+" if (offset["sign"] == "+") != is_inverted else "-"
        return f"{sign}{int(offset['hours']):02d}:{offset['minutes'] or '00'}"
    return name if "/" in name and name in zoneinfo.available_timezones() else None


def to_utc(clock: NDArray[np.float64], zones: pd.Series, fail: FailCallback) -> NDArray[np.float64]:
    """Convert local seconds since 1970 to UTC."""
    seconds = clock.copy()
    for zone, rows in zones.groupby(zones).indices.items():
        if zone:
            local_times = pd.to_datetime(np.floor(clock[rows]), unit="s")
            utc = local_times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").tz_convert(None)
            if utc.hasnans:
                fail(rows[utc.isna().argmax()], "falls in a clock change. Add its UTC offset.")
            seconds[rows] -= (local_times - utc).total_seconds()
    return seconds


def infer_common_zone(seconds: NDArray[np.float64], zones: pd.Categorical) -> str:
    """The one zone of all cells, or one whose clock changes explain their offsets, or ""."""
    names = list(zones.categories)
    if len(names) == 1:
        return "" if names == ["+00:00"] else names[0]
    if not names or not all(name.startswith(("+", "-")) for name in names):
        return ""
    offsets = pd.Series(np.asarray(zones), seconds).sort_index()
    changes = offsets[(offsets != offsets.shift(1)) | (offsets != offsets.shift(-1))]
    # Plain names such as CET come first, since they imply no city.
    for name in sorted(zoneinfo.available_timezones(), key=lambda name: ("/" in name, name)):
        zone = zoneinfo.ZoneInfo(name)
        if all(
            datetime.fromtimestamp(time, zone).isoformat().endswith(offset)
            for time, offset in changes.items()
        ):
            return name
    return ""
