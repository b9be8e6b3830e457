"""What only the Python client has. tests/client/web has the scenarios that both must pass."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from rig.sites import ALONE, click, site

__all__ = ["site"]
in_python = pytest.mark.parametrize("site", ["python"], indirect=True)


@in_python
def test_clients_on_one_store_share_the_limit(site):
    solo = site(**ALONE)
    clients = [solo.client("one", daily_updates=5) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: click(clients[n], *range(8 * n, 8 * n + 8)), range(3)))
    assert len(solo.uploads) == 5


def test_a_warm_up_is_collected_before_anything_is_cut(federation):
    client = federation(preset="paper", batch_size=1, passes=1).client()
    assert [click(client, number).sent for number in range(5)] == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("agent", ["sequence", "paper"])
def test_an_episodes_seed_is_128_bits_from_secrets(federation, monkeypatch, agent):
    running, seeds = federation(agent=agent), []
    gradients = running.settings.agent.gradients

    def watched(self, weights, items, episodes):
        seeds.extend(episode.seed for episode in episodes)
        return gradients(self, weights, items, episodes)

    monkeypatch.setattr(running.settings.agent, "gradients", watched)
    monkeypatch.setattr("secrets.randbits", lambda bits: 2**bits - 1)
    assert running.reader(seed=0).sync().sent == 1
    assert seeds == [2**128 - 1]
