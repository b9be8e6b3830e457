"""Cells for tests. Other processes import them by this module's name."""

import os
import time
from pathlib import Path


def square(spec, data):
    """With `gate`, it notes which process has it, and waits for that file."""
    if gate := spec.get("gate"):
        Path(f"{gate}.{os.getpid()}").touch()
        while not Path(gate).exists():
            time.sleep(0.02)
    if spec.get("dies"):
        os._exit(1)
    return {"value": spec["seed"] ** 2 / spec.get("divisor", 1), "rows": len(data)}
