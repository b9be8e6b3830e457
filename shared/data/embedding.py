"""Item vectors from a sentence encoder, on the publisher's side. No device runs one."""

import os
import sys
from pathlib import Path

import pandas as pd

from dares.shared.catalog.embeddings import as_embedding
from dares.shared.catalog.schema import TAG_SEPARATOR, Schema
from dares.shared.errors import DataError, SettingsError

DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def with_embeddings(items: pd.DataFrame, fields: Schema, model: str | None) -> pd.DataFrame:
    """With a model, every item that has text or tags gets a vector, in place of any that it had."""
    if model is None:
        return items
    if "embedding" in fields.item:
        raise DataError("the items have a feature called embedding; rename it to make room")
    texts = _texts(items, fields)
    distinct = sorted(set(texts) - {""})
    if not distinct:
        raise DataError(
            "the items have no text or tags to embed; if a column holds text, say so, as in "
            """--read 'kinds={"name": "text"}'"""
        )
    vectors = dict(zip(distinct, _encoded(distinct, model), strict=True))
    return items.assign(embedding=[vectors.get(text) or "" for text in texts])


def _texts(items: pd.DataFrame, fields: Schema) -> list[str]:
    """Text comes before tags, since a model reads only so far. Categories are often mere codes."""
    texts = [items[name] for name, kind in fields.item.items() if kind == "text"]
    tags = [items[name] for name, kind in fields.item.items() if kind == "tags"]
    columns = [*texts, *(column.str.replace(TAG_SEPARATOR, ", ") for column in tags)]
    return [". ".join(filter(None, parts)) for parts in zip(*columns, strict=True)]


def _encoded(texts: list[str], model: str) -> list[str | None]:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise SettingsError("embedding needs an extra: pip install 'dares[embed]'") from None
    name = {"default": DEFAULT_MODEL}.get(model, model)
    if name.startswith((".", "/", "~")):  # as no name on a hub does
        name = os.path.expanduser(name)  # noqa: PTH111 - Path's raises for an unknown user
        if not Path(name).is_dir():
            raise SettingsError(f"cannot load the model {name!r}: there is no such folder")
    try:
        encoder = SentenceTransformer(name)
    except Exception as error:  # the hub's client and each kind of model file have their own
        reason = str(error).strip().partition("\n")[0]
        raise SettingsError(f"cannot load the model {name!r}: {reason:.200}") from None
    vectors = encoder.encode(texts, show_progress_bar=sys.stderr.isatty())
    return [as_embedding("the model's vector", vector) for vector in vectors]
