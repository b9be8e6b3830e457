"""`dares up`, with the README's curl line and the example application against it."""

import json
import re
import sys

import httpx
import psutil
import safetensors.numpy
from harness import ROOT, eventually, free_port


def test_up_serves_curl_and_the_reader_and_ctrl_c_leaves_nothing(shell, program):
    program("curl")
    port = free_port()
    up = shell.start(f"exec dares up --port {port}")
    exports = "".join(up.stdout.readline() for _ in range(4))
    given = dict(re.findall(r"export (\w+)=(\S+)", exports))

    def status():
        key = {"Authorization": f"Bearer {given['DARES_ADMIN_KEY']}"}
        return httpx.get(given["DARES_SERVER"] + "/v1/status", headers=key, timeout=60).json()

    eventually(lambda: status()["version"], seconds=200)
    assert status()["privacy"]["masked"]

    (curl,) = re.findall(r"^curl .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    shell.run(exports + curl)
    assert safetensors.numpy.load_file(shell.folder / "model.safetensors")

    reader = ROOT / "examples" / "news_reader.py"
    assert len(reader.read_text().splitlines()) < 100
    screen = shell.run(f"{exports}{sys.executable} {reader}", typed="1\n\nq\n")
    assert screen.count("no history yet") == 1
    assert "Opening http" in screen
    assert "updates sent: 1" in screen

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
