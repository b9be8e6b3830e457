"""The second client's tokens, features and embeddings, as docs/protocol.md gives them."""

import base64
import math
import re
import unicodedata
import zlib
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import torch

PAGE = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text("utf-8")
WIDTHS = {"category": (64, 32), "tags": (64, 32), "text": (128, 64), "number": (1, 17)}
RESPELLED = {"i\u0307": "i", "\u0131": "i", "\xdf": "ss", "\u03c2": "\u03c3", "\u06a9": "\u0643"}
RESPELLED |= {"\u06cc": "\u064a"} | dict.fromkeys("\u0622\u0623\u0625", "\u0627")


@cache
def characters(name):
    """For a regular expression, from the page's own table."""
    (ranges,) = re.findall(rf"^\| {name} \| ([0-9A-F -]+) \|$", PAGE, re.MULTILINE)
    return re.sub("[0-9A-F]+", lambda code: f"\\U{code[0]:0>8}", ranges).replace(" ", "")


def pieces(text):
    syllables, letters, separators = map(characters, ("syllables", "letters", "separators"))
    runs = f"([{syllables}]+)|([{letters}]+)|([^{syllables}{letters}{separators}]+)"
    for syllabic, lettered, other in re.findall(runs, text):
        if len(syllabic) > 1:
            for n, character in enumerate(syllabic):
                yield from re.findall(f"[{characters('Han')}]", character)
                yield syllabic[n : n + 2] if n + 1 < len(syllabic) else ""
        elif len(lettered) > 2:
            yield from (lettered[n : n + 3] for n in range(len(lettered) - 2))
        else:
            yield syllabic or lettered or other


def tokens(kind, value):
    """Of numbers, only ordinary ones are written as JavaScript does."""
    parts = value if isinstance(value, list) else [value]
    text = "|".join(str(int(p) if isinstance(p, float) and p.is_integer() else p) for p in parts)
    folded = f"[{characters('folded')}]+"
    text = re.sub(folded, lambda run: unicodedata.normalize("NFKC", run[0]).lower(), text)
    changed = "|".join([*RESPELLED, f"[{characters('dropped')}]"])
    text = re.sub(changed, lambda found: RESPELLED.get(found[0], ""), text)
    found = pieces(text) if kind == "text" else text.split("|") if kind == "tags" else [text]
    spaces = f"[{characters('spaces')}]+"
    trimmed = (re.sub(rf"\A{spaces}|{spaces}\Z", "", token) for token in found)
    return [token for token in trimmed if token][:128]


def hashes(kind, value):
    return [zlib.crc32(token.encode()) for token in tokens(kind, value)]


def embedding(item):
    if "embedding" not in item:
        return [0.0] * 256
    bits = "".join(f"{byte:08b}" for byte in base64.b64decode(item["embedding"]))
    return [1 / 16 if bit == "1" else -1 / 16 for bit in bits]


def features(encoder, side, record):
    blocks = []
    for name, kind in sorted(encoder["fields"][side].items()):
        blocks.append(block := np.zeros(WIDTHS[kind][side != "item"]))
        if (value := record.get(name)) in (None, ""):
            continue
        if kind != "number":
            np.add.at(block, np.array(hashes(kind, value)) % len(block), 1)
            block *= encoder["idf"][name] if (side, kind) == ("item", "text") else 1
            block /= np.linalg.norm(block)
        elif side == "item":
            mean, spread = encoder["scales"][name]
            block[0] = np.clip((value - mean) / spread, -5, 5)
        else:
            block[0] = np.clip(math.asinh(value) / 4, -5, 5)
            block[1 + math.floor(3 * math.asinh(value)) % 16] = 1
    return np.concatenate(blocks)


def words_of(encoder, item):
    fields = [(name, kind) for name, kind in encoder["fields"]["item"].items() if kind != "number"]
    return {code % 2**20 for name, kind in fields for code in hashes(kind, item.get(name, ""))}


def overlaps(encoder, catalog):
    words = [words_of(encoder, item) for item in catalog]
    holders = Counter(word for own in words for word in own)
    counts = np.array([*holders.values()])
    weights = np.array([[word in own for word in holders] for own in words])
    weights = weights * np.log((1 + len(catalog)) / counts)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True).clip(min=1e-12)
    weights = weights[:, (counts >= 2) & (counts <= 256)]
    return torch.tensor(weights @ weights.T)
