import json
import socket

import pytest
import redis
import safetensors.numpy
from harness import free_port, run_dares


def simulate(*arguments, **options):
    result = run_dares("simulate", "--json", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_run_folder_holds_all_that_repeats_and_uses_it(tmp_path):
    summary = simulate("--out", tmp_path / "a", "--seed", 3)
    assert summary["data"]["synthetic"]
    assert summary["metrics"]["auc"] > summary["references"]["popularity"]["auc"] + 0.1
    assert summary["references"]["random"]["ctr_k10"] == pytest.approx(1 / 11, abs=0.01)
    assert summary["updates"]["sent"] == sum(
        summary["updates"][n] for n in ("applied", "discarded")
    )
    kept = json.loads((tmp_path / "a" / "run.json").read_text())
    assert (kept["settings"]["seed"], len(kept["data"]["sha256"])) == (3, 64)
    assert kept["curve"]
    assert "torch" in kept["versions"]
    assert safetensors.numpy.load_file(tmp_path / "a" / "model.safetensors")
    report = (tmp_path / "a" / "report.html").read_text()
    assert ">sequence wins against popularity and random on synthetic" in report.split("</p>")[0]
    assert "//" not in report.replace("data:image/svg+xml;base64,", "\0").split("\0")[0]

    # The same options, from a file and a variable, give the same bits.
    (tmp_path / "dares.toml").write_text('seed = 99\n[simulate]\nout = "b"\nset = { passes = 1 }\n')
    again = simulate("--config", "dares.toml", cwd=tmp_path, DARES_SEED="3")
    assert again["metrics"] == summary["metrics"]
    assert len({(tmp_path / run / "model.safetensors").read_bytes() for run in "ab"}) == 1

    user = json.loads((tmp_path / "a/recommender/model.json").read_text())["sections"]["ids"]
    lines = run_dares("recommend", tmp_path / "a", user["users"]["value"][0], "-n", 3).stdout
    assert len(lines.splitlines()) == 3
    assert run_dares("recommend", tmp_path / "a", "nobody").stderr.startswith("error: unknown user")


def test_a_live_paper_run_on_redis_applies_every_update(small_news, redis_url, tmp_path):
    settings = [
        "--preset",
        "paper",
        "--set",
        "passes=1",
        "--set",
        "workers=2",
        "--set",
        "patience=99",
    ]
    options = ["--data", small_news, "--out", tmp_path, *settings]
    with redis.Redis.from_url(redis_url) as connection:
        live = simulate(*options, "--live", "--redis", redis_url)["updates"]
        assert not connection.keys("{dares-*")
    virtual = simulate(*options)["updates"]
    assert live["sent"] == live["applied"] == virtual["applied"] > 50


def test_mistakes_give_one_clear_line(tmp_path, small_news):
    closed = free_port()
    serve = ["serve", "--state", tmp_path / "state", "--plain", "--catalog", "news"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, words in [
            (["simulate", "--data", "no-such.csv"], "no-such.csv"),
            (["simulate", "--sed", "1"], "--sed"),
            (["simulate", "--set", "pases=2"], "did you mean 'passes'"),
            (["simulate", "--config", "no-such.toml"], "no-such.toml"),
            (["simulate", "--redis", "redis://127.0.0.1"], "--live"),
            (["serve", "--state", tmp_path], "--keyholder"),
            ([*serve, "--port", taken.getsockname()[1]], "already in use"),
            ([*serve, "--port", 0, "--redis", f"redis://127.0.0.1:{closed}"], "Redis"),
            (["devices", "--server", f"http://127.0.0.1:{closed}", "--join-key", "k"], "reach"),
        ]:
            result = run_dares(*arguments, cwd=tmp_path)
            assert result.returncode != 0
            assert result.stdout == ""
            (line,) = result.stderr.splitlines()
            assert line.startswith("error: ")
            assert words in line
