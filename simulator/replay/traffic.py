"""The bytes that travel, from the real encoders, at a sample of the visits."""

import numpy as np

from dares.server.learning.learner import Learner
from dares.shared.arrays import Flags
from dares.shared.catalog.features import Record
from dares.shared.io.compression import compressed
from dares.shared.privacy.scheme import update_bytes
from dares.shared.protocol.catalog import CatalogChange
from dares.shared.protocol.model import Model
from dares.simulator.replay.clicks import ClickLog
from dares.simulator.replay.shortlists import Download

SAMPLES = 24
RETURN_SECONDS = 3600
ORIGIN = "0123456789abcdef"


class ByteSampler:
    """It only looks at what devices fetch anyway, so it cannot change a replay."""

    def __init__(self, log: ClickLog, learner: Learner, records: list[Record]) -> None:
        """`records` are the articles as devices get them."""
        self._learner, self._records = learner, records
        visits = np.flatnonzero(log.previous < 0)
        firsts = np.unique(visits[(2 * np.arange(SAMPLES) + 1) * len(visits) // (2 * SAMPLES)])
        # A reader returns at the last click of the log that is within the hour.
        returns = log.times.searchsorted(log.times[firsts] + RETURN_SECONDS, side="right") - 1
        self._pairs = list(zip(firsts.tolist(), returns.tolist(), strict=True))
        self._wanted = {click for pair in self._pairs for click in pair}
        self._seen: dict[int, tuple[Model, Flags]] = {}

    def observe(self, click: int, download: Download) -> None:
        if click in self._wanted:
            self._seen[click] = download.model, download.listing.listed

    def means(self) -> dict[str, int]:
        """Of bodies, without HTTP's headers. A return visit is taken to find a new model."""
        samples = []
        for first, later in self._pairs:
            (model, listed), (_, listed_later) = self._seen[first], self._seen[later]
            file = compressed(self._learner.agent.download(model), text=False)
            whole, change = self._change(None, listed), self._change(listed, listed_later)
            update = update_bytes(model.card.terms, model.label("0" * 32))
            samples.append((update, len(file), whole, change))
        update, model_bytes, whole, change = np.mean(samples, axis=0).round().astype(int).tolist()
        return {
            "update": update,
            "first_visit": model_bytes + whole,
            "return_visit": model_bytes + change,
            "model": model_bytes,
            "shortlist": whole,
            "shortlist_change": change,
        }

    def _change(self, before: Flags | None, after: Flags) -> int:
        held = np.zeros_like(after) if before is None else before
        if before is not None and np.array_equal(before, after):
            return 0  # the model's headers tell a device that it need not ask
        change = CatalogChange.model_construct(
            origin=ORIGIN,
            version=1,
            full=before is None,
            items=[self._records[article] for article in np.flatnonzero(after & ~held)],
            retired=[self._records[article]["item"] for article in np.flatnonzero(held & ~after)],
        )
        return len(compressed(change.model_dump_json().encode(), text=True))
