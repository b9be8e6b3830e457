"""Runs docs/guide.md as it is written, on other ports."""

import re
import shlex

import httpx
import pandas as pd
import pytest
from harness import ROOT, free_port

from dares.shared.data.news import generate_news
from dares.shared.protocol.model import Model


def write_publisher_files(folder):
    data = generate_news(readers=120, articles=60)
    items = data.items[["item", "title", "topic", "link", "published"]]
    log = data.to_pandas()[["user", "item", "timestamp"]]
    users = data.users[["user"]]
    (folder / "logs").mkdir()
    tables = {
        "logs/interactions": log.assign(screen=[["phone", "desk"][n % 2] for n in log.index]),
        "logs/items": items,
        "logs/users": users.assign(age=[18 + n % 60 for n in users.index]),
        "today": pd.concat([items[10:], pd.DataFrame({"item": ["fresh"], "title": ["Just in"]})]),
        "tomorrow": items[20:],
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)


@pytest.mark.parametrize("way", ["replay", "simulate"])
def test_the_guide(shell, way):
    write_publisher_files(shell.folder)
    port, text = free_port(), (ROOT / "docs" / "guide.md").read_text()
    text = text.replace("8000", str(port)).replace("8001", str(free_port()))
    exports, outputs = "", []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if "--out first-model" in code and way not in code:
            continue
        if code.startswith("export"):
            exports = code
        elif code.endswith("&\n"):
            assert "serves" in shell.start("exec " + code[:-2]).stdout.readline()
        else:
            script = f"python -c {shlex.quote(code)}" if language == "python" else code
            outputs.append(shell.run(exports + script))

    assert ("best simple list" if way == "replay" else "popularity") in outputs[1]
    assert "sent=1" in outputs[2]
    roles, *_, outcome = outputs[3].splitlines()
    assert "published" in roles
    assert outcome == "40 items: 0 added, 0 changed, 11 retired; version 2"
    key = {"Authorization": "Bearer " + (shell.folder / "server/join.key").read_text().strip()}
    served = Model.from_bytes(httpx.get(f"http://127.0.0.1:{port}/v1/model", headers=key).content)
    trained = Model.from_bytes((shell.folder / "first-model/model.safetensors").read_bytes())
    assert (served.card.episodes.passes, trained.card.episodes.passes) == (
        1,
        5 if way == "simulate" else 1,
    )
    kept = (served.slots == trained.slots) & (served.slots != 0)
    rows = [model.layout.split(model.ranking)["rows"][kept] for model in (served, trained)]
    assert kept.sum() >= 40
    assert (rows[0] == rows[1]).all()
