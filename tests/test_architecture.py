"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import re
import subprocess
import sys
from collections import Counter

import httpx
import pytest
from harness import JOIN, ROOT, clean_environment, eventually, free_port

FOLDERS = ("client", "server", "shared", "simulator")
SOURCE = [
    path
    for folder in (*FOLDERS, "src/dares/cli", "src/dares/testing")
    for path in (ROOT / folder).rglob("*.py")
]


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


def test_a_class_name_means_one_thing():
    names = Counter(node.name for path in SOURCE for node in nodes(path, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_at_most_eight_modules_lie_loose(folder):
    assert 0 < len(list((ROOT / folder).glob("[!_]*.py"))) <= 8


def test_the_clients_sql_is_in_its_storage():
    statement = re.compile(r"\b(SELECT|INSERT|UPDATE|DELETE|PRAGMA)\b")
    files = (ROOT / "client").rglob("*.py")
    assert {path.parent.name for path in files if statement.search(path.read_text())} == {"storage"}


def test_the_way_of_a_click_names_real_files_once_each():
    text = (ROOT / "docs" / "architecture.md").read_text()
    path = re.findall(r"^\d+\. `([\w/]+\.py)`", text, re.MULTILINE)
    assert len(set(path)) == len(path) > 5
    assert all((ROOT / file).is_file() for file in path)


def imports_of(*arguments, until, folder):
    """The packages that a service has imported once `until()` holds."""
    command = [sys.executable, "-X", "importtime", "-m", "dares", *map(str, arguments)]
    with (folder / "imports").open("w") as listing:
        service = subprocess.Popen(command, stderr=listing, env=clean_environment())
    try:
        eventually(until)
    finally:
        service.terminate()
        service.wait()
    lines = (folder / "imports").read_text().splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def answers(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_the_server_imports_no_simulator_and_no_client(tmp_path):
    (tmp_path / "items.csv").write_text("item,title\na,first\nb,second\n")
    port, state = free_port(), tmp_path / "state"
    paper = ["--preset", "paper", "--set", "batch_size=32", "--plain"]
    served = ["--state", state, "--port", port, "--catalog", tmp_path / "items.csv", *paper]
    imported = imports_of("serve", *served, until=lambda: answers(port), folder=tmp_path)
    assert "dares.server.trainer" in imported
    assert not {"dares.simulator", "dares.client"} & imported


def test_the_keyholder_imports_no_torch(tmp_path):
    port = free_port()
    served = ["--state", tmp_path / "state", "--port", port, "--epsilon", 8]
    imported = imports_of("keyholder", *served, until=lambda: answers(port), folder=tmp_path)
    assert "dares.server.keyholder.ledger" in imported
    assert "torch" not in imported


DEVICE = """
import sys, dares
url, store, key, keyholder = sys.argv[1:]
options = {"key": key, "keyholder": keyholder, "min_batch_size": 4, "weak_episodes": True}
with dares.Client(url, store, profile={"age": 34}, **options) as client:
    client.sync()
    for shown in client.recommend(12, context={"screen": "phone"}):
        client.record(shown.item)
    assert client.recommend(5).fallback is None
    client.export()
    assert not {"torch", "pandas", "duckdb", "fastapi"} & sys.modules.keys()
    client.end_visit()
    assert client.sync(limit=1).sent == 1
    assert "torch" in sys.modules
"""


@pytest.mark.parametrize("settings", [{}, {"agent": "paper", "warmup": 2}], ids=str)
def test_a_client_imports_torch_for_its_first_update(federation, tmp_path, settings):
    running = federation(**settings)
    running.train()
    given = [running.url, tmp_path / "history.db", JOIN, running.public_key]
    run = subprocess.run([sys.executable, "-c", DEVICE, *given], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
