"""A client for simulations, which stands for nobody and so has nobody to protect."""

from dataclasses import replace
from typing import Any

import numpy as np

from dares.client.client import Client
from dares.client.sending.rules import waits_for_read


class SimulatedClient(Client):
    """It has no daily limit, is always asked, and its secret draws come from `seed` too."""

    def __init__(self, *arguments: Any, seed: int | None, **options: Any) -> None:
        unlimited: dict[str, Any] = {"daily_updates": None, "daily_bytes": None}
        super().__init__(*arguments, seed=seed, **unlimited | options)
        _, rng, waiting = np.random.default_rng(seed).spawn(3)  # the first explores
        secret = waiting.bytes(32)
        self._sender = replace(
            self._sender,
            new_seed=lambda: int(rng.integers(2**63)),
            read_share=lambda _: 1.0,
            waits_for_read=lambda _, click, share: waits_for_read(secret, click, share),
        )
