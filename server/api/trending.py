"""The most read items, from what is public: the model's click counts and the catalogue."""

import asyncio
import math
import time
from asyncio import to_thread

import numpy as np

from dares.server.api.published import ModelFile, Published
from dares.shared.catalog.features import Encoder, Record
from dares.shared.catalog.items import find, item_keys
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.model import Model
from dares.shared.protocol.status import Trending, TrendingItem
from dares.shared.trials import SWAMPED

LISTED = 10


class MostReadItems:
    """Hashes the catalogue's ids once for each of its versions, and reads each model once."""

    def __init__(self, published: Published) -> None:
        self._published, self._lock = published, asyncio.Lock()
        self._stamp, self._records, self._keys = "", list[Record](), item_keys([])
        self._order = np.argsort(self._keys)
        self._model: Model | None = None

    async def trending(self) -> Trending:
        file = await self._published.model()
        async with self._lock:
            return await to_thread(self._trending, file)

    def _trending(self, file: ModelFile) -> Trending:
        catalog = self._published.catalog
        catalog.refresh()
        if (stamp := catalog.stamp) != self._stamp:
            self._stamp, self._records = stamp, catalog.records(public=True)
            self._keys = item_keys([record["item"] for record in self._records])
            self._order = np.argsort(self._keys)
        if self._model is None or self._model.version != file.version:
            self._model = Model.from_bytes(file.body)
        counts, encoder, now = self._model.counts, file.card.encoder, time.time()
        shares, order = counts.shares[:, counts.span], counts.ranks[:-1].argsort()
        places = find(self._keys, counts.keys, self._order)
        noise = math.sqrt(self._model.step) * scheme_for(file.card.terms).click_noise  # of all time
        clear = counts.shares[:-1, -1] * counts.totals[-1] > SWAMPED * noise
        items: list[TrendingItem] = []
        for at in order[((places >= 0) & clear)[order]]:
            if len(items) < LISTED and now < self._records[places[at]].get("expires", math.inf):
                items.append(_listed(self._records[places[at]], float(shares[at]), encoder))
        return Trending(items=items, counted_at=counts.time or None)


def _listed(record: Record, share: float, encoder: Encoder) -> TrendingItem:
    record = encoder.trimmed(record)  # long values are only for the admin key
    texts = [name for name, kind in encoder.fields.item.items() if kind == "text"]
    title = next(str(record[name]) for name in ["title", *texts, "item"] if name in record)
    link = str(record.get("link", ""))
    is_web = link.lower().startswith(("http://", "https://"))
    return TrendingItem(
        item=record["item"], title=title, link=link if is_web else None, share=share
    )
