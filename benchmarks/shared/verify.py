"""Proving an update's length and verifying it twice, against the projections that this needs.

    python -m benchmarks.shared.verify

Prints one JSON object. Each of the three parties must make the keystream of 100 random projections,
and multiply by them: that is the floor. It is timed here on its own, into memory that is already
there, and with the best of several block sizes. `ratio` is the floor over the whole, at the worse
of the two default sizes. Times are medians in milliseconds, on one thread.
"""

import json
import os
import statistics
import time

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from threadpoolctl import threadpool_limits

from dares.shared.privacy.masks import pine_for
from dares.shared.privacy.pine import HELPER, LEADER, RAND_BYTES, SIGNS
from dares.shared.protocol.terms import LONGEST

SIZES = {"news": (12_672, 200), "megabyte": (243_200, 20)}  # numbers, and rounds


def projecting(size, block):
    zeros, numbers = bytes(25 * size), np.random.default_rng(0).random(size) * 2**32
    stream, signs = np.empty(25 * size + 16, np.uint8), np.empty((100, block // 4, 4))

    def run():
        cipher = Cipher(algorithms.AES128(zeros[:16]), modes.CTR(zeros[:16]))
        cipher.encryptor().update_into(zeros, stream)
        rows, total = stream[:-16].reshape(100, -1), np.zeros(100)
        for at in range(0, size - block + 1, block):  # it is even spared the last, short block
            SIGNS.take(rows[:, at // 4 : (at + block) // 4], 0, signs, "clip")
            total += signs.reshape(100, -1) @ numbers[at : at + block]

    return run


def measure(size, rounds):
    pine, direction = pine_for(size), np.random.default_rng(0).standard_normal(size)
    numbers = (direction * LONGEST / np.linalg.norm(direction)).astype(np.int16)
    floors, times = {block: projecting(size, block) for block in (384, 768, 1152)}, {}

    def timed(name, call, *arguments):
        started = time.perf_counter()
        result = call(*arguments)
        times.setdefault(name, []).append(1000 * (time.perf_counter() - started))
        return result

    for _ in range(rounds):
        key, nonce = os.urandom(32), os.urandom(16)
        public, *shares = timed("prove", pine.shard, numbers, nonce, os.urandom(RAND_BYTES))
        leader = timed("server", pine.prepare, LEADER, key, nonce, public, shares[LEADER])
        helper = timed("keyholder", pine.prepare, HELPER, key, nonce, public, shares[HELPER])
        assert timed("decide", pine.decide, leader.share, helper.share) == leader.seeds
        for block, run in floors.items():
            timed(block, run)
    medians = {name: round(statistics.median(own), 3) for name, own in times.items()}
    floor = 3 * min(medians.pop(block) for block in floors)
    ratio = round(floor / sum(medians.values()), 3)
    sizes = {"numbers": size, "proof_bytes": pine.proof_bytes, "exchanged": len(leader.share)}
    return sizes | medians | {"floor": round(floor, 3), "ratio": ratio}


def main():
    with threadpool_limits(1):
        result = {name: measure(*own) for name, own in SIZES.items()}
    print(json.dumps(result | {"ratio": min(own["ratio"] for own in result.values())}))


if __name__ == "__main__":
    main()
