"""Seeded damage to documents and text. Set FUZZ_SCALE and FUZZ_SEED for a longer or another batch."""

import copy
import json
import os
import random
import re
from contextlib import contextmanager

from plb_engine.errors import BudgetExhausted, InputError, VerificationFailed
from plb_engine.release.decision import ExportBlocked

SCALE, SEED = float(os.environ.get("FUZZ_SCALE", "1")), os.environ.get("FUZZ_SEED", "")
# None of these names a path outside the working folder.
VALUES = [
    *(None, True, False, 0, 1, -1, 2, 0.5, -0.0, 1e-320, 1e-17, 1e308, -1e308, 2**63, -(2**63) - 1, 10**50),
    *(
        float("inf"),
        float("nan"),
        "",
        " ",
        ".",
        "x",
        "row",
        "<OOD>",
        "__unit",
        "*",
        "^a.*$",
        "a\0b",
        "\ud800",
        "é\n'\"",
    ),
    *("x" * 300, "2026-02-30", "0001-01-01", "9999-12-31", "%Q", "1 / 0", "NULL", "COUNT(*)", "(", "{}"),
    *([], [[]], [None], [1], [1, 1], [2, 1], ["a", "A"], [True, 1], [-1e308, 1e308], {}, {"": 1}, {"file": "x"}),
]
MARKS = [*"[]{}:,-#&*!|>'\"%@`?\\\t\n\r \0\x85\u2028\ufeff", "<<: ", "&a ", "*a ", "---\n", "1e999", "\\U99999999"]


def rounds(usual):
    """A generator for each round. Its seed is printed, so that a failure can be run again."""
    for number in range(max(int(usual * SCALE), 1)):
        print(f"round {SEED}{number}")
        yield random.Random(f"{SEED}{number}")


@contextmanager
def result_or_refusal():
    """A refusal must come before the charge."""
    try:
        yield
    except (InputError, BudgetExhausted, VerificationFailed, ExportBlocked) as error:
        if error.spent:
            raise


def mutated(document, rng):
    """With one or two entries replaced, removed, renamed or repeated."""
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 2])):
        entries = list(_entries(document))
        if not entries:
            break
        (holder, key), (other, other_key) = rng.choice(entries), rng.choice(entries)
        action = rng.random()
        if action < 0.8:
            holder[key] = copy.deepcopy(rng.choice(VALUES) if action < 0.6 else other[other_key])
        elif action < 0.9:
            del holder[key]
        elif isinstance(holder, dict):
            holder[str(rng.choice([other_key, *VALUES]))] = holder.pop(key)
        else:
            holder.append(copy.deepcopy(holder[key]))
    return document


def damaged(document, rng):
    """As JSON, which is also YAML: mostly a mutated document, and sometimes broken text."""
    if rng.random() < 0.85:
        return json.dumps(mutated(document, rng))
    text = json.dumps(document, indent=1)
    at = rng.randrange(len(text))
    return text[:at] + rng.choice(MARKS) + text[at + rng.choice([0, 1, len(text)]) :]


def spliced(texts, words, rng):
    """One of the texts, with a few tokens changed for `words` or for a stretch of another text."""
    tokens, donor = (re.findall(r"'[^']*'|[\w.]+|[^\w\s]+?", rng.choice(texts)) for _ in range(2))
    for _ in range(rng.choice([1, 1, 2])):
        at, start = rng.randrange(len(tokens) + 1), rng.randrange(len(donor))
        pieces = rng.choice([[], [rng.choice(words)], [rng.choice(words)], donor[start : start + rng.choice([1, 4])]])
        tokens[at : at + rng.choice([0, 1, 1, 1])] = pieces
    return re.sub(r"(?<=[<>=!:|/]) (?=[<>=:|/])", "", " ".join(tokens))


def _entries(value):
    """Long lists of numbers are represented by their first few, so that they do not crowd out the rest."""
    keys = list(value) if isinstance(value, dict) else range(min(len(value), 3)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _entries(value[key])
