"""The sums of the arms' counters: since the federation began, and since its trial did."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from dares.shared.arrays import Ints
from dares.shared.protocol.terms import COUNTERS, Terms
from dares.shared.trials import GROUPS, ArmCounts, ClickRate, click_rate, trial_rates

Totals = dict[str, dict[str, int]]  # by arm, then by counter


class TrialSums(BaseModel):
    shares: dict[str, float]
    arms: dict[str, ArmCounts]
    noise: float = 0.0


class ArmSums(BaseModel):
    """The head and the checkpoint both hold these. `noise` is a variance, that of each count."""

    arms: Totals
    noise: float | None = None  # release 0.1.0 did not keep it
    trial: TrialSums | None = None

    @classmethod
    def under(cls, terms: Terms, earlier: "ArmSums | None" = None, step: int = 0) -> Self:
        """Carry on from sums of so many steps. Other arms or shares begin another trial."""
        earlier, zeros = earlier or ArmSums(arms={}), dict.fromkeys(COUNTERS, 0)
        arms = {arm: zeros | earlier.arms.get(arm, {}) for arm in terms.arms}
        noise = step * terms.counter_noise if earlier.noise is None else earlier.noise
        trial = earlier.trial if terms.shares else None
        if terms.shares and not (trial and trial.shares == terms.shares):
            fresh = {arm: ArmCounts() for arm in terms.shares}
            trial = TrialSums(shares=terms.shares, arms=fresh)
        return cls(arms=arms, noise=noise, trial=trial)

    def plus(self, counters: Ints, terms: Terms) -> "ArmSums":
        """With those of one more batch."""
        rows, groups = np.split(counters, [len(terms.arms) * len(COUNTERS)])
        new = dict(zip(terms.arms, rows.reshape(len(terms.arms), -1).tolist(), strict=True))
        arms = {
            arm: {name: self.arms[arm][name] + n for name, n in zip(COUNTERS, row, strict=True)}
            for arm, row in new.items()
        }
        if trial := self.trial:
            counts = {
                arm: ArmCounts(
                    total=np.add(trial.arms[arm].total, new[arm][-2:]).tolist(),
                    groups=np.add(trial.arms[arm].groups, pairs).tolist(),
                )
                for arm, pairs in zip(terms.trial_arms, groups.reshape(-1, GROUPS, 2), strict=True)
            }
            trial = TrialSums(
                shares=trial.shares, arms=counts, noise=trial.noise + terms.counter_noise
            )
        return ArmSums(arms=arms, noise=(self.noise or 0) + terms.counter_noise, trial=trial)

    def rates(self, terms: Terms) -> dict[str, ClickRate]:
        """Of the trial's arms since it began. Without one, of every arm that readers see."""
        if trial := self.trial:
            most = terms.budget.contributions * terms.counter_norm if terms.budget else 2.0**63
            return trial_rates({a: trial.arms[a] for a in terms.trial_arms}, trial.noise, most)
        seen = {arm: self.arms[arm] for arm in terms.arms[1:]}
        return {a: click_rate(n["shown"], n["clicked"], self.noise or 0) for a, n in seen.items()}
