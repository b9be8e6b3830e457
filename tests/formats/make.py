"""Write one small example of every stored format, with what each must still say when opened.

    python tests/formats/make.py

A release that changes a format adds a file here. It never replaces that of an earlier release.
The keyholder's secrets in it were made for it, and protect nothing.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import pandas as pd
from harness import Federation
from rig.bench import Bench
from rig.devices import TINY, ticket_of

import dares
from dares.server.keyholder import backup as keyholder_backup
from dares.server.storage import backup

CENTURY = 100 * 365 * 86_400


def services(folder):
    bench = Bench(folder)
    bench.train()
    for _ in range(4):
        update = bench.forger.update(1, 1)
        bench.queue.put(ticket_of(update, CENTURY), update.to_bytes())
    bench.queue.lease("first", 0)
    bench.keyholder.ledger.revoke(bytes(16))
    backup.back_up(bench.queue, folder / "server.backup")
    keyholder_backup.back_up(folder / "keyholder", folder / "keyholder.backup")
    facts = {
        "time": bench.now(),
        "weights": hashlib.sha256(bench.weights()).hexdigest(),
        "public_key": bench.keyholder.keyring.public_key(),
    }
    bench.close()
    return facts


def device(folder, scratch):
    running = Federation(scratch, **TINY)
    running.train()
    client = running.reader(store=folder / "history.db", profile={"age": 34}, explore=0)
    client.sync()
    client.record(client.recommend(3)[0].item)
    best = [shown.item for shown in client.recommend(5, shown=False)]
    facts = {"export": client.export(), "recommended": best}
    running.close()
    return facts


def research(folder):
    rows = [(f"u{user}", f"i{(3 * user + n) % 20}", n) for user in range(12) for n in range(6)]
    data = dares.load_dataset(pd.DataFrame(rows, columns=["user", "item", "timestamp"]))
    data.save(folder / "data")
    model = dares.Dares(**TINY).fit(data)
    model.save(folder / "model")
    return {"fingerprint": data.fingerprint(), "scores": model.predict("u0", ["i7", "i9"]).tolist()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "formats")
        facts = services(folder) | device(folder, Path(temporary, "scratch")) | research(folder)
        (folder / "facts.json").write_text(json.dumps(facts, indent=2))
        print(shutil.make_archive(Path(__file__).with_name(dares.__version__), "zip", folder))
