"""Quality against epsilon on a generated population: `python -m benchmarks.shared.privacy_epsilon`.

The data is synthetic. `--validation` judges each reader's last click but one, to choose settings.
`--shrink 10` is a cheap stand-in for that: a tenth of the readers, of the batch and of the noise.
"""

import argparse
import json

import dares
from dares.cli.options import pairs
from dares.shared.data.news import generate_news
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import next_item
from dares.shared.privacy.accountant import epsilon_spent, noise_for
from dares.shared.protocol.terms import Budget
from dares.simulator.toolkit.baselines import Popularity

READERS = 100_000
JUDGED = 2000
# Noise lands on every weight, so the model is small. Each device sends one episode.
SETTINGS = {"width": 16, "slots": 400, "units": 8, "memory": 16, "episode_length": 40}
SETTINGS |= {"batch_size": 4096, "clip": 12, "learning_rate": 0.12, "row_noise": 0}


def settings_for(epsilon, given, shrink):
    settings = SETTINGS | given
    settings["batch_size"] //= shrink
    if not epsilon:
        return settings
    budget = Budget(epsilon=epsilon, contributions=1)
    equivalent = epsilon_spent(noise_for(budget) / shrink, 1, budget.delta)
    return settings | budget.model_dump() | ({"epsilon": equivalent} if shrink > 1 else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epsilon", type=float, nargs="*", default=[1, 4, 0], help="0: none")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--shrink", type=int, default=1)
    options = parser.parse_args()

    train, held = leave_k_out(generate_news(readers=READERS // options.shrink), 1)
    if options.validation:
        train, held = leave_k_out(train, 1)
    judged, held = (part.take(part.codes().user < JUDGED) for part in (train, held))

    def report(name, model, data):
        figures = next_item(model.fit(data), data, held)
        figures = {"model": name} | {key: round(value, 3) for key, value in figures.items()}
        print(json.dumps(figures), flush=True)

    given = pairs("--set", options.set)
    if not options.validation:
        report("popularity", Popularity(), train)
        # The agent knows which articles are live, and which are alike, before it learns anything.
        untrained = SETTINGS | given | {"learning_rate": 1e-12, "batch_size": 32}
        report("untrained", dares.Dares(**untrained), judged)
    for epsilon in options.epsilon:
        model = dares.Dares(**settings_for(epsilon, given, options.shrink))
        report(f"epsilon={epsilon:g}" if epsilon else "no noise", model, train)


if __name__ == "__main__":
    main()
