"""Run one from the repository's root: `python -m benchmarks.server.soak`. Each has one thread."""

import os
import sys

from benchmarks.peers import ONE_THREAD, ROOT

os.environ.update(ONE_THREAD)  # before NumPy is imported
sys.path.insert(0, str(ROOT / "tests"))  # for its real services, and its cheap devices
