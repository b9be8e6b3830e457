"""Race pfl: device updates a second with the `paper` agent, on one core.

    python -m benchmarks.simulator.throughput path/to/ml-100k --batch 100    # or --batch 1

Both sides start from episodes of the same logs, with plain updates and Adam without momentum at the
server. pfl is given `PaperAgent.loss`, and runs it under autograd for one device at a time, as it
is built to. dares stacks devices, and runs a backward pass that the tests hold to that same loss.
`ratio_states_given` is the ratio if building states were free for pfl and not for dares.
"""

import argparse
import contextlib
import io
import itertools
import json
import sys
import time

from benchmarks.peers import PEER_PYTHON, run_json

UPDATES = {1: 2000, 100: 6000}


def setting(data_path, batch):
    import dares
    from dares.simulator.settings import SimulatorSettings
    from dares.simulator.training import Job

    pace = {"batch_size": batch, "concurrency": max(5, 2 * batch), "passes": 2}
    return Job.start(SimulatorSettings.of(preset="paper", **pace), dares.load_dataset(data_path))


def run_dares(data_path, batch, updates):
    from dares.simulator.federation.virtual import VirtualFederation

    steps = VirtualFederation(setting(data_path, batch)).run()
    next(steps)
    started = time.process_time()
    done = sum(len(step.members) for step in itertools.islice(steps, updates // batch))
    return {"updates_per_s": done / (time.process_time() - started)}


def run_pfl(data_path, batch, updates):
    import numpy as np
    import pfl
    import torch
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.model.pytorch import PyTorchModel

    from dares.shared.episodes import Episode
    from dares.simulator.federation.turns import cuts_for

    job = setting(data_path, batch)
    learner, items, population = job.learner, job.items, job.population
    agent, rng = learner.agent, np.random.default_rng(0)
    cuts = cuts_for(population, learner.card.episodes, rng)
    episodes = [(device, cut) for device, own in enumerate(cuts) for cut in own]
    order = rng.permutation(len(episodes)).tolist()

    def episode(number):
        device, cut = episodes[number]
        return Episode(population.log(device), cut, number)

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            initial = agent.initial(rng)
            self.names = list(initial)
            self.values = torch.nn.ParameterList(map(torch.from_numpy, initial.values()))

        def loss(self, number):
            weights = {name: w[None] for name, w in zip(self.names, self.values, strict=True)}
            return agent.loss(weights, items, [episode(int(number))])[0].sum()

        def metrics(self, number):
            return {}

    network = Network()
    model = PyTorchModel(
        network,
        local_optimizer_create=torch.optim.SGD,
        central_optimizer=torch.optim.Adam(network.parameters(), 5e-5, betas=(0.0, 0.99)),
    )
    devices = FederatedDataset(
        lambda number: Dataset([torch.tensor([number])]), get_user_sampler("minimize_reuse", order)
    )

    def train(steps):
        FederatedAveraging().run(
            NNAlgorithmParams(steps, 10**9, train_cohort_size=batch, val_cohort_size=0),
            SimulatedBackend(training_data=devices, val_data=None),
            model,
            NNTrainHyperParams(local_num_epochs=1, local_learning_rate=1.0, local_batch_size=None),
            send_metrics_to_platform=False,
        )

    with contextlib.redirect_stdout(io.StringIO()):
        train(1)
        started = time.process_time()
        train(updates // batch)
    seconds, started = time.process_time() - started, time.process_time()
    for number in order[:updates]:
        agent.prepare(items, [episode(number)])
    on_states = time.process_time() - started
    return {
        "version": pfl.__version__,
        "updates_per_s": updates / seconds,
        "updates_per_s_states_given": updates / (seconds - on_states),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--batch", type=int, choices=UPDATES, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--side", choices=["dares", "pfl"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        run = run_dares if args.side == "dares" else run_pfl
        return print(json.dumps(run(args.data, args.batch, UPDATES[args.batch])))
    runs = {"dares": [], "pfl": []}
    for _ in range(args.repeats):
        for side, python in (("dares", sys.executable), ("pfl", PEER_PYTHON)):
            command = [__file__, args.data, "--batch", args.batch, "--side", side]
            runs[side].append(run_json(python, *command))
    ours, theirs = (
        sorted(runs[side], key=lambda run: run["updates_per_s"])[args.repeats // 2] for side in runs
    )
    ratios = {
        "ratio": ours["updates_per_s"] / theirs["updates_per_s"],
        "ratio_states_given": ours["updates_per_s"] / theirs["updates_per_s_states_given"],
    }
    print(json.dumps({"dares": ours, "pfl": theirs} | ratios))


if __name__ == "__main__":
    main()
