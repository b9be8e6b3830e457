"""Whose `priority` a push replaces."""

import pytest

from dares.server.storage.catalog import USUALLY, CatalogLog, Manner
from dares.server.storage.editing import CatalogWriter
from dares.shared.catalog.schema import Schema


@pytest.mark.parametrize("named", [1, None])
def test_an_editors_priority_lasts_until_a_push_names_it_and_a_files_does_not(
    bench, backend, named
):
    queue, fields = bench(backend, plain=True).queue, Schema()

    def push(how=USUALLY, **priorities):
        records = [
            {"item": item} | ({"priority": priorities[item]} if item in priorities else {})
            for item in "abc"
        ]
        CatalogWriter(queue, catalog := CatalogLog(queue)).replace(records, fields, how)
        return [record.get("priority") for record in catalog.records()]

    push(a=2)
    editor = CatalogWriter(queue, CatalogLog(queue))
    editor.edit([{"item": "b", "priority": 5}], [], fields, USUALLY)
    editor.edit([{"item": "a", "priority": 9}], [], fields, Manner(dry_run=True))
    push(Manner(dry_run=True), b=1)
    assert push(c=3) == [None, 5, 3]
    assert push(b=named) == [None, named, None]
    assert push() == [None, None, None]
