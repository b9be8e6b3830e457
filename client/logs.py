"""From stored events to the arrays that agents read."""

import json
from collections.abc import Callable, Sequence

import numpy as np

from dares.client.mirror import View
from dares.shared.arrays import Floats
from dares.shared.episodes import Log
from dares.shared.errors import DataError
from dares.shared.features import Record
from dares.shared.sparse import SparseRows


def log_of(
    view: View, events: Sequence[tuple[str, float, str]], clicked: Sequence[bool], profile: str
) -> Log:
    """`events` are the item, time and context of each, and every item is in `view`."""
    positions = view.items.positions
    return Log(
        items=np.array([positions[event[0]] for event in events], np.int64),
        clicked=np.array(clicked, bool),
        times=np.array([event[1] for event in events], np.float64),
        context=contexts_of(view, [event[2] for event in events]),
        profile=_vectors(view.encoder.users, view.encoder.user_width, [profile])[0],
    )


def contexts_of(view: View, contexts: Sequence[str]) -> Floats:
    return _vectors(view.encoder.contexts, view.encoder.context_width, contexts)


def _vectors(
    encode: Callable[[Sequence[Record]], SparseRows], width: int, texts: Sequence[str]
) -> Floats:
    """Encode each distinct JSON text once."""
    if not width:
        return np.zeros((len(texts), 0), np.float32)
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    records = [json.loads(text) for text in rows]
    try:
        encoded = encode(records)
    except DataError:
        # A value stored before its field's kind was known must not block the device for ever.
        encoded = encode([{k: v for k, v in r.items() if _fits(encode, k, v)} for r in records])
    return encoded.dense()[[rows[text] for text in texts]]


def _fits(encode: Callable[[Sequence[Record]], SparseRows], name: str, value: object) -> bool:
    try:
        encode([{name: value}])
    except DataError:
        return False
    return True
