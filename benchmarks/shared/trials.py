"""How often a trial of equal arms ever names a winner, and how soon a true lift is found.

    python -m benchmarks.shared.trials [TRIALS]

The sites are synthetic. Each trial is looked at 200 times.
The last line printed is every figure, as JSON.
"""

import json
import sys

import numpy as np
from rig.trial_site import TrialSite

LOOKS, VISITS = 200, 2_000_000
NOISE = 916  # that of epsilon=8, with the default contributions and episodes
SITES = {
    "20,000 readers": TrialSite(),
    "2,000 readers": TrialSite(readers=2000),
    "200 readers": TrialSite(readers=200),
    "a tenth in one arm": TrialSite(share=0.1),
    "privacy noise": TrialSite(noise=NOISE),
}


def measure(site, trials, rng):
    visits = VISITS * (1000 if site.noise else 1)
    false = [site.first_winner(rng, visits, LOOKS) is not None for _ in range(trials)]
    better = site._replace(lift=0.2)
    found = [better.first_winner(rng, visits, LOOKS) for _ in range(trials // 5)]
    needed = [each[1] if each and each[0] == "a" else np.inf for each in found]
    half, most = np.quantile(needed, [0.5, 0.9], method="higher").round(-2)
    return {"false_winners": np.mean(false), "found": np.isfinite(needed).mean()} | {
        "visits_for_half": half,
        "visits_for_nine_tenths": most,
    }


def main():
    trials, table = int(sys.argv[1]) if len(sys.argv) > 1 else 1000, {}
    for name, site in SITES.items():
        table[name] = measure(site, trials, np.random.default_rng(0))
        print(name, {key: float(value) for key, value in table[name].items()}, flush=True)
    print(json.dumps(table))


if __name__ == "__main__":
    main()
