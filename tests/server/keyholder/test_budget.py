"""Differential privacy: the accountant, the noise, and the keyholder's books."""

import math
from itertools import product

import numpy as np
import pytest
from harness import eventually
from scipy import stats

from dares.server.keyholder.keyholder import Keyholder
from dares.shared.errors import PrivacyError, SettingsError
from dares.shared.privacy.accountant import epsilon_spent, noise_for
from dares.shared.protocol.keyholder import KeyholderPolicy
from dares.shared.protocol.terms import LONGEST, Budget

BUDGET = Budget(epsilon=2, contributions=3)
ALICE = b"a" * 16
# The ends of each range that `Budget` allows, and some values between.
SWEEP = [
    Budget(epsilon=epsilon, delta=delta, contributions=contributions)
    for epsilon, delta, contributions in product(
        (0.01, 0.1, 1, 8, 100, 1000), (1e-15, 1e-6, 0.1), (1, 5, 1000)
    )
]


@pytest.fixture(scope="module")
def opacus():
    return pytest.importorskip("opacus.accountants")


def test_the_noise_is_the_least_that_keeps_the_budget():
    for budget in SWEEP:
        noise, given = noise_for(budget), (budget.contributions, budget.delta)
        assert epsilon_spent(noise, *given) <= budget.epsilon < epsilon_spent(noise - 2e-6, *given)


def test_the_curve_is_that_of_the_gaussian_privacy_loss():
    """Delta is the mean of 1 - exp(epsilon - loss) where the loss, which is normal, is larger."""
    for budget in SWEEP:
        mu = math.sqrt(budget.contributions) / noise_for(budget)
        excess = np.linspace(0, 12 * mu, 20_001)
        density = stats.norm.pdf(budget.epsilon + excess, mu**2 / 2, mu)
        delta = np.trapezoid(-np.expm1(-excess) * density, excess)
        assert delta == pytest.approx(budget.delta, rel=0.02, abs=0)


@pytest.mark.filterwarnings("ignore")
def test_epsilon_is_never_above_the_renyi_bound(opacus):
    orders = (1 + np.geomspace(0.01, 20_000, 300)).tolist()
    for budget in SWEEP:
        accountant = opacus.RDPAccountant()
        accountant.history = [(noise_for(budget), 1.0, budget.contributions)]
        bound = accountant.get_epsilon(budget.delta, alphas=orders)
        assert epsilon_spent(noise_for(budget), budget.contributions, budget.delta) <= bound
        assert budget.delta == 0.1 or bound < 1.2 * budget.epsilon


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("epsilon", "delta", "contributions"),
    [
        (0.01, 1e-6, 1),
        (0.01, 0.1, 5),
        (0.1, 1e-9, 20),
        (1, 1e-6, 5),
        (1, 0.1, 1),
        (3, 1e-12, 2),
        (8, 1e-6, 1000),
        (100, 1e-6, 5),
        (500, 1e-3, 20),
    ],
)
def test_epsilon_agrees_with_the_numerical_accountant(opacus, epsilon, delta, contributions):
    """Opacus gives an upper bound, which allows for the errors that it is given."""
    noise = noise_for(Budget(epsilon=epsilon, delta=delta, contributions=contributions))
    accountant, error = opacus.PRVAccountant(), epsilon / 100
    accountant.history = [(noise, 1.0, contributions)]
    bound = accountant.get_epsilon(delta, eps_error=error, delta_error=delta / 10_000)
    assert bound - 2 * error <= epsilon_spent(noise, contributions, delta) <= bound


def test_the_noise_is_as_large_as_the_accountant_assumes(desk):
    desk = desk(budget=BUDGET, size=20_000, arms=tuple("abcdefghijklmnop"))
    batches = [desk.updates(4) for _ in range(20)]
    errors = [desk.error(updates, desk.offer(updates)) for updates in batches]
    gradient, counters = (np.concatenate(part) for part in zip(*errors, strict=True))
    deviation = noise_for(BUDGET) * LONGEST  # one device moves both parts by that length at most
    assert stats.kstest(gradient / deviation, "norm").statistic < 0.01
    assert gradient.std() == pytest.approx(deviation, rel=0.01)
    assert counters.std() == pytest.approx(deviation, rel=0.15)
    assert abs(np.corrcoef(errors[0].gradient, errors[1].gradient)[0, 1]) < 0.05


def test_asking_again_gets_the_same_noise_and_spends_nothing(desk):
    desk = desk(budget=BUDGET)
    updates = desk.updates(4)
    first, spent = desk.offer(updates), desk.keyholder.status().epsilon_spent
    desk.restart()
    again = desk.offer(updates[::-1] + desk.updates(2))
    assert desk.error(updates, first).gradient.any()
    assert np.array_equal(np.concatenate(first.masks), np.concatenate(again.masks))
    assert desk.keyholder.status().epsilon_spent == spent


def test_the_budget_is_never_exceeded_across_restarts(desk):
    desk = desk(budget=BUDGET)
    spent, unmasked = [desk.keyholder.status().epsilon_spent], []
    for _ in range(5):
        mine = desk.updates(device=ALICE)
        verdict = desk.offer(mine + desk.updates(4)).verdict
        unmasked.append(verdict.unusable.get(mine[0].label.id, "yes"))
        desk.now += 30 * desk.terms.lifetime  # long after the tags are forgotten
        desk.restart()
        spent.append(desk.keyholder.status().epsilon_spent)
    assert unmasked == ["yes"] * 3 + ["budget_spent"] * 2
    assert 0 == spent[0] < spent[1] < spent[2] < spent[3] == spent[5] <= BUDGET.epsilon
    assert spent[3] == pytest.approx(BUDGET.epsilon, rel=1e-4)


@pytest.mark.parametrize("other", [None, Budget(epsilon=2, contributions=4), Budget(epsilon=3)])
def test_neither_a_restart_nor_the_server_can_change_the_budget(desk, terms_of, other):
    desk = desk(budget=BUDGET)
    with pytest.raises(PrivacyError, match="give both the same"):
        desk.offer([], terms_of(other))
    with pytest.raises(SettingsError, match="promised the budget"):
        Keyholder(desk.state, KeyholderPolicy(budget=other))


def test_a_server_cannot_ask_for_less_noise(desk, terms_of):
    with pytest.raises(PrivacyError):
        desk(budget=BUDGET).offer([], terms_of(BUDGET, noise=0.99 * noise_for(BUDGET)))


def test_status_shows_the_budget_and_devices_stop_at_it(federation):
    running = federation(batch_size=2, epsilon=2, contributions=2, episode_length=4)
    assert running.status()["privacy"]["budget"]["epsilon"] == 2
    readers = [running.reader(clicks=12, max_epsilon=2) for _ in range(2)]
    sent = 0
    for _ in range(3):
        sent += sum(reader.sync(limit=1).sent for reader in readers)
        assert all(reader.settle(30) for reader in readers)
    assert sent == running.status()["applied"] == 4
    eventually(lambda: (running.status()["privacy"]["epsilon_spent"] or 0) > 1.999)
    assert running.status()["privacy"]["epsilon_spent"] <= 2
