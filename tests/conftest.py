import os

# Before NumPy and torch load: tests run side by side, and their arrays are small.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import secrets
import shutil

import pytest
from harness import ROOT, Federation, RedisServer
from rig.fixtures import bench, cluster, desk, terms_of

__all__ = ["bench", "cluster", "desk", "terms_of"]

BROWSER_FEATURES_OFF = (
    # Hidden pages and a spare process for each new profile, which are most of its cost.
    "WebUIOmniboxPopup",
    "WebUIOmniboxAimPopup",
    "SpareRendererForSitePerProcess",
    # This list replaces Playwright's. Of that, these change a navigation or use the network.
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "AvoidCorsURLLoaderRestartOnRedirect",
    "DestroyProfileOnBrowserClose",
    "HttpsUpgrades",
    "HttpsFirstBalancedModeAutoEnable",
    "PaintHolding",
    "AimEnabled",
    "LensOverlay",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PreconnectToSearch",
)


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a process or a timer."""
    return os.cpu_count() + 1


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which lies outside the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real data sets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def program():
    """Finds a program, or skips the test. In CI a missing program is a failure."""

    def find(name):
        if path := shutil.which(name):
            return path
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")

    return find


@pytest.fixture(scope="module")
def browser(program):
    """Chromium, which can reach only this machine."""
    from playwright.sync_api import sync_playwright

    flags = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
        f"--disable-features={','.join(BROWSER_FEATURES_OFF)}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@pytest.fixture(scope="session")
def redis_url(program, tmp_path_factory):
    """One Redis for all tests, each in its own namespace. To kill one, start a `RedisServer`."""
    program("redis-server")
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server.url
    server.kill()


@pytest.fixture(params=["sqlite", "redis"])
def backend(request):
    """A Redis address, or None for the embedded queue."""
    return request.getfixturevalue("redis_url") if request.param == "redis" else None


@pytest.fixture
def federation(tmp_path):
    """Starts a `Federation` with the given settings."""
    started = []

    def start(**settings):
        started.append(Federation(tmp_path / secrets.token_hex(6), **settings))
        return started[-1]

    yield start
    for running in started:
        running.close()
