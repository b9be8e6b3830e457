"""The encoded catalogue as bytes, so that a restart need not encode every item again.

Each entry is found by the digest of its item's record. So an old copy is never wrong, and only
lacks the items that have changed since.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from dares.client.public.records import parsed
from dares.client.public.view import View
from dares.shared.arrays import Array, Flags
from dares.shared.catalog.embeddings import from_signs, to_signs
from dares.shared.catalog.features import WORD_COLUMNS, Encoder
from dares.shared.catalog.items import ItemTable, digests, find
from dares.shared.catalog.sparse import SparseRows
from dares.shared.errors import ProtocolError
from dares.shared.io.parsing import pack, unpack

FORMAT = "2"


def to_bytes(view: View) -> bytes:
    items = view.items
    arrays: dict[str, Array] = {
        "records": digests(view.records.values()),
        "keys": items.keys,
        "published": items.published,
        "expires": items.expires,
        "content/values": items.content.values,
    }
    arrays["embedded"], arrays["signs"] = to_signs(items.embeddings)
    for name, rows in (("content", items.content), ("words", items.words)):
        arrays[f"{name}/offsets"] = rows.offsets
        arrays[f"{name}/columns"] = rows.columns.astype(np.int32)
    return pack(arrays, _made_with(view.encoder))


def table_of(
    records: dict[str, bytes], retired: Flags, encoder: Encoder, data: bytes
) -> tuple[ItemTable, int]:
    """With the number of items that `data` lacks."""
    texts = list(records.values())
    known, places = ItemTable.build([], encoder), np.full(len(texts), -1)
    with suppress(ProtocolError):
        arrays, metadata = unpack(data, "the encoded catalogue")
        if metadata == _made_with(encoder):
            known, places = _table(arrays, encoder), find(arrays["records"], digests(texts))
    # An item that was retired then may be back now, and its own time of expiry was not kept.
    back = (np.append(known.expires, 0)[places] == -np.inf) & ~retired
    missing = np.flatnonzero((places < 0) | back)
    if len(missing):
        places[missing] = len(known) + np.arange(len(missing))
        known = known.append(ItemTable.build(parsed(texts[n] for n in missing.tolist()), encoder))
    if not np.array_equal(places, np.arange(len(known))):
        known = known.take(places)
    expires = np.where(retired, -np.inf, known.expires)
    return replace(known, ids=list(records), expires=expires), len(missing)


def _made_with(encoder: Encoder) -> dict[str, str]:
    return {
        "format": FORMAT,
        "tokenizer": str(encoder.version),
        "encoder": encoder.model_dump_json(),
    }


def _table(arrays: dict[str, Array], encoder: Encoder) -> ItemTable:
    def rows(name: str, values: Array, width: int) -> SparseRows:
        columns = arrays[f"{name}/columns"].astype(np.int64)
        return SparseRows(arrays[f"{name}/offsets"], columns, values, width)

    size = len(arrays["keys"])
    return ItemTable(
        ids=[""] * size,
        keys=arrays["keys"],
        content=rows("content", arrays["content/values"], encoder.item_width),
        words=rows("words", np.ones(len(arrays["words/columns"]), np.float32), WORD_COLUMNS),
        embeddings=from_signs(arrays["embedded"], arrays["signs"]),
        published=arrays["published"],
        expires=arrays["expires"],
        slots=np.full(size, -1),
    )
