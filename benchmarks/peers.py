"""The environment that peers run in, apart from the project's own."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEER_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
PEERS = ["lenskit==2025.8.1", "pfl==0.6.0"]
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


def install_peers():
    """dares goes there too, because pfl is given its loss to run."""
    install = [sys.executable, ROOT / "install.py", PEER_PYTHON.parent.parent]
    if failure := subprocess.call([*install, *PEERS, "-e", ROOT]):
        sys.exit(failure)


def run_json(python, *arguments):
    """Run a script in a new process with one thread, and read its last line."""
    command = [str(part) for part in (python, *arguments)]
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": path}
    run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if run.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    return json.loads(run.stdout.splitlines()[-1])
