"""Answer a request from the stored measurements of another. There is no context here, so no row and no noise."""

from collections.abc import Mapping
from dataclasses import replace

from plb_engine.ledger.repeats import Ask
from plb_engine.runs.health import HEALTH
from plb_engine.runs.likeness import OTHER_PARTS, text_of
from plb_engine.runs.parts import UNIT_TOTAL, Answer, Divisible
from plb_engine.runs.plan import JobPlan
from plb_engine.runs.stored import StoredRelease

_FROM_MORE = (
    "These numbers come from an earlier release, whose budget they shared with other tables, and whose whole cost is "
    "stated. --fresh pays for a more accurate draw."
)


def reissue(
    plan: JobPlan, stored: StoredRelease, offered: tuple[Ask, ...], matched: Mapping[str, Ask]
) -> StoredRelease:
    """`matched` has, for each of the plan's asks, the one among `offered` that answers it.

    The guarantee stays that of the whole release: a part of it reveals less, but nothing was proved of a part.
    """
    left_out = {ask.measure for ask in offered if ask.weight} - {ask.measure for ask in matched.values()}
    answers: dict[str, Answer] = {HEALTH: stored.answers[HEALTH]}
    for part in (part for part in plan.asked if isinstance(part, Divisible)):
        for name, asked in part.asks.items():
            answer = stored.answers[matched[name].name]
            if name != UNIT_TOTAL and text_of(plan, asked) != matched[name].text:
                answer = part.answer_from(name, answer)
            is_noted = bool(left_out) and name != UNIT_TOTAL and _FROM_MORE not in answer.notes
            answers[name] = replace(answer, notes=[*answer.notes, *[_FROM_MORE] * is_noted])
    if OTHER_PARTS in matched:
        divided = {ask.name for ask in offered}
        answers |= {name: answer for name, answer in stored.answers.items() if name not in divided}
    return replace(stored, answers=answers)
