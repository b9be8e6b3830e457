"""From a person's latest clicks to the vector that items are scored against.

Each head averages the clicks' vectors with weights that it learns from two things: how many clicks
ago each one was, and how long before the latest click. So a basket can be read as a set, and last
year's clicks differently from this visit's.

A model for news also knows whether a visit is only beginning. What is read then comes from the
front page or from outside, and has little to do with the last article.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dares.shared.agents.libraries import Library
from dares.shared.agents.sequence.window import BANDS, AttentionInputs, Window, band
from dares.shared.arrays import Array, Floats, Ints, Keys, Times
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.likeness import typical_embedding

DECAYS = (2.0, 0.35, 0.07, 0.005, 0.2)  # per click, before learning; the last head is for words
POOLS = len(DECAYS) - 1
HIDDEN = -1e4  # a logit that a softmax turns into exactly zero
SLOW = 0.3  # scales weights that act on every item, and so their steps
MIX = 0.5  # likewise for the dense layers, with their inputs at unit length
CONTENT_SCALE = 0.3  # many items share each content weight, so it should move slower than a row
BIAS = 3.5  # added to a state's first coordinate, so that an item's serves as its bias
NEWS_MIX = 1.0  # which article leads to which changes by the hour, so they must learn faster
# With more, the model would rank a little better, and a clicked row would tell more of its reader.
NEWS_CONTEXT, OPENING = 1.5, 3.0


class States(NamedTuple):
    """As tensors or as arrays, like the weights."""

    vectors: Any  # [devices, states, width]
    likes: Any  # [devices, states, embedding width] the latest clicks' embeddings, weighted
    echoes: Any  # [devices, states, echoed clicks] what sharing words with each is worth
    heads: Any  # [devices, states, 3] the policy's offset, and two terms of the value
    trend: Any  # [devices, states, half-lives + 1] the logarithm of each one's weight; the power


class StateInputs(NamedTuple):
    """What is known in each state beside the clicks."""

    profiles: Floats  # [devices, states, width]
    contexts: Floats  # [devices, states, width]
    times: Times  # [devices, states]


def initial_network(
    width: int, units: int, inputs: int, rng: np.random.Generator, *, news: bool
) -> dict[str, Array]:
    """It starts as a plain sum of the heads: "more like what you clicked"."""
    gates, mix = np.zeros((3 * BANDS, len(DECAYS))), NEWS_MIX if news else MIX
    if news:  # as a visit opens, the two heads of the very latest clicks are shut
        gates[BANDS, :2], inputs = -1 / SLOW, inputs + 1
    return {
        "recency": np.zeros((len(DECAYS), BANDS)),
        "elapsed": np.zeros((len(DECAYS), BANDS)),
        "gates": gates,
        "gains": np.full((POOLS, width), 0.5 / SLOW),
        "linear": np.zeros((POOLS * width + inputs + 1, width)),
        "hidden": rng.normal(0, 1 / mix, (POOLS * width + inputs + 1, units)),
        "output": np.zeros((units, width)),
        "heads": np.zeros((units + 1, 3)),
    }


def encode(
    library: Library,
    weights: Mapping[str, Any],
    items: ItemTable,
    window: Window,
    clicks: Any,
    moments: StateInputs,
    options: Any,
    kept: Any = 1.0,
) -> States:
    """`clicks` [devices, clicks, width] are the window's vectors, and `kept` a dropout mask."""
    (devices, _, width), memory = clicks.shape, options.memory
    contexts, opening, mix = moments.contexts, np.zeros(window.ends.shape, bool), MIX
    if options.news:
        opening, mix = window.opening(moments.times), NEWS_MIX
        contexts = np.concatenate([NEWS_CONTEXT * contexts, OPENING * opening[..., None]], 2)
    inputs = np.concatenate([moments.profiles, contexts], 2, dtype=np.float32)
    signatures = library.constant(_signatures(items.keys[window.items], width))
    clicks = clicks + weights["signature"][:, None] * signatures
    attention, gates = _attend(
        library, weights, AttentionInputs.of(window, memory, opening), memory
    )
    states = attention.shape[2]
    pools = attention[:, :POOLS].reshape(devices, POOLS * states, -1) @ clicks
    pools = pools.reshape(devices, POOLS, states, width)
    scales = ((pools * pools).sum(3) / width + 1e-3) ** -0.5 * gates[:, :POOLS]
    pools = (pools * scales[..., None]).swapaxes(1, 2)  # [devices, states, pools, width]

    one, mix = library.constant(np.ones((devices, states, 1), "f")), mix / math.sqrt(POOLS * width)
    parts = [pools.reshape(devices, states, -1), library.constant(inputs), one]
    features = library.concatenate(parts, 2) * mix
    hidden = library.relu(features @ weights["hidden"]) * kept
    vectors = (
        (pools * (SLOW * weights["gains"][:, None])).sum(2)
        + features @ weights["linear"]
        + (hidden * mix) @ weights["output"]
        + library.constant(_bias(width))
    )
    summary = library.concatenate([library.detach(hidden) / hidden.shape[2], one], 2)
    echoes = 3 * gates[:, POOLS, :, None] * attention[:, POOLS, :, window.echoed]
    likes = library.constant(np.empty((devices, states, 0), np.float32))
    if items.embeddings.size:
        embeddings = library.constant(
            items.embeddings[window.items[:, window.echoed]] - items.derived(typical_embedding)
        )
        likes = weights["similar"][:, None] * echoes @ embeddings
    trend = library.concatenate([hidden * mix, one], 2) @ weights["trend"]
    return States(vectors, likes, echoes, summary @ weights["heads"], trend)


def _attend(
    library: Library, weights: Mapping[str, Any], seen: AttentionInputs, memory: int
) -> tuple[Any, Any]:
    """Each head's weights [devices, heads, states, clicks] and gate [devices, heads, states]."""
    look_up, constant, (bands, decays) = library.look_up, library.constant, _by_ago(memory)
    by_ago = look_up(weights["recency"], bands) - constant(decays)
    logits = look_up(by_ago, seen.ago) + look_up(weights["elapsed"], seen.elapsed)
    attention = library.softmax(logits + constant(np.float32(HIDDEN) * ~seen.visible[:, None]))
    gates = 1 + SLOW * look_up(weights["gates"].mT, seen.gate_bands).sum(3)
    return attention, gates * constant(seen.visible.max(2)[:, None])


def _signatures(keys: Keys, width: int) -> Floats:
    """[..., width] of 1 and -1: each key's bits, lowest first, and again if 64 are too few.

    They tell clicks apart before any row has been learned. So the rows of what is read next can
    learn what leads to them, from updates that leave the earlier click's row alone.
    """
    bits = np.unpackbits(keys.astype("<u8")[..., None].view(np.uint8), axis=-1, bitorder="little")
    return np.multiply(bits.take(np.arange(width), axis=-1, mode="wrap"), 2, dtype=np.float32) - 1


@cache
def _by_ago(memory: int) -> tuple[Ints, Floats]:
    """For each number of clicks ago: its band [1, memory], and each head's decay."""
    ago = np.arange(memory)
    return band(ago, 2)[None], np.outer(DECAYS, ago).astype(np.float32)


@cache
def _bias(width: int) -> Floats:
    return np.float32(BIAS) * np.eye(1, width, dtype=np.float32)
