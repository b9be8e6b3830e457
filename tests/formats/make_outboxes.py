"""Write `outboxes/0.1.0.zip`. Run it in a checkout of that release, with its tests on the path.

It holds two federations that stopped in mid-flight, one masked and one plain. In each, the device
`unsent` could not upload its update, `unheard` never learned that its own was accepted and applied,
and `waiting` has one in the queue. The secrets in it were made for it, and protect nothing.
"""

import json
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
from harness import Federation, eventually, small_catalog

import dares


class Failing(httpx.HTTPTransport):
    def __init__(self, *, arrives):
        super().__init__()
        self.arrives = arrives

    def handle_request(self, request):
        if request.method == "GET":
            return super().handle_request(request)
        if self.arrives:
            super().handle_request(request).read()
        raise httpx.ReadTimeout("no answer")


def stopped(folder, plain):
    tiny = {"width": 2, "slots": 32, "units": 1, "plain": plain}
    running = Federation(folder, catalog=small_catalog()[:20], **tiny)
    for name, arrives in (("unsent", False), ("unheard", True)):
        http = httpx.Client(transport=Failing(arrives=arrives))
        with suppress(dares.DaresError):
            running.reader(store=folder / f"{name}.db", http=http).sync()
    for _ in range(3):
        running.reader(store=":memory:").sync()
    eventually(lambda: running.status()["applied"] == 4)
    running.reader(store=folder / "waiting.db").sync()
    running.close()
    if running.keyholder:
        running.keyholder.ledger.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for name in ("masked", "plain"):
            stopped(Path(temporary, name), plain=name == "plain")
        Path(temporary, "facts.json").write_text(json.dumps({"time": time.time()}))
        shutil.make_archive(sys.argv[1], "zip", temporary)
