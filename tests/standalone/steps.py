"""The steps that only standalone mechanisms take, as the replay harness records them."""

import math
from fractions import Fraction

import mpmath
import numpy as np

from plb_engine.accounting.cost import Cost
from plb_sql.facts import UNIT
from private_steps import Loss, _real, _require_same, require


class Snap:
    def __init__(self, values, scale, bound):
        self.values, self.scale, self.bound = values.clip(-bound, bound), scale, bound
        require(scale < bound < 2**46 * scale, "The theorem does not cover this bound.")

    def note(self, output, samples):
        drawn = [(each.sampler, each.arguments) for each in samples]
        require(drawn == [("signed_log_uniform", (len(self.values),))], "Every value needs a draw of its own.")
        spacing = next(Fraction(2) ** power for power in range(-1074, 1024) if 2.0**power >= self.scale)
        noisy = map(Fraction, self.values + self.scale * samples[0].drawn)
        snapped = np.array([float(math.floor(each / spacing + Fraction(1, 2)) * spacing) for each in noisy])
        require(output.tobytes() == snapped.clip(-self.bound, self.bound).tobytes(), "It is not the snapped value.")
        self.output = output.copy()

    def repeat(self, recorded):
        _require_same(self, recorded, lambda step: (step.scale, step.bound, step.values.shape))
        return recorded.output.copy()

    def loss_against(self, other):
        """Mironov 2012, Theorem 1, for each coordinate."""
        moves = [abs(Fraction(a) - Fraction(b)) for a, b in zip(self.values, other.values, strict=True)]
        return Loss(epsilon=sum(move + Fraction(self.bound) / 2**49 for move in moves) / Fraction(self.scale))


class FirstToReach:
    def __init__(self, answers, threshold, k, on_threshold, on_answers):
        self.answers, self.threshold, self.k = answers.astype(object), threshold, k
        self.noises, self.sensitivity = (on_threshold, on_answers), on_threshold.sensitivity

    def note(self, output, samples):
        drawn, expected = [(each.sampler, len(each.drawn)) for each in samples], (1, len(self.answers))
        require(drawn == [("laplace", n) for n in expected], "The threshold and answers must each get their own draw.")
        self.scales = [each.arguments[1] for each in samples]
        shift, noise = (each.drawn.astype(object) for each in samples)
        reached = [i for i, answer in enumerate(self.answers + noise) if answer >= self.threshold + shift[0]]
        require(output.tolist() == reached[: self.k], "These are not the first k answers to reach the threshold.")
        self.output = output.copy()

    def repeat(self, recorded):
        _require_same(self, recorded, lambda step: (step.threshold, step.k, step.noises, step.answers.shape))
        return recorded.output.copy()

    def loss_against(self, other):
        """Lyu, Su and Li 2017, Theorem 1: the threshold moves by one sensitivity, and k answers by two."""
        move = max(abs(self.answers - other.answers))
        require(move <= self.sensitivity, f"One unit moved an answer by {move:g}, past {self.sensitivity:g}.")
        return Loss(epsilon=self.sensitivity / self.scales[0] + 2 * self.k * self.sensitivity / self.scales[1])


class SamplePeople:
    """A neighbour gets the same sample, and with it anyone new. Rows that are units are known by their position."""

    def __init__(self, people, rate):
        self.frame, self.rate, self.numbers = people.frame, rate, people.of_rows().tolist()
        self.ids = self.frame[UNIT].to_list() if UNIT in self.frame.columns else range(self.frame.height)

    def note(self, output, samples):
        people, drawn = (
            dict(zip(self.ids, self.numbers, strict=True)),
            [(each.sampler, len(each.drawn)) for each in samples],
        )
        require(drawn == [("bernoulli", len(people))], "It must draw one flag for each person.")
        require(len(set(people.values())) == len(people), "Two people share a flag.")
        self.drawn_at = samples[0].arguments[1]
        self.left_out = {person for person, number in people.items() if not samples[0].drawn[number]}
        require(output.equals(self._without(self.left_out)), "The sample is not the rows of the people drawn.")

    def repeat(self, recorded):
        _require_same(self, recorded, lambda step: step.rate)
        return self._without(recorded.left_out)

    def loss_against(self, other):
        return Loss()

    def allowances(self, charges):
        """What the later steps may cost on the sample (Balle, Barthe and Gaboardi 2018, Theorem 8)."""
        (charge,) = (each.itemised() for each in charges)
        require(not charge.mu_squared, "Sampling earns no credit in mu.")
        epsilon, delta = min(charge.epsilon, sum(charge.pure_epsilons)), min(charge.delta, charge.threshold_delta)
        with mpmath.workdps(80):
            allowed = mpmath.log1p(mpmath.expm1(_real(epsilon)) / _real(self.drawn_at))
            return [Cost(Fraction(str(allowed)), delta / self.drawn_at)]

    def _without(self, people):
        return self.frame.filter(np.array([person not in people for person in self.ids], bool))
