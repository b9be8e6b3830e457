"""What the rules of a list cost in HR@10, and how related a related list is.

    python -m benchmarks.client.lists DATA [--validation] [--cases 1000]

Lists are made by the client's own ranking, from the whole catalogue, without exploration. Each
user's last click is the target, or with `--validation` the one before it. If items have publication
times, the targets are instead the follow-up clicks of a quarter of an hour, at 15:00 UTC on the
log's third day (second with `--validation`), and the model has learned from all before that.
"""

import argparse
import json
from collections import Counter

import numpy as np
import pandas as pd

import dares
from dares.client.inputs import log_of
from dares.client.options import ClientOptions
from dares.client.public.view import View
from dares.client.ranking.recommending import recommend
from dares.client.ranking.request import Request, positions_of
from dares.client.ranking.scoring import likeness
from dares.client.ranking.variety import repeats
from dares.client.storage.events import EventColumns
from dares.shared.protocol.catalog import CatalogChange

DAY, QUARTER, VISIT = 86_400, 900, 1800
OPTIONS = ClientOptions(explore=0)


def split(data, validation):
    """The rows to learn from, and the row numbers of the targets."""
    rows = data.to_pandas().reset_index(drop=True)
    if "published" in data.items:
        start = (rows.timestamp.min() // DAY + 2 - validation) * DAY + 15 * 3600
        follows = rows.groupby("user", observed=True).timestamp.diff() < VISIT
        within = rows.timestamp.between(start, start + QUARTER)
        return rows, rows.timestamp < start, rows.index[follows & within]
    from_end = rows.groupby("user", observed=True).cumcount(ascending=False)
    has_history = rows.groupby("user", observed=True).cumcount() > 0
    return rows, from_end > validation, rows.index[(from_end == validation) & has_history]


def prepared(source, validation, most):
    """A device's view of the trained model, and a request, a last click and a target each."""
    data = dares.load_dataset(source)
    rows, known, targets = split(data, validation)
    timed = "published" in data.items
    fitted = dares.Dares(**{"order": "time"} if timed else {}).fit(data.take(known.to_numpy()))
    view = View.empty().with_model(fitted.model.to_bytes(), None)
    view, _ = view.with_change(CatalogChange(origin="", version=1, full=True, items=fitted.catalog))
    by_user, cases = rows.groupby("user", observed=True).indices, []
    for target in np.random.default_rng(0).permutation(targets)[:most]:
        own = by_user[rows.user[target]]
        past = rows.iloc[own[own < target]]
        events = [(0, str(r.item), r.timestamp, 1, 0, "{}", "", "") for r in past.itertuples()]
        clicks = log_of(view, EventColumns.of(events), "{}")
        request = Request(10, clicks.times[-1] + 60, clicks)
        cases.append((request, view.records.fields_of(events[-1][1]), str(rows["item"][target])))
    return view, cases


def figures(view, cases, **kind):
    hits, places, found = [], [], Counter()
    for request, last, target in cases:
        asked = request._replace(**{k: last if k == "related_to" else v for k, v in kind.items()})
        listed = [r.item for r in recommend(view, asked, OPTIONS, np.random.default_rng(0))]
        gists = [view.records.gist_of(item) for item in listed]
        subjects = Counter(gist.subject for gist in gists if gist.subject)
        alike = likeness(view, request._replace(related_to=last))[positions_of(view, listed)]
        hits.append(target in listed)
        places += listed[:5]
        found["with_duplicate"] += any(repeats(g, gists[:at]) for at, g in enumerate(gists))
        found["one_subject"] += max(subjects.values(), default=0) >= 9
        found["likeness"] += float(alike.mean())
    distinct = np.mean([len(set(places[at : at + 100])) for at in range(0, len(places) - 99, 100)])
    means = {name: total / len(cases) for name, total in found.items()}
    return {"hr10": np.mean(hits), **means, "distinct_in_100": distinct}


def page_hr10(view, cases, varied):
    """Of a page with five most-read items, and then five of the agent's."""
    hits, rng = 0, np.random.default_rng(0)
    for request, _, target in cases:
        asked = request._replace(n=5, varied=varied)
        first = recommend(view, asked._replace(by="most_read"), OPTIONS, rng)
        on_page = {each.item: view.records.gist_of(each.item) for each in first}
        second = recommend(view, asked._replace(on_page=on_page), OPTIONS, rng)
        hits += target in [each.item for each in first + second]
    return {"hr10": hits / len(cases)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--cases", type=int, default=1000)
    given = parser.parse_args()
    view, cases = prepared(given.data, int(given.validation), given.cases)
    table = {
        "varied=False": figures(view, cases, varied=False),
        "default": figures(view, cases),
        "related_to": figures(view, cases, related_to=True),
        "most_read": figures(view, cases, by="most_read"),
        "newest": figures(view, cases, by="newest"),
        "page, varied=False": page_hr10(view, cases, varied=False),
        "page": page_hr10(view, cases, varied=True),
    }
    print(pd.DataFrame(table).T.round(3).to_string())
    print(json.dumps({"cases": len(cases), **table}))


if __name__ == "__main__":
    main()
