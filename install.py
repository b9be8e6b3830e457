"""Install PyTorch's CPU build, and whatever else pip is asked for, into a virtual environment.

    python3 install.py .venv -c constraints.txt -e .

TORCH_INDEX names a package index to take PyTorch from instead, such as one of CUDA builds.
Python 3.6 can read this file, so that an old Python is told what is wrong.
"""

import importlib.util
import os
import platform
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
LOOKUP_SECONDS = 20
# What the versions in constraints.txt have wheels for: the oldest glibc or macOS of each machine.
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
SYSTEMS = {"Linux x86_64": (2, 28), "Linux aarch64": (2, 28), "Darwin arm64": (14,)}
UNFINISHED = ".dares-unfinished"  # lies in a new environment until all is installed


def say(line):
    print(line, file=sys.stderr, flush=True)  # a SyntaxError here is Python 2: use python3


def this_python():
    kind = "" if platform.python_implementation() == "CPython" else platform.python_implementation()
    free_threaded = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return f"{kind} {sys.version_info[0]}.{sys.version_info[1]}{free_threaded}".strip()


def this_system():
    """Its name, and its version of macOS or glibc, which is empty with another C library."""
    library, version = platform.libc_ver()
    release = platform.mac_ver()[0] or (version if library == "glibc" else "")
    return f"{platform.system()} {platform.machine()}", release


def refusal(python, system, release):
    if python not in PYTHONS:
        return (
            f"dares needs Python {PYTHONS[0]} to {PYTHONS[-1]}, and this is {python}: "
            f"name another, as in `make PYTHON=python{PYTHONS[0]}`"
        )
    numbers = tuple(int(part) for part in release.split(".") if part.isdigit())
    if system not in SYSTEMS or numbers < SYSTEMS[system]:
        return (
            "PyTorch needs Linux (x86-64 or Arm, glibc 2.28+) or macOS 14+ on Apple silicon, "
            f"and this is {system} {release or 'without glibc'}: use Docker, or WSL on Windows"
        )
    return None


def pip(venv, *arguments):
    return [str(venv / "bin" / "python"), "-m", "pip", "--disable-pip-version-check", *arguments]


def output_of(command, timeout=None):
    """Nothing, if it fails."""
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=timeout).decode()
    except (OSError, subprocess.SubprocessError):
        return ""


def installed(venv):
    """Such as `torch==2.13.0` for each package, whatever its build."""
    found = venv.glob("lib/*/site-packages/*.dist-info")
    return {path.stem.partition("+")[0].replace("-", "==") for path in found}


def is_disposable(venv):
    """Whether nothing is lost with it: this program did not finish it, or it is empty."""
    if (venv / UNFINISHED).exists() or not any(venv.glob("*")):
        return True
    names = {package.partition("=")[0] for package in installed(venv)}
    parts = {"bin", "include", "lib", "lib64", "pyvenv.cfg", ".gitignore"}
    is_bare = names <= {"pip", "setuptools"} and {path.name for path in venv.iterdir()} <= parts
    return is_bare and (venv / "pyvenv.cfg").exists()


def torch_source(venv, torch):
    """The arguments with which pip installs the right build."""
    if os.environ.get("TORCH_INDEX"):
        return ["--force-reinstall", "--index-url", os.environ["TORCH_INDEX"], torch]
    if torch in installed(venv) or sys.platform != "linux":  # only Linux's usual build has CUDA
        return [torch]
    version = torch.partition("==")[2] + "+cpu"
    for index in ([], ["--index-url", CPU_INDEX]):  # pip's own sources may have it too
        # Only the look-up is impatient: a download that stalls is no reason to take CUDA.
        lookup = pip(venv, "index", "versions", "torch", "--timeout=5", "--retries=1", *index)
        if version in output_of(lookup, LOOKUP_SECONDS):
            return [*index, f"torch=={version}"]
    say(f"The CPU build at {CPU_INDEX} is out of reach: taking the usual one, with 3 GB of CUDA.")
    return [torch]


def fill(venv, wanted):
    pins = (Path(__file__).parent / "constraints.txt").read_text().splitlines()
    torch = next(pin for pin in [*wanted, *pins] if pin.startswith("torch=="))
    torch += ".0" * (2 - torch.count("."))  # as its files are named
    say(f"Installing into {venv}. The first time takes a few minutes.")
    # PyTorch's dependencies come from the usual index, as an old pip cannot read them in its own.
    for arguments in (["--no-deps", *torch_source(venv, torch)], [torch, *wanted]):
        subprocess.check_call(pip(venv, "install", "--quiet", *arguments))


def create(venv, wanted):
    """It ends whole, or not at all."""
    if not importlib.util.find_spec("ensurepip"):
        package = f"python{this_python()}-venv"
        sys.exit(f"error: this Python cannot make environments: run `sudo apt install {package}`")
    shutil.rmtree(venv, ignore_errors=True)
    try:
        venv.mkdir(parents=True, exist_ok=True)
        (venv / UNFINISHED).touch()
        # Not sys.executable, which lay in that folder if it was activated.
        subprocess.check_call([sys._base_executable, "-m", "venv", str(venv)])
        fill(venv, wanted)
    except BaseException:
        shutil.rmtree(venv, ignore_errors=True)
        raise
    (venv / UNFINISHED).unlink()


def install(venv, wanted):
    if not is_disposable(venv):
        if not output_of(pip(venv, "--version")):
            sys.exit(f"error: {venv} has no working Python and pip: move it away, and try again")
        fill(venv, wanted)
        return
    reason = refusal(this_python(), *this_system())
    if reason:
        sys.exit(f"error: {reason}")
    create(venv, wanted)


def main():
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    for stop in (signal.SIGINT, signal.SIGTERM):  # so that it cleans up
        signal.signal(stop, signal.default_int_handler)
    try:
        install(Path(sys.argv[1]), sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(130)
    except subprocess.CalledProcessError:
        sys.exit("error: the installation failed, for the reason above")
    except OSError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
