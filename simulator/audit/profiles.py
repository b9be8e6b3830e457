"""Guessing a device's profile: the category of each field, or the band that a number is in."""

from collections.abc import Iterator, Sequence

import numpy as np

from dares.shared.arrays import Flags
from dares.shared.catalog.features import PERSONAL_WIDTHS
from dares.simulator.audit.geometry import columns, log
from dares.simulator.audit.guesser import Guesser, Question
from dares.simulator.audit.scoring import PRIOR, Figures, Guess, judge, marks
from dares.simulator.audit.watching import Participation, Recording, Trails

Case = tuple[int, Sequence[Participation]]


def attack_profiles(
    run: Recording, known: Trails, others: Trails, rng: np.random.Generator, *, linked: bool
) -> dict[str, Figures | None]:
    """Figures by field: from all of a device's gradients if `linked`, else from each alone."""
    profiles, fields = run.population.profiles, _fields(run)
    if not fields:
        return {}
    prior = log(np.bincount(profiles.columns, minlength=profiles.width) / len(profiles))
    asked = np.any(list(fields.values()), axis=0)

    def cases(trails: Trails) -> list[Case]:
        if linked:
            return list(trails.items())
        return [(device, [visit]) for device, trail in trails.items() for visit in trail]

    def truth(device: int) -> Flags:
        return profiles.row(device).astype(np.bool_)

    def question(trail: Sequence[Participation]) -> Question:
        seen = np.array([visit.sighting.clues.profile for visit in trail], np.float32)
        count = columns(np.full(len(prior), np.log(len(trail))))
        clues = np.hstack([seen.mean(0), seen.min(0), seen.max(0), count])
        return Question(prior[asked], clues[asked])

    guesser = Guesser.fit(
        cases(known), lambda case: (question(case[1]), np.flatnonzero(truth(case[0])[asked])), rng
    )
    answers = [(device, guesser(question(trail))) for device, trail in cases(others)]

    def guesses(field: Flags) -> Iterator[Guess]:
        for device, odds in answers:
            scores = {"learned": odds[field[asked]], PRIOR: prior[field]}
            yield Guess(device, scores, np.flatnonzero(truth(device)[field]))

    return {name: judge(marks(guesses(field))) for name, field in fields.items()}


def _fields(run: Recording) -> dict[str, Flags]:
    """The columns that tell each field's value. A number's first column is always set."""
    encoder, fields, start = run.learner.card.encoder, {}, 0
    for name, kind in sorted(encoder.fields.user.items()):
        fields[name] = np.zeros(encoder.user_width, bool)
        fields[name][start + (kind == "number") : start + PERSONAL_WIDTHS[kind]] = True
        start += PERSONAL_WIDTHS[kind]
    return fields
