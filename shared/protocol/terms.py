"""The terms of a federation: what a device agrees to when it sends an update."""

import hashlib
import math
import struct
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from dares.shared.arrays import Ints
from dares.shared.io.parsing import Checked
from dares.shared.trials import GROUPS, MAX_TRIAL_ARMS

DEFAULT_BATCH_SIZE = 32
MAX_BATCH_SIZE = 4096
MAX_PARAMETERS = 8_000_000
MAX_LIFETIME = 7 * 86_400
COUNTERS = ("steps", "reward", "shown", "clicked")
REPLAY_ARM = "replay"  # counts the policy's choices on imported history, which nobody saw
PROOF_VERSION = 1  # PINE; release 0.1.0 masked its updates without a proof
LONGEST = 1883  # of a masked update: the most that its proof can soundly bound
COUNTER_SHARE = 0.1  # of that length's square, and so of a privacy budget
MAX_COUNTER_NORM = int(LONGEST * math.sqrt(COUNTER_SHARE))  # of a masked update

ARM_PATTERN = r"^[A-Za-z0-9_-]{1,32}$"
ArmName = Annotated[str, Field(pattern=ARM_PATTERN)]
Shares = Annotated[
    dict[ArmName, Annotated[float, Field(gt=0, le=1e6)]], Field(max_length=MAX_TRIAL_ARMS)
]


class Budget(Checked):
    """User-level differential privacy: (epsilon, delta) over all that one device ever sends."""

    epsilon: float = Field(ge=0.01, le=1000)
    delta: float = Field(1e-6, ge=1e-15, le=0.1)
    contributions: int = Field(5, ge=1, le=1000)  # updates unmasked per device, ever


class Terms(Checked):
    masked: bool
    batch_size: int = Field(ge=1, le=MAX_BATCH_SIZE)
    size: int = Field(ge=1, le=MAX_PARAMETERS)  # numbers in a gradient, with its cells
    cells: int = Field(0, ge=0, le=2**18, multiple_of=4)  # the last of those, which count clicks
    proof_version: int = Field(0, ge=0, lt=2**63)
    clip: float | None = Field(ge=1e-6, le=1e6)
    arms: tuple[ArmName, ...] = Field(min_length=1, max_length=16)
    # In a trial, devices draw one of these arms, in proportion to these numbers.
    shares: Shares = Field({})
    counter_norm: int = Field(ge=1, le=8000)  # bound on the length of one update's counters
    lifetime: int = Field(ge=1, le=MAX_LIFETIME)  # seconds that an update may wait for a batch
    budget: Budget | None = None
    noise: float = Field(0.0, ge=0, le=5000)  # the multiplier that `budget` needs

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.masked and (self.clip is None or self.batch_size < 2):
            raise ValueError(
                "without plain=true, updates need a clip and a batch_size of 2 or more"
            )
        if (self.budget is None) != (self.noise == 0) or (self.budget and not self.masked):
            raise ValueError("differential privacy needs masked updates, an epsilon and noise")
        if self.shares.keys() - set(self.arms[1:]):
            raise ValueError(f"{REPLAY_ARM!r}, or an arm that is not listed, cannot have a share")
        if self.cells >= self.size:
            raise ValueError("an update must have more numbers than cells")
        if self.proof_version == PROOF_VERSION and not self.counter_unit:
            raise ValueError("the counters do not fit into an update")
        return self

    @property
    def n_counters(self) -> int:
        return len(self.arms) * len(COUNTERS) + len(self.shares) * GROUPS * 2

    @property
    def trial_arms(self) -> list[str]:
        """In the order of `arms`: a JSON object need not keep its own."""
        return [arm for arm in self.arms if arm in self.shares]

    @property
    def dimension(self) -> int:
        """All of an update's numbers."""
        return self.size + self.n_counters

    @property
    def counter_unit(self) -> int:
        """What one count is sent as."""
        return MAX_COUNTER_NORM // self.counter_norm if self.masked else 1

    @property
    def deviation(self) -> float:
        """Of the noise on each number of a sum."""
        return self.noise * LONGEST

    @property
    def counter_noise(self) -> float:
        """The variance of the noise on each count of a sum."""
        return (self.deviation / self.counter_unit) ** 2 if self.noise else 0.0

    def in_arm(self, counts: Ints, arm: str = REPLAY_ARM, group: int = 0) -> Ints:
        """Place `counts` [devices, 4] among all counters [devices, n_counters]."""
        rows = np.zeros((len(counts), len(self.arms), len(COUNTERS)), np.int64)
        groups = np.zeros((len(counts), len(self.shares), GROUPS, 2), np.int64)
        if arm in self.arms:
            rows[:, self.arms.index(arm)] = counts
        if arm in self.shares:
            groups[:, self.trial_arms.index(arm), group] = counts[:, -2:]
        return np.hstack([part.reshape(len(counts), -1) for part in (rows, groups)])

    @cached_property
    def short_digest(self) -> str:
        """Labels an update, so that one made for earlier terms is never summed under these."""
        return hashlib.sha256(self.digest() + bytes([self.masked])).hexdigest()[:16]

    def digest(self) -> bytes:
        """Sealed into each envelope, so that the keyholder unmasks on these terms or none."""
        budget = self.budget
        numbers = struct.pack(
            "<6Q4d",
            *(self.batch_size, self.size, self.n_counters, self.counter_norm, self.lifetime),
            budget.contributions if budget else 0,
            *(self.clip or 0.0, self.noise),
            *((budget.epsilon, budget.delta) if budget else (0.0, 0.0)),
        )
        proof = struct.pack("<Q", self.proof_version) if self.proof_version else b""
        trial = (struct.pack("<32sd", arm.encode(), self.shares[arm]) for arm in self.trial_arms)
        return hashlib.sha256(b"".join([numbers, proof, *trial])).digest()
