import json

import pytest
from typer.testing import CliRunner

from dares.cli.main import app
from dares.shared.data.news import generate_news


@pytest.fixture(scope="session")
def small():
    return generate_news(readers=70, articles=40, days=8)


@pytest.fixture(scope="session")
def small_folder(small, tmp_path_factory):
    small.save(folder := tmp_path_factory.mktemp("data") / "small")
    return folder


@pytest.fixture
def command():
    """Runs `dares ... --json` in this process, and gives what it printed. Errors are raised."""

    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


@pytest.fixture
def experiment(command, small_folder, tmp_path):
    """`dares experiment` on the small data, into `tmp_path / out`."""

    def run(name, *arguments, out="out", data=small_folder):
        fixed = "--data", data, "--out", tmp_path / out, "--jobs", 1
        return command("experiment", name, *fixed, *arguments)

    return run


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than these small experiments do."""
    from dares.simulator import report

    monkeypatch.setattr(report, "line_plot", lambda x, y, *_, **__: report.Plot(y, b""))
