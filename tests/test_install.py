"""install.py with the real pip, against small indexes on loopback. No other index is in reach."""

import ast
import importlib.util
import os
import re
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import tomllib
import zipfile
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from harness import ROOT, free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a choice of builds")
(VERSION,) = re.findall(r"^torch==(.*)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
CPU = f"{VERSION}+cpu"


@pytest.fixture
def index(tmp_path):
    """Serves an index with an empty torch of each of these versions."""

    def serve(*versions):
        (folder := tmp_path / f"index-{free_port()}" / "torch").mkdir(parents=True)
        for version in versions:
            with zipfile.ZipFile(folder / f"torch-{version}-py3-none-any.whl", "w") as wheel:
                info = f"torch-{version}.dist-info"
                facts = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
                wheel.writestr(f"{info}/METADATA", facts)
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
                wheel.writestr(f"{info}/RECORD", f"{info}/METADATA,,\n{info}/WHEEL,,\n")
        handler = partial(SimpleHTTPRequestHandler, directory=folder.parent)
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    with ExitStack() as stack:
        yield serve


@pytest.fixture
def installer(monkeypatch):
    """The module, in an environment where pip knows only the index that a test gives it."""
    for name in list(os.environ):
        if name.startswith("PIP_") or name == "TORCH_INDEX":
            monkeypatch.delenv(name)
    closed = f"http://127.0.0.1:{free_port()}"
    settings = {"CONFIG_FILE": os.devnull, "INDEX_URL": closed, "NO_CACHE_DIR": "1"}
    for name, value in settings.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    spec = importlib.util.spec_from_file_location("install", ROOT / "install.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.CPU_INDEX = closed
    return module


@pytest.fixture
def venv(tmp_path):
    """One in use. It borrows this environment's pip, which saves seconds."""
    folder = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "pip").symlink_to(Path(sysconfig.get_path("purelib"), "pip"))
    (folder / "installed").touch()
    return folder


def builds_in(venv):
    return [path.stem.partition("-")[2] for path in venv.glob("lib/*/site-packages/torch-*")]


def test_the_cpu_build_is_the_default_until_another_index_is_named(
    installer, index, venv, monkeypatch
):
    monkeypatch.setenv("PIP_INDEX_URL", usual := index(VERSION))
    installer.CPU_INDEX = index(CPU)
    installer.install(venv, [])
    assert builds_in(venv) == [CPU]
    monkeypatch.setenv("TORCH_INDEX", usual)
    installer.install(venv, [])
    assert builds_in(venv) == [VERSION]
    monkeypatch.delenv("TORCH_INDEX")
    assert installer.torch_source(venv, f"torch=={VERSION}") == [f"torch=={VERSION}"]


def test_a_cpu_build_in_pips_own_sources_comes_first(installer, index, venv, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", index(VERSION, CPU))
    assert installer.torch_source(venv, f"torch=={VERSION}") == [f"torch=={CPU}"]


def test_the_usual_index_alone_is_enough(installer, index, venv, monkeypatch, capfd):
    monkeypatch.setenv("PIP_INDEX_URL", index(VERSION))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        installer.CPU_INDEX = f"http://127.0.0.1:{silent.getsockname()[1]}"
        installer.LOOKUP_SECONDS = 1
        installer.install(venv, [])
    assert builds_in(venv) == [VERSION]
    assert "out of reach" in capfd.readouterr().err


def test_a_failure_keeps_an_environment_in_use(installer, index, venv, monkeypatch):
    monkeypatch.setenv("TORCH_INDEX", index())
    with pytest.raises(subprocess.CalledProcessError):
        installer.install(venv, [])
    assert (venv / "installed").exists()


@pytest.mark.usefixtures("installer")
def test_an_interruption_leaves_nothing_not_even_what_a_killed_one_left(venv):
    (venv / ".dares-unfinished").touch()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        named = {"TORCH_INDEX": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        command = [sys.executable, ROOT / "install.py", venv]
        process = subprocess.Popen(command, env=os.environ | named)
        silent.settimeout(120)
        with silent.accept()[0]:
            process.send_signal(signal.SIGTERM)
            assert process.wait() == 130
    assert not venv.exists()


def test_a_folder_of_other_things_is_left_alone(installer, tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SystemExit, match="move it away"):
        installer.install(tmp_path, [])
    assert (tmp_path / "notes.txt").exists()


def test_a_python_without_its_venv_package_is_told_so(installer, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ensurepip", None)
    with pytest.raises(SystemExit, match=r"apt install python3\.\d+-venv"):
        installer.install(tmp_path / "venv", [])
    assert not (tmp_path / "venv").exists()


def test_what_has_no_wheels_is_refused(installer):
    ast.parse((ROOT / "install.py").read_text(), feature_version=(3, 6))
    for python in ("3.10", "3.15", "3.14t", "PyPy 3.11"):
        assert "needs Python 3.11 to 3.14" in installer.refusal(python, "Linux x86_64", "2.36")
    old = [("Linux x86_64", "2.17"), ("Linux x86_64", ""), ("Darwin arm64", "13.6")]
    for system in [*old, ("Darwin x86_64", "15.1"), ("Windows AMD64", "")]:
        assert f"this is {system[0]}" in installer.refusal("3.12", *system)
    assert installer.refusal("3.14", "Linux aarch64", "2.28") is None
    assert installer.refusal("3.11", "Darwin arm64", "14.0") is None


def test_make_bench_installs_all_that_benchmarks_import(program):
    plan = [program("make"), "--dry-run", "--always-make", "bench"]
    assert "'.[dev]'" in subprocess.check_output(plan, cwd=ROOT, text=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = project["dependencies"] + project["optional-dependencies"]["dev"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in listed}
    text = "".join(path.read_text() for path in (ROOT / "benchmarks").rglob("*.py"))
    imported = set(re.findall(r"^\s*(?:import|from) (\w+)", text, re.MULTILINE)) - {"dares"}
    providers = packages_distributions()
    names = {providers[name][0].lower().replace("_", "-") for name in imported & providers.keys()}
    assert "psutil" in names
    assert names <= declared
