"""How soon the keyholder shuts out devices that spoil batches, when identities are signed.

    python -m benchmarks.server.hostile_signed [--devices 943] [--share 0.05] [--spoiling 1.0]

Prints one JSON object. Devices take part at random, through the real queue, learner and keyholder
with a tiny model. `spoiling` is how often a hostile device sends garbage, and `applied_share` is
the share of honest updates that reached the model in each tenth of the run.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from rig.bench import Bench

from dares.shared.privacy.identity import Identity

BATCH = 32
POINTS = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", type=int, default=943)
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--spoiling", type=float, default=1.0)
    parser.add_argument("--batches", type=int, default=1800)
    options, issuer, rng = parser.parse_args(), Ed25519PrivateKey.generate(), random.Random(0)
    identities = [Identity.issue(str(number), issuer) for number in range(options.devices)]
    hostile, suspended, shares = round(options.share * options.devices), set(), []
    policy = {"issuer": issuer.public_key().public_bytes_raw().hex()}
    with (
        tempfile.TemporaryDirectory(prefix="dares-") as folder,
        closing(Bench(Path(folder), policy=policy, batch_size=BATCH)) as bench,
    ):
        honest, garbage, sent = bench.forger.honest(), bench.forger.garbage(), {}
        for _ in range(POINTS):
            states = Counter()
            for _ in range(options.batches // POINTS):
                for number in rng.sample(range(options.devices), BATCH):
                    spoils = number < hostile and rng.random() < options.spoiling
                    device, signature = identities[number]
                    payload = garbage if spoils else honest
                    (update,) = bench.send(payload=payload, device=device, signature=signature)
                    sent[update.label.id] = number
                bench.drain()
                for name, receipt in zip(list(sent), bench.queue.receipts(list(sent)), strict=True):
                    if receipt.state != "queued":
                        number = sent.pop(name)
                        states[receipt.state] += number >= hostile
                        suspended.update([number] * (receipt.reason == "suspended"))
            shares.append(round(states["applied"] / states.total(), 2))
    found = sum(number < hostile for number in suspended)
    figures = {"hostile": hostile, "found": found, "honest_suspended": len(suspended) - found}
    print(json.dumps(vars(options) | figures | {"applied_share": shares}))


if __name__ == "__main__":
    main()
