"""What only the JavaScript client has: levels of consent, and a store of the caller's."""

import json
import subprocess
from pathlib import Path

from harness import ADMIN
from rig.sites import ALONE, SMALL, agreed, in_camel_case


def test_the_cases_in_node(federation, program):
    running, script = federation(**SMALL | ALONE), Path(__file__).with_name("store_cases.mjs")
    given = json.dumps([running.url, in_camel_case(agreed(running)), ADMIN])
    run = subprocess.run([program("node"), script, given], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    failures = json.loads(run.stdout)
    assert len(failures) == script.read_text().count('  async "')
    assert not any(failures.values()), "\n".join(f"{k}: {v}" for k, v in failures.items() if v)
