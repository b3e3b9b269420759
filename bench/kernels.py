"""Print how many values a second each noise backend draws, as Markdown."""

import statistics
import timeit
from collections.abc import Callable
from fractions import Fraction

from plb_engine.noise.source import NoiseSource, noise_source

SCALES = (Fraction(2), Fraction(544, 10), Fraction(10**9, 7))
REPEATS = 3


def draws_per_second(draw: Callable[[int, Fraction], object], size: int, parameter: Fraction) -> float:
    return size / statistics.median(timeit.repeat(lambda: draw(size, parameter), number=1, repeat=REPEATS))


def main() -> None:
    ours, opendp = NoiseSource(), noise_source("opendp")
    print("| Distribution | Scale | plb, draws a second | OpenDP | Ratio |\n|---|---|---|---|---|")
    for family in ("laplace", "gaussian"):
        for scale in SCALES:
            parameter = scale if family == "laplace" else scale**2  # A Gaussian is given its variance.
            our_rate = draws_per_second(getattr(ours, family), 1_000_000, parameter)
            their_rate = draws_per_second(getattr(opendp, family), 20_000, parameter)
            rates = f"{our_rate:,.0f} | {their_rate:,.0f} | {our_rate / their_rate:.0f}"
            print(f"| {family} | {float(scale):g} | {rates} |")


if __name__ == "__main__":
    main()
