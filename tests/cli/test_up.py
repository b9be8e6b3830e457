"""`dares up`, with the README's curl line and the example application against it."""

import json
import re
import sys

import httpx
import psutil
import safetensors.numpy
from harness import ROOT, eventually, free_port

import dares


def test_up_serves_curl_and_the_reader_and_ctrl_c_leaves_nothing(shell, program):
    program("curl")
    port = free_port()
    up = shell.start(f"exec dares up --port {port}")
    exports = "".join(up.stdout.readline() for _ in range(4))
    given = dict(re.findall(r"export (\w+)=(\S+)", exports))

    def status():
        key = {"Authorization": f"Bearer {given['DARES_ADMIN_KEY']}"}
        return httpx.get(given["DARES_SERVER"] + "/v1/status", headers=key, timeout=60).json()

    eventually(lambda: all(rate["clicked"] for rate in status()["rates"].values()), seconds=200)
    now = status()
    assert now["privacy"]["masked"]
    assert now["trial"]["shares"] == {"agent": 0.5, "most_read": 0.5}
    assert all(0 < now["rates"][arm]["ctr"] < 1 for arm in ("agent", "most_read"))
    assert not any(now["arms"]["replay"].values())

    (curl,) = re.findall(r"^curl .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    shell.run(exports + curl)
    assert safetensors.numpy.load_file(shell.folder / "model.safetensors")

    reader = ROOT / "examples" / "news_reader.py"
    assert len(reader.read_text().splitlines()) < 100
    store = shell.folder / "reader.db"  # left to itself, it would draw either arm
    dares.Client(given["DARES_SERVER"], store, key=given["DARES_JOIN_KEY"], arm="agent").close()
    screen = shell.run(f"{exports}{sys.executable} {reader}", typed="1\n\nq\n")
    assert screen.count("no history yet") == 1
    assert "Opening http" in screen
    assert "updates sent: 1" in screen

    said = ""
    while "agent with most_read" not in said and "agent is" not in said:
        line = up.stderr.readline()
        assert line, said
        said += line
    assert "synthetic readers" in said
    assert "agent: " in said
    assert "most_read: " in said

    below = shell.interrupt(up)
    errors = up.communicate()[1]
    assert (up.returncode, "Traceback" in errors) == (130, False)
    assert len(below) >= 2
    assert not [process for process in below if process.is_running()]
    assert not list((shell.folder / "tmp").iterdir())


def test_children_stop_even_if_their_parent_is_killed(shell, small_news):
    up = shell.start(f"exec dares up --port 0 --data {small_news} --json --set workers=1")
    assert json.loads(up.stdout.readline())["keyholder_key"]
    parent = psutil.Process(up.pid)
    below = eventually(lambda: (found := parent.children()) and len(found) == 3 and found)
    up.kill()

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(gone, below)))
    assert not list((shell.folder / "tmp").glob("*/*"))  # DuckDB's spill folder stays, empty


def test_readers_of_ones_own_old_log_are_spread_over_ones_own_arms(shell):
    items = "".join(f"i{n},Story {n},1500000000,1500900000\n" for n in range(30))
    rows = "".join(f"u{u},i{(u + n) % 30},{1500000100 + n}\n" for u in range(9) for n in range(12))
    (shell.folder / "site").mkdir()
    (shell.folder / "site" / "items.csv").write_text(f"item,title,published,expires\n{items}")
    (shell.folder / "site" / "interactions.csv").write_text(f"user,item,timestamp\n{rows}")
    options = """--preset paper --set workers=1 --set 'arms=["agent","newest"]' --visit-rate 50"""
    up = shell.start(f"exec dares up --port 0 --data site --json {options}")
    access = json.loads(up.stdout.readline())
    key = {"Authorization": f"Bearer {access['admin_key']}"}

    def both_click():
        rates = httpx.get(access["server"] + "/v1/status", headers=key, timeout=60).json()["rates"]
        return all(0 < rates[arm]["clicked"] < rates[arm]["shown"] for arm in ("agent", "newest"))

    eventually(both_click, seconds=200)
    shell.interrupt(up)
    output, errors = up.communicate()
    assert (up.returncode, output) == (130, "")
    assert "all dates move on" in errors
