"""Item vectors, from a publisher's numbers or text to a device's table."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from harness import ADMIN, JOIN, run_dares, small_catalog

import dares
from dares.client.public import mirror
from dares.client.storage.store import Store
from dares.shared.catalog.embeddings import as_embedding, decoded
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.data.loading import load_catalog, read_catalog
from dares.shared.data.reading import engine
from dares.shared.io.connection import Connection
from dares.shared.protocol.catalog import checked_items

SMALLEST = "sentence-transformers/all-MiniLM-L6-v2"
VECTOR = [0.5, -1.25, 3.0, 0.001]
COMPACT = as_embedding("embedding", VECTOR)
HEADLINES = {
    "rain": "Heavy rain floods streets",
    "storm": "Storm brings a downpour to the coast",
    "goal": "Striker scores twice in derby",
    "cup": "Football club wins the cup final",
    "blank": "",
}


@pytest.mark.parametrize("length", [8, 256, 384, 3072])
def test_signs_keep_the_angles_between_vectors(length):
    rng = np.random.default_rng(length)
    vectors = rng.normal(size=(30, length)) + rng.normal(size=length) * rng.uniform(-3, 3, (30, 1))
    rows = decoded([as_embedding("embedding", vector.tolist()) for vector in vectors])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    angles = np.arccos((vectors @ vectors.T).clip(-1, 1))
    assert np.abs(rows @ rows.T - (1 - 2 * angles / np.pi)).mean() < 0.06
    assert (np.linalg.norm(rows, axis=1) == 1).all()


def test_the_reduction_never_changes_and_ignores_scale():
    assert COMPACT == "cyJTFQrxIbXH1qkiG3j3MXFxbeP921LiOQp8ZYcG2g4="
    assert as_embedding("embedding", [x * 5e307 for x in VECTOR]) == COMPACT


def test_a_table_has_a_width_only_while_an_item_has_a_vector():
    bare, mixed = (
        ItemTable.build(records, Encoder(fields=Schema()))
        for records in ([{"item": "a"}], [{"item": "b"}, {"item": "c", "embedding": COMPACT}])
    )
    assert bare.append(bare).embeddings.shape == (2, 0)
    both = bare.append(mixed).append(bare)
    assert np.linalg.norm(both.embeddings, axis=1).tolist() == [0, 0, 1, 0]
    assert (both.take(np.array([2])).embeddings == decoded([COMPACT])).all()
    assert both.take(np.array([3, 0])).embeddings.shape == (2, 0)


@pytest.mark.parametrize(
    "value", ["film", COMPACT[1:], 5, True, [1.0], [1, "x"], [[1, 2], [3, 4]], [1, np.inf]], ids=str
)
def test_anything_else_is_refused_with_its_item(value):
    with pytest.raises(dares.DataError, match="the item 'a': embedding takes"):
        checked_items([{"item": "a", "embedding": value}], Schema())


@pytest.mark.parametrize(
    "cell",
    [COMPACT, json.dumps(VECTOR), "0.5|-1.25|3|1e-3", str(np.array(VECTOR)), "{.5,-1.25,3,.001}"],
)
def test_a_csv_cell(cell, tmp_path):
    cells = [cell, "", "NA", "[]", "0|0|0|0"]
    pd.DataFrame({"id": range(5), "Embedding": cells}).to_csv(tmp_path / "items.csv", index=False)
    items, fields = load_catalog(tmp_path / "items.csv")
    assert (items["embedding"].tolist(), fields) == ([COMPACT, "", "", "", ""], Schema())


def test_lists_in_json_lines_parquet_and_frames(tmp_path):
    frame = pd.DataFrame({"item": ["a", "b"], "embedding": [VECTOR, None]})
    frame.to_json(lines := tmp_path / "items.jsonl", orient="records", lines=True)
    engine.rows(f"COPY (FROM '{lines}') TO '{tmp_path / 'items.parquet'}'")
    data = dares.Dataset.from_pandas(pd.DataFrame({"user": [1, 1], "item": ["a", "b"]}), frame)
    data.save(tmp_path / "saved")
    for source in ("items.jsonl", "items.parquet", "saved"):
        assert load_catalog(tmp_path / source)[0]["embedding"].tolist() == [COMPACT, ""]


@pytest.mark.parametrize(
    ("cell", "problem"),
    [("1|2|3", "has 3 numbers"), ("0,5|1,5", "is not a list"), ("[1. ... 4.]", "is not a list")],
)
def test_a_bad_cell_is_named(cell, problem, tmp_path):
    (tmp_path / "items.csv").write_text(f'item,embedding\na,1|2|3|4\nb,"{cell}"\n')
    with pytest.raises(dares.DataError, match=f"row 3, column 'embedding': .* {problem}"):
        load_catalog(tmp_path / "items.csv")


def test_a_feature_of_that_name_stays_one(tmp_path):
    (tmp_path / "items.csv").write_text("item,embedding\na,video\n")
    reading = {"kinds": {"embedding": "category"}}
    records, fields = read_catalog(tmp_path / "items.csv", Schema(), reading)
    records = list(checked_items(records, fields).values())
    items = ItemTable.build(records, Encoder.fit(fields, records))
    assert (len(items.words.columns), items.embeddings.shape) == (1, (1, 0))


def test_vectors_reach_a_device_and_outlast_its_restart(federation, monkeypatch):
    monkeypatch.setattr(mirror, "MAX_UNENCODED", 0)
    running = federation(plain=True)
    store, server = Store(running.folder / "store.db"), Connection(running.url, JOIN)
    device = mirror.Mirror(store)
    card = device.refresh(server).model.card

    def edit(**fields):
        items = [{"item": "item-1", **fields}]
        return running.request("PATCH", "/v1/catalog", json={"items": items})

    assert edit(embedding=VECTOR).is_success
    for bad in ({"embedding": [1]}, {"embedding": "film"}, {"title": VECTOR}):
        assert edit(**bad).is_client_error
    for view in (device.refresh(server), mirror.Mirror(store).view):
        wanted = decoded([COMPACT if item == "item-1" else None for item in view.items.ids])
        assert np.array_equal(view.items.embeddings, wanted)
        assert view.model.card == card
    assert edit(embedding=None).is_success
    assert device.refresh(server).items.embeddings.shape == (len(small_catalog()), 0)


def test_without_the_extra_or_any_text_it_says_what_to_do(monkeypatch):
    with pytest.raises(dares.DataError, match="no text or tags"):
        dares.load_dataset(pd.DataFrame({"user": [1], "item": [1]}), embed="default")
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(dares.SettingsError, match=r"dares\[embed\]"):
        dares.load_dataset("news", embed="default")


def test_a_push_embeds_titles_that_share_no_word(federation, tmp_path):
    pytest.importorskip("sentence_transformers")
    pd.Series(HEADLINES, name="title").rename_axis("item").to_csv(file := tmp_path / "items.csv")
    for folder in (tmp_path / "missing", tmp_path):
        with pytest.raises(dares.SettingsError, match="cannot load the model"):
            load_catalog(file, embed=str(folder))
    running = federation(plain=True)
    access = ["--server", running.url, "--admin-key", ADMIN]
    pushed = run_dares("catalog", "push", file, "--embed", SMALLEST, "--shrink", *access)
    assert pushed.returncode == 0, pushed.stderr
    listed = {r["item"]: r for r in running.request("GET", "/v1/catalog").json()["items"]}
    rows = decoded([listed[item].get("embedding") for item in HEADLINES])
    assert (rows @ rows.T - np.eye(5))[:4].argmax(axis=1).tolist() == [1, 0, 3, 2]
    assert not rows[4].any()
