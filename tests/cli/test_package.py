import json
import shutil
import subprocess
import sys
import zipfile

from harness import ROOT, clean_environment

FOLDERS = ("client", "server", "shared", "simulator")


def test_the_wheel_is_whole_and_runs_outside_the_checkout(tmp_path, small_news):
    source, skipped = tmp_path / "source", shutil.ignore_patterns("__pycache__", "*.egg-info")
    for folder in (*FOLDERS, "src"):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=skipped)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for folder in FOLDERS:  # only mypy may need the links; a checkout on Windows has none
        (source / "src" / "dares" / folder).unlink()
    expected = {
        f"dares/{path.relative_to(base)}"
        for base, top in [(source / "src/dares", "."), *((source, folder) for folder in FOLDERS)]
        for path in (base / top).rglob("*")
        if path.is_file()
    }
    assert "dares/client/web/element/list.js" in expected
    # It builds the wheel from the sdist, so that must be whole too.
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site := tmp_path / "site")

    script = (
        "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in repr(f)]\n"
        f"import dares.shared; assert dares.shared.__file__.startswith({str(site)!r})\n"
        "from dares.server.api.modules import installed_modules\n"
        "assert 'training/worker.js' in installed_modules()\n"
        "from dares.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "simulate", "--json", "--data", small_news]
    environment = clean_environment(PYTHONPATH=str(site))
    output = subprocess.check_output(
        [*command, "--set", "batch_size=8"], cwd=tmp_path, env=environment
    )
    assert json.loads(output)["updates"]["applied"] > 0


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "dares", "--help"]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in listing.splitlines()}
    assert imported & {"typer", "torch", "numpy", "pydantic", "rich"} == {"typer"}
