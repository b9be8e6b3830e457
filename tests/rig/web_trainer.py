"""The browser client's training modules in Node, called from Python."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dares.shared import errors

DRIVER = Path(__file__).parent.parent / "client" / "web" / "training_driver.mjs"


def as_json(value):
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else dict(value)


def from_json(fields):
    return bytes.fromhex(fields["hex"]) if fields.keys() == {"hex"} else fields


@contextmanager
def web_trainer(node):
    """Gives a function that calls one of the driver's, and raises the error of the same name."""
    pipe = subprocess.PIPE
    with subprocess.Popen([node, DRIVER], stdin=pipe, stdout=pipe, encoding="utf-8") as process:

        def call(name, *arguments):
            print(json.dumps([name, *arguments], default=as_json), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline(), object_hook=from_json)
            if "error" in answer:
                raise getattr(errors, answer["error"], RuntimeError)(answer["message"])
            return answer.get("result")

        yield call
