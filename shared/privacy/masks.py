"""Masks and noise, both expanded from a secret seed with AES-256 in counter mode."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from dares.shared.arrays import Array
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Payload

SEED_BYTES = 32


def expand_mask(seed: bytes, terms: Terms) -> Payload:
    """The keystream as little-endian integers: the counters' mask, then the gradient's."""
    split = 4 * terms.n_counters
    stream = _keystream(seed, split + terms.size * terms.dtype.itemsize)
    return Payload(
        np.frombuffer(stream, terms.dtype, offset=split),
        np.frombuffer(stream, "<i4", count=terms.n_counters),
    )


def expand_noise(seed: bytes, terms: Terms) -> Payload:
    """Rounded Gaussian noise. Added to an integer sum, it equals rounding the noisy sum."""
    count = terms.size + terms.n_counters
    bits = np.frombuffer(_keystream(seed, 16 * -(-count // 2)), "<u8") >> np.uint64(11)
    normal = np.concatenate(gaussians(*((bits + 1) / 2.0**53).reshape(2, -1)))
    return Payload(
        np.rint(normal[: terms.size] * terms.gradient_noise).astype(terms.dtype),
        np.rint(normal[terms.size : count] * terms.counter_noise).astype(np.int32),
    )


def gaussians(first: Array, second: Array) -> tuple[Array, Array]:
    """Two standard normal numbers from each two uniform ones in (0, 1], after Box and Muller."""
    radius, angle = np.sqrt(-2 * np.log(first)), 2 * np.pi * second
    return radius * np.cos(angle), radius * np.sin(angle)


def _keystream(seed: bytes, size: int) -> bytes:
    # Each seed is used for one stream, so the counter can start at zero.
    return Cipher(algorithms.AES256(seed), modes.CTR(bytes(16))).encryptor().update(bytes(size))
