"""Click counts in a model's file, and in a checkpoint."""

import numpy as np
import pytest
from rig.devices import ITEMS, Forger, tiny_seed

from dares.server.storage.checkpoint import Checkpoint
from dares.shared.errors import ProtocolError
from dares.shared.io.parsing import pack, unpack
from dares.shared.protocol.model import COUNT_TYPES, Model, read_header


def train(learner, steps):
    """What happens at a step follows from its number alone."""
    for step in range(learner.step, learner.step + steps):
        forger, rng = Forger(learner.terms, seed=step), np.random.default_rng(step)
        payloads = [forger.honest([f"item-{n}"]) for n in rng.integers(step, step + 5, 4)]
        label = forger.update(learner.version, step).label
        learner.apply(learner.scheme.add(payloads), [label], 1.8e9 + 1000.1 * step)
    return learner


def trained(**settings):
    return train(tiny_seed(plain=True, slots=4, **settings).learner(ITEMS), 8)


@pytest.mark.parametrize("average", [0, 0.9])
def test_a_file_and_a_download_give_back_the_counts(average):
    model = trained(average=average).model()
    assert len(model.counts.keys) > 4
    for data in (model.to_bytes(), model.to_download(["rows"])):
        assert read_header(data).format == 3
        for name in COUNT_TYPES:
            assert np.array_equal(
                *(getattr(m.counts, name) for m in (model, Model.from_bytes(data)))
            )


DAMAGE = {
    "missing": lambda part: None,
    "shorter": lambda part: part[1:],
    "another type": lambda part: part.astype(np.float32),
    "another shape": lambda part: part[None],
}
NUMBERS = [("totals", np.nan), ("totals", -1), ("totals", 1e300), ("time", np.inf), ("time", -1)]


def damaged(name, change):
    tensors, metadata = unpack(trained().model().to_download(["rows"]), "the model")
    tensors[f"counts/{name}"] = change(tensors[f"counts/{name}"])
    return pack({name: part for name, part in tensors.items() if part is not None}, metadata)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", COUNT_TYPES)
def test_counts_of_another_form_are_refused(name, damage):
    with pytest.raises(ProtocolError, match="counts do not have the form"):
        Model.from_bytes(damaged(name, DAMAGE[damage]))


@pytest.mark.parametrize(("name", "number"), NUMBERS)
def test_impossible_counts_are_refused(name, number):
    with pytest.raises(ProtocolError, match="negative or not finite"):
        Model.from_bytes(damaged(name, lambda part: np.full_like(part, number)))


@pytest.mark.parametrize("steps", [0, 8])
def test_a_learner_carries_on_from_its_checkpoint_bit_for_bit(steps):
    first = train(tiny_seed(plain=True, slots=4).learner(ITEMS), steps)
    stored = Checkpoint.of(first).to_bytes()
    second = Checkpoint.from_bytes(stored).learner()
    second.follow(ITEMS)
    assert Checkpoint.of(second).to_bytes() == stored
    before = first.slots.tolist()
    assert Checkpoint.of(train(second, 8)).to_bytes() == Checkpoint.of(train(first, 8)).to_bytes()
    assert first.slots.tolist() != before
