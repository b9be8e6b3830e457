"""What 5% of hostile devices cost in ranking quality.

    python -m benchmarks.simulator.hostile DATA [--seeds 3] [--share 0.05]

Prints one JSON object: for each attack, NDCG@10 on each user's last click (sampled and full), the
share of updates discarded, and `loss`, the share of the honest run's sampled NDCG that is gone.
Hostile devices send as many updates as they would if honest. Identities are not signed.
"""

import argparse
import json

import numpy as np

from dares import Dares, load_dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import next_item
from dares.simulator.federation.virtual import VirtualFederation


def huge(gradient, rng):
    return 1e6 * rng.standard_normal(len(gradient), np.float32)


def garbage(gradient, rng):
    return np.frombuffer(rng.bytes(gradient.nbytes), gradient.dtype)


# name -> whether updates are plain, and what a hostile device sends in place of its gradient
ATTACKS = {
    "none": (True, None),
    "plain_huge": (True, huge),
    "plain_reversed": (True, lambda gradient, rng: -gradient),
    "plain_reversed_and_huge": (True, lambda gradient, rng: -1e6 * gradient),
    "masked_garbage": (False, garbage),
    # Only the sum of masked updates can be checked, and this keeps it within bounds.
    "masked_reversed_tenfold": (False, lambda gradient, rng: -10 * gradient),
}


def driver_with(attack, share, seed):
    def driver(job):
        rng = np.random.default_rng([seed, 7])
        hostile = rng.permutation(len(job.population)) < round(share * len(job.population))

        def intercept(member, payload):
            if attack and hostile[member.device]:
                return payload._replace(gradient=attack(payload.gradient, rng))
            return payload

        return VirtualFederation(job, intercept).reports()

    return driver


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--attacks", nargs="+", default=[*ATTACKS][1:], choices=[*ATTACKS][1:])
    options, result = parser.parse_args(), {}
    train, test = leave_k_out(load_dataset(options.data), 1, min_interactions=5)
    for name in ("none", *options.attacks):
        (plain, attack), runs = ATTACKS[name], []
        for seed in range(options.seeds):
            driver = driver_with(attack, options.share, seed)
            model = Dares(seed=seed, plain=plain).fit(train, driver=driver)
            figures, updates = next_item(model, train, test), model.history.updates
            discarded = updates["discarded"] / updates["sent"]
            runs.append([figures["ndcg10_sampled"], figures["ndcg10_full"], discarded])
        sampled, full, discarded = np.mean(runs, 0).round(4).tolist()
        result[name] = {"ndcg10_sampled": sampled, "ndcg10_full": full, "discarded": discarded}
        result[name]["loss"] = round(1 - sampled / result["none"]["ndcg10_sampled"], 3)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
