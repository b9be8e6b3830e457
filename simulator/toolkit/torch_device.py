"""Where torch computes, and its random state there."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from dares.shared.errors import SettingsError


def torch_device(name: str) -> torch.device:
    """A torch device that this machine has; "auto" is its accelerator, or else the CPU."""
    if name == "cpu":
        return torch.device("cpu")
    found = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if name == "auto":
        return found or torch.device("cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise SettingsError(f"device must be cpu, auto or such as cuda:0, not {name!r}") from error
    if device.type != "cpu" and (
        found is None
        or found.type != device.type
        or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise SettingsError(f"this machine has no device {name!r}: pass device='cpu'")
    return device


@contextmanager
def seeded(device: torch.device, rng: np.random.Generator) -> Iterator[None]:
    """Seed torch from `rng` for a while, then give the caller's random state back."""
    seed = int(rng.integers(2**62))
    if device.type == "cpu":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    else:
        every = range(torch.accelerator.device_count())  # manual_seed reaches all of them
        with torch.random.fork_rng(devices=every, device_type=device.type):
            torch.manual_seed(seed)
            yield
