"""JSON text as one valid object on each line. Each step rewrites a record by its own text alone."""

import json
import re
import unicodedata
from collections.abc import Iterator

import numpy as np
import polars as pl

from plb_engine.dataset.formats.streams import MAX_LINE_BYTES

_STRING = r'"(?:[^"\\]|\\.)*"'
_UNPARSED = r"-?(?:NaN|Infinity|0[0-9]|[0-9]{39}|[0-9][0-9.]*[eE]\+?[0-9]{3})"
"""How the numbers begin that Python writes but are not JSON, and those too large for the parser."""
_GAP = "[ _-]+"


def one_on_each_line(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The objects of an array, or indented objects one after another. Whatever else there is, the parser refuses."""
    rest, is_array = b"", False
    for chunk in chunks:
        is_array = is_array or (rest + chunk).lstrip().startswith(b"[")
        lines, rest = _whole_objects(rest + chunk)
        yield re.sub(rb"\n[ \t]*[\[,]", b"\n", b"\n" + lines)[1:]
        if len(rest) > MAX_LINE_BYTES:
            break
    if b"".join(rest.split()) not in ((b"]", b"[]") if is_array else (b"",)):
        yield rest.translate(None, b"\r\n") + b"]\n"


def _whole_objects(text: bytes) -> tuple[bytes, bytes]:
    codes = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    places = np.flatnonzero((codes == ord('"')) | (codes == ord("{")) | (codes == ord("}")))
    places = places[~np.logical_xor.accumulate(codes[places] == ord('"'))]
    opens, closes = codes[places] == ord("{"), codes[places] == ord("}")
    ends = places[closes & (opens.cumsum() == closes.cumsum())] + 1
    cut = ends[-1] if len(ends) else 0
    flat = np.frombuffer(text[:cut].translate(bytes.maketrans(b"\r\n", b"  ")), np.uint8)
    return np.insert(flat, ends, ord("\n")).tobytes(), text[cut:]


def with_valid_numbers(text: pl.Series) -> pl.Series:
    """NaN becomes null, and the other numbers that the parser refuses become strings. No other token changes."""
    hint = rf'(?:"\s*:|[,\[])\s*{_UNPARSED}'
    if not text.str.contains(hint).item():
        return text
    token = pl.element()
    repaired = (
        pl.when(token.str.contains("^-?NaN$"))
        .then(pl.lit("null"))
        .when(token.str.contains(f"^{_UNPARSED}"))
        .then('"' + token + '"')
        .otherwise(token)
    )
    lines = text.str.split("\n").explode()
    odd = lines.str.contains(hint).arg_true()
    tokens = lines.gather(odd).str.extract_all(rf'{_STRING}|[-+.\w]+|[^-+.\w"]+|"')
    return lines.scatter(odd, tokens.list.eval(repaired).list.join("")).str.join("\n")


def other_spellings(key: str) -> str:
    """Matches `key` as a key in any case and spacing but its own, which is so common that finding it would be slow."""
    pieces = re.findall(f"{_GAP}|[^ _-]", key) or [""]
    loose = [_GAP if re.fullmatch(_GAP, piece) else _any_form(piece) for piece in pieces]
    if not key.isascii() or re.search("[ _-]{2}", key):
        return rf'" *{"".join(loose)} *"\s*:'
    exact = [pl.escape_regex(piece) for piece in pieces]
    differing = {
        position: rf"(?:[ _-]{{2,}}|[ _\-&&[^\{piece}]])" if loose[position] == _GAP else piece.swapcase()
        for position, piece in enumerate(pieces)
        if loose[position] == _GAP or piece.isalpha()
    }
    forms = ["".join([*exact[:i], other, *loose[i + 1 :]]) for i, other in differing.items()]
    return rf'"(?:{"|".join([*forms, " +" + "".join(loose), "".join(exact) + " "])}) *"\s*:'


def _any_form(letter: str) -> str:
    """Either case, with accents composed or not, and as it stands or in JSON's escapes."""
    forms = {unicodedata.normalize(form, case) for form in ("NFC", "NFD") for case in (letter.lower(), letter.upper())}
    forms |= {json.dumps(form)[1:-1] for form in forms}
    return f"(?i:{'|'.join(map(pl.escape_regex, sorted(forms)))})"
