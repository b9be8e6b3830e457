"""Race pfl: device updates a second, on one core.

    python -m benchmarks.simulator.throughput path/to/ml-100k --race batched    # or single
    python -m benchmarks.simulator.throughput path/to/news-log --race private

Both sides start from episodes of the same logs, and use Adam without momentum at the server. pfl is
given the agent's `loss`, and runs it under autograd for one device at a time, as it is built to.

`batched` and `single` have the `paper` agent and plain updates. There dares runs a backward pass
that the tests hold to that same loss. `ratio_states_given` is the ratio if building states were
free for pfl and not for dares. `private` has every default, by the log's clock. Both sides clip
each device's gradient. Only dares also blurs and rounds it, counts clicks and hands rows over.
"""

import argparse
import contextlib
import io
import itertools
import json
import sys
import time

from benchmarks.peers import PEER_PYTHON, run_json

PAPER = {"preset": "paper", "passes": 2}
RACES = {  # settings, updates before the clock starts, and updates timed
    "single": (PAPER | {"batch_size": 1, "concurrency": 5}, 1, 2000),
    "batched": (PAPER | {"batch_size": 100, "concurrency": 200}, 100, 6000),
    "private": ({"order": "time"}, 3200, 6400),
}
MAX_READERS = 20_000


def warmed_up(data_path, race):
    """A job, and the steps that are left of it."""
    import dares
    from dares.simulator.federation.virtual import VirtualFederation
    from dares.simulator.settings import SimulatorSettings
    from dares.simulator.training import Job

    (settings, warm_up, _), data = RACES[race], dares.load_dataset(data_path)
    if len(data.users) > MAX_READERS:
        rows = data.to_pandas()
        readers = rows.user.drop_duplicates().sample(MAX_READERS, random_state=0)
        rows = rows[rows.user.isin(readers)]
        data = dares.Dataset.from_pandas(rows, data.items[data.items["item"].isin(rows["item"])])
    job = Job.start(SimulatorSettings.of(**settings), data)
    steps = VirtualFederation(job).run()
    for _ in range(warm_up // job.learner.terms.batch_size):
        next(steps)
    return job, steps


def run_dares(data_path, race, updates):
    job, steps = warmed_up(data_path, race)
    batch = job.learner.terms.batch_size
    started = time.process_time()
    done = sum(len(step.members) for step in itertools.islice(steps, updates // batch))
    return {"updates_per_s": done / (time.process_time() - started)}


def run_pfl(data_path, race, updates):
    import pfl
    import torch
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.model.pytorch import PyTorchModel
    from pfl.privacy import CentrallyAppliedPrivacyMechanism, NormClippingOnly

    job, steps = warmed_up(data_path, race)
    agent, terms, start = job.learner.agent, job.learner.terms, job.learner.model()
    items, batch = start.placed(job.items), terms.batch_size
    upcoming = itertools.islice(steps, updates // batch + 1)
    episodes = [member.episode for step in upcoming for member in step.members]
    order = list(range(len(episodes)))

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            initial = agent.layout.split(start.training.copy())
            self.names = list(initial)
            self.values = torch.nn.ParameterList(map(torch.from_numpy, initial.values()))

        def loss(self, number):
            weights = {name: w[None] for name, w in zip(self.names, self.values, strict=True)}
            return agent.loss(weights, items, [episodes[int(number)]])[0].sum()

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

    clipping = (
        [CentrallyAppliedPrivacyMechanism(NormClippingOnly(2, terms.clip))] if terms.clip else []
    )

    def train(steps):
        FederatedAveraging().run(
            NNAlgorithmParams(steps, 10**9, train_cohort_size=batch, val_cohort_size=0),
            SimulatedBackend(training_data=devices, val_data=None, postprocessors=clipping),
            model,
            NNTrainHyperParams(local_num_epochs=1, local_learning_rate=1.0, local_batch_size=None),
            send_metrics_to_platform=False,
        )

    with contextlib.redirect_stdout(io.StringIO()):
        train(1)
        started = time.process_time()
        train(updates // batch)
    seconds, started = time.process_time() - started, time.process_time()
    figures = {"version": pfl.__version__, "updates_per_s": updates / seconds}
    if race == "private":
        return figures
    for episode in episodes[:updates]:
        agent.prepare(items, [episode])
    return figures | {
        "updates_per_s_states_given": updates / (seconds - time.process_time() + started)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--race", choices=RACES, default="batched")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--side", choices=["dares", "pfl"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        run = run_dares if args.side == "dares" else run_pfl
        return print(json.dumps(run(args.data, args.race, RACES[args.race][2])))
    runs = {"dares": [], "pfl": []}
    for _ in range(args.repeats):
        for side, python in (("dares", sys.executable), ("pfl", PEER_PYTHON)):
            command = [__file__, args.data, "--race", args.race, "--side", side]
            runs[side].append(run_json(python, *command))
    ours, theirs = (
        sorted(runs[side], key=lambda run: run["updates_per_s"])[args.repeats // 2] for side in runs
    )
    ratios = {
        name.replace("updates_per_s", "ratio"): ours["updates_per_s"] / rate
        for name, rate in theirs.items()
        if name != "version"
    }
    print(json.dumps({"dares": ours, "pfl": theirs} | ratios))


if __name__ == "__main__":
    main()
