"""A masked update as PINE's vector: its proof's parameters, its mask, and a sum's noise."""

import math
from functools import lru_cache

import numpy as np

from dares.shared.arrays import Array
from dares.shared.privacy.pine import MEAS_SHARE, Pine, Xof, helper_share
from dares.shared.protocol.terms import LONGEST, Terms
from dares.shared.protocol.update import Payload

CHUNK = 57  # with it the checks take 31 calls, and their proof is about as short as can be
# A cheat can try the first kind offline, at 2**-84 a try. The second is 2**-48 an upload.
PROOFS, NORM_PROOFS = 4, 2
MOST_POINTS = 128  # more would shorten a large model's proof, and take longer to make it


@lru_cache(16)
def pine_for(numbers: int) -> Pine:
    """For the gradient, the cells and the counters together."""
    points = min(MOST_POINTS, 1 << math.isqrt(numbers // 4 + 1).bit_length())
    return Pine(numbers, LONGEST, CHUNK, -(-numbers // (points - 1)), PROOFS, NORM_PROOFS)


def as_payload(vector: Array, terms: Terms) -> Payload:
    return Payload(vector[: terms.size], vector[terms.size :])


def expand_mask(seed: bytes, terms: Terms) -> Payload:
    """The keyholder's share of an update. With the server's, it sums to the update's numbers."""
    return as_payload(helper_share(seed, terms.dimension).view(np.int64), terms)


def expand_noise(seed: bytes, terms: Terms) -> Payload:
    """Rounded Gaussian noise. Added to an integer sum, it equals rounding the noisy sum."""
    count = terms.dimension
    stream = Xof(seed, MEAS_SHARE, b"noise").next(16 * -(-count // 2))
    bits = np.frombuffer(stream, "<u8") >> np.uint64(11)
    normal = np.concatenate(gaussians(*((bits + 1) / 2.0**53).reshape(2, -1)))
    return as_payload(np.rint(normal[:count] * terms.deviation).astype(np.int64), terms)


def gaussians(first: Array, second: Array) -> tuple[Array, Array]:
    """Two standard normal numbers from each two uniform ones in (0, 1], after Box and Muller."""
    radius, angle = np.sqrt(-2 * np.log(first)), 2 * np.pi * second
    return radius * np.cos(angle), radius * np.sin(angle)
