import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import duckdb
import pytest
from harness import eventually, free_port
from rig.dask_cluster import dask_cluster

from dares import DaresError
from dares.simulator.experiments import executors
from dares.simulator.experiments.cells import Cell, Sweep
from dares.simulator.experiments.compare import train_and_judge
from dares.simulator.experiments.executors import executor_for
from dares.simulator.experiments.study import Study
from dares.simulator.federation import cluster

HERE = Path(__file__).parent


@pytest.fixture
def squares(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    from cell_functions import square

    return lambda *specs: [Cell("g", square, {"seed": n} | spec) for n, spec in enumerate(specs)]


def values(runs):
    return [result["value"] for result in runs["g"]]


def test_an_interrupted_sweep_resumes(small, tmp_path):
    ran, interrupt = [], [2]

    def function(spec, data):
        if spec["seed"] in interrupt:
            raise KeyboardInterrupt
        ran.append(spec["seed"])
        return {"value": spec["seed"]}

    cells = [Cell("g", function, {"seed": seed}) for seed in range(4)]
    with pytest.raises(KeyboardInterrupt):
        Sweep(small, tmp_path).run(cells)
    interrupt.clear()
    assert values(Sweep(small, tmp_path).run(cells)) == ran == [0, 1, 2, 3]

    next((tmp_path / "cells").glob("g-seed-1-*")).write_text('{"val')
    Sweep(small, tmp_path).run(cells)
    assert ran[4:] == [1]
    Sweep(small.select(user="r1"), tmp_path).run(cells[:1])
    Sweep(small, tmp_path).run([Cell("g", function, {"seed": 3, "other": True})])
    assert ran[5:] == [0, 3]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("swallowed", [False, True])
def test_an_interrupt_that_a_library_hides_is_no_failed_cell(small, tmp_path, number, swallowed):
    def function(spec, data):
        if spec["seed"] == 1:
            with duckdb.connect(config={"threads": 1}) as database, suppress(*hidden):
                threading.Timer(0.1, os.kill, [os.getpid(), number]).start()
                database.execute("SELECT sum(hash(range)) FROM range(1000000000000)").fetchall()
        return {}

    hidden, sweep = [BaseException] * swallowed, Sweep(small, tmp_path)
    before = signal.signal(number, signal.default_int_handler)  # as the command sets it
    try:
        with pytest.raises(KeyboardInterrupt):
            sweep.run([Cell("g", function, {"seed": seed}) for seed in range(3)])
    finally:
        assert signal.signal(number, before) is signal.default_int_handler
    assert not sweep.failures
    assert [path.name[:8] for path in (tmp_path / "cells").iterdir()] == ["g-seed-0"]


def test_a_failed_cell_loses_no_other_and_is_not_kept(small, tmp_path, squares):
    sweep = Sweep(small, tmp_path)
    runs = sweep.run(squares({}, {"divisor": 0}, {}, {"divisor": float("nan")}))
    assert values(runs) == [0, 4]
    assert list(sweep.failures) == ["g, seed 1", "g, seed 3"]
    assert sweep.failures["g, seed 1"].startswith("ZeroDivisionError")
    assert len(list((tmp_path / "cells").iterdir())) == 2


def test_a_process_that_dies_takes_only_its_own_cell(small, tmp_path, squares):
    with executors.Processes(1) as executor:
        sweep = Sweep(small, tmp_path, executor)
        runs = sweep.run(squares({}, {"dies": True}, {}))
    assert values(runs) == [0, 4]
    assert runs["g"][1]["rows"] == len(small)
    assert "process died" in sweep.failures["g, seed 1"]


def test_a_cluster_that_loses_a_worker_gives_the_local_results(small, tmp_path, squares):
    pytest.importorskip("distributed")
    study, gate = Study(Sweep(small, tmp_path / "local"), seeds=[0, 1]), tmp_path / "gate"
    real = study.cells("paper", train_and_judge, "paper", study.settings("paper"))
    with (
        dask_cluster(tmp_path, PYTHONPATH=str(HERE)) as (address, workers),
        executor_for(None, address) as executor,
        ThreadPoolExecutor(1) as thread,
    ):
        sweep = Sweep(small, tmp_path / "cluster", executor)
        running = thread.submit(sweep.run, squares(*[{"gate": str(gate)}] * 3) + real)
        try:
            (held, *_) = eventually(lambda: list(tmp_path.glob("gate.*")))
            (victim,) = (worker for worker in workers if held.suffix == f".{worker.pid}")
            victim.kill()
        finally:
            gate.touch()
        runs = running.result(300)
    assert not sweep.failures
    assert values(runs) == [0, 1, 4]
    local = study.sweep.run(real)
    assert [r["metrics"] for r in runs["paper"]] == [r["metrics"] for r in local["paper"]]


def test_a_missing_scheduler_is_one_clear_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(DaresError, match="cannot reach"), executor_for(None, address):
        pytest.fail("it connected")
    with pytest.raises(DaresError, match="--jobs"), executor_for(2, address):
        pytest.fail("it connected")
