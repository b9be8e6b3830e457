"""What `dares data describe` says about a data set."""

from datetime import UTC, datetime, timedelta
from typing import Any

from dares.shared.data.dataset import Dataset
from dares.shared.data.reading import engine


def describe(data: Dataset) -> dict[str, Any]:
    """Plain values, ready for JSON. `time`, `rating` and `clicks` are None without their column."""
    table, schema = data.contents.table, data.schema
    active, fewest, median, most = engine.row(
        f"""SELECT count(*), min(n), median(n), max(n)
        FROM (SELECT count(*) AS n FROM {table} GROUP BY c0)"""
    )
    pairs, features = data.count("user", "item"), schema.item | schema.user | schema.context
    summary = {
        "read": list(data.contents.notes),
        "name": data.name,
        "synthetic": data.synthetic,
        "users": len(data.users),
        "items": len(data.items),
        "interactions": len(data),
        "active_users": active,
        "active_items": data.count("item"),
        "repeats": len(data) - pairs,
        "density": pairs / (len(data.users) * len(data.items)),
        "per_user": {"min": fewest, "median": median, "max": most},
        "order": data.contents.order,
        "time": None,
        "rating": None,
        "clicks": None,
        "schema": schema.model_dump(),
        "extra_columns": [name for name in data.contents.fields if name not in features],
        "fingerprint": data.fingerprint(),
    }
    if (time := "timestamp") in data.columns and len(data):
        summary["time"] = {"first": _iso(data.min(time)), "last": _iso(data.max(time))}
    if "rating" in data.columns:
        rating = data.sql_name("rating")
        values = engine.row(
            f"""SELECT min({rating}), round(favg({rating}), 6), max({rating}),
            count(*) - count({rating}) FROM {table}"""
        )
        summary["rating"] = dict(zip(("min", "mean", "max", "missing"), values, strict=True))
    if "clicked" in data.columns:
        query = f"SELECT count(*) FROM {table} WHERE {data.sql_name('clicked')}"
        summary["clicks"] = engine.row(query)[0]
    return summary


def _iso(seconds: float) -> str:
    try:
        return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).isoformat()
    except OverflowError:
        return f"{seconds:g} s"


def as_text(summary: dict[str, Any]) -> str:
    rows = {
        "data": summary["name"] + " (synthetic)" * summary["synthetic"],
        "users": f"{summary['users']:,} ({summary['active_users']:,} with interactions)",
        "items": f"{summary['items']:,} ({summary['active_items']:,} with interactions)",
        "interactions": f"{summary['interactions']:,} (density {summary['density']:.2%})",
        "order": summary["order"],
    }
    if summary["interactions"]:
        rows["per user"] = "{min:,} to {max:,}, median {median:,g}".format(**summary["per_user"])
    if summary["repeats"]:
        rows["repeats"] = f"{summary['repeats']:,} rows repeat a user and item; all are kept"
    if summary["time"]:
        rows["time"] = "{first} to {last}".format(**summary["time"])
    if (rating := summary["rating"]) and rating["min"] is not None:
        missing = f", {rating['missing']:,} missing" if rating["missing"] else ""
        rows["rating"] = "{min:g} to {max:g}, mean {mean:.2f}".format(**rating) + missing
    if summary["clicks"] is not None:
        others = summary["interactions"] - summary["clicks"]
        rows["clicks"] = f"{summary['clicks']:,}, and {others:,} non-clicks"
    for owner, kinds in summary["schema"].items():
        listed = ", ".join(f"{name} ({kind})" for name, kind in kinds.items())
        rows[f"{owner} fields"] = listed or "none"
    if summary["extra_columns"]:
        rows["extra columns"] = ", ".join(summary["extra_columns"])
    lines = [*summary["read"], *(f"{label:<16}{text}" for label, text in rows.items())]
    # A header must not be able to send escape codes to the terminal.
    return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in s) for s in lines)
