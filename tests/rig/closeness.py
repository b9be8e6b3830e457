"""Comparing gradients."""

import numpy as np


def assert_close(found, wanted):
    """Up to the order in which float32 numbers are added."""
    assert np.linalg.norm(found - wanted) < 1e-4 * np.linalg.norm(wanted)
