import pandas as pd
from harness import JOIN, eventually, small_catalog
from rig.dask_cluster import dask_cluster

import dares
from dares.server.learning.throttle import Throttle
from dares.shared.io.connection import Connection
from dares.simulator.federation.fleet import Fleet

DEVICES, EPISODES = 24, 8


def test_a_fleet_on_a_cluster_survives_a_killed_worker_and_no_click_counts_twice(
    federation, tmp_path
):
    running = federation(episode_length=4, negatives=1)
    ids = [record["item"] for record in small_catalog()]
    rows = [(user, ids[user + n]) for user in range(DEVICES) for n in range(2 * EPISODES)]
    data = dares.load_dataset(pd.DataFrame(rows, columns=["user", "item"]))
    client = {"keyholder": running.public_key, "min_batch_size": 4, "weak_episodes": True}
    with dask_cluster(tmp_path) as (address, workers):
        fleet = Fleet(server=running.url, key=JOIN, client=client, concurrency=8, scheduler=address)
        killed = False
        for progress in fleet.run(data, Connection(running.url, JOIN)):
            if not killed and progress.status.applied >= 24:
                stores = [len(list(tmp_path.glob(f"worker-{n}/dares-*/*.db"))) for n in (1, 2)]
                workers[stores.index(max(stores))].kill()
                killed = True
    status = running.status()
    assert set(status["discard_reasons"]) == {"replayed"}
    # Only the last few episodes can be left without a batch.
    assert DEVICES * EPISODES - 3 * EPISODES <= status["applied"] <= DEVICES * EPISODES


def test_a_fleet_replays_whole_histories_past_the_daily_limit_and_the_share(
    federation, monkeypatch
):
    monkeypatch.setattr(Throttle, "share", lambda *_: 1e-5)
    running = federation(plain=True, batch_size=1, episode_length=1, negatives=0, width=4)
    eventually(lambda: running.status()["share"] < 1)
    rows = [(user, f"item-{n}") for user in range(2) for n in range(35)]
    data = dares.load_dataset(pd.DataFrame(rows, columns=["user", "item"]))
    fleet = Fleet(server=running.url, key=JOIN, client={"plain": True}, workers=1)
    *_, last = fleet.run(data, Connection(running.url, JOIN))
    assert last.sent == last.planned == 70
