"""The short form of benchmarks/server/faults.py."""

import pytest
from rig.storm import storm


@pytest.mark.parametrize(("redis", "kills"), [(False, 6), (True, 10)], ids=["sqlite", "redis"])
def test_every_update_takes_effect_once_whoever_is_killed(tmp_path, program, redis, kills):
    if redis:
        program("redis-server")
    figures = storm(tmp_path, kills, seed=1, redis=redis)
    assert sum(figures["kills"].values()) == kills
    assert figures["applied"] > 0
    assert figures["discarded"] == 0
