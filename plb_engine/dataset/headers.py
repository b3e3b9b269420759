"""Declared column names are matched to stored ones whatever their case, spacing or order."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence
from statistics import median_high

from plb_engine.errors import InputError
from plb_engine.output_files import undefused_name

MAX_TITLE_LINES = 100


def header_key(name: str) -> str:
    """`User ID`, `user_id` and ` USER-ID ` have one key. So have `@id` and `'@id`, as it is written in CSV."""
    name = undefused_name(name)
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", "_", unicodedata.normalize("NFC", name).lstrip("\ufeff").strip().casefold())


def match_columns(wanted: Collection[str], stored: Sequence[str], place: str) -> dict[str, int]:
    """Each wanted column's position."""
    keys = [header_key(name) for name in stored]
    positions = {}
    for name in wanted:
        key = header_key(name)
        found = [i for i, other in enumerate(keys) if other == key]
        found = [i for i in found if stored[i] == name] or found
        if len(found) > 1:
            raise InputError(f"The source has {len(found)} columns named `{name}`.", place=place, fix="Rename one.")
        if not found:
            spare = [other for other in stored if header_key(other) not in map(header_key, wanted)]
            nearest = difflib.get_close_matches(name, spare, n=1)
            fix = f"Did you mean `{nearest[0]}`?" if nearest else "Correct the name, or remove it from `columns`."
            raise InputError(f"The source has no column `{name}`.", place=place, fix=fix)
        positions[name] = found[0]
    return positions


def find_header(candidates: Sequence[Sequence[str]], wanted: Collection[str]) -> int | None:
    """Which candidate is the header: the first that holds the most wanted names.

    With no names to go by, as when a dataset file is drafted, it is the first that is about as wide as the rows.
    """
    if wanted:
        keys = {header_key(name) for name in wanted}
        scores = [len(keys.intersection(map(header_key, cells))) for cells in candidates]
        return scores.index(max(scores)) if any(scores) else None
    filled = {i: count for i, cells in enumerate(candidates) if (count := sum(bool(cell.strip()) for cell in cells))}
    width, usual = (median_high(counts or [0]) for counts in ([len(candidates[i]) for i in filled], filled.values()))
    return next((i for i, count in filled.items() if len(candidates[i]) >= width - 1 and 3 * count >= 2 * usual), None)
