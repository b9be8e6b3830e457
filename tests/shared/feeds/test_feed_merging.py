"""What a feed adds and changes, and when an old article leaves."""

from rig.feeds import DAY, START

from dares.shared.feeds.feed import Feed
from dares.shared.feeds.merging import ALWAYS_KEPT, merged

FEED, NOW = Feed("news.xml", 30), START + 1000 * DAY


def articles(numbers, per_day=10):
    return [{"item": str(n), "published": START + n * DAY / per_day} for n in numbers]


def after(catalog, listed, feed=FEED, now=NOW):
    items, retired = merged(feed, listed, {own["item"] for own in listed}, catalog, now)
    changed = {own["item"]: catalog.get(own["item"], {}) | own for own in items}
    return {item: own for item, own in (catalog | changed).items() if item not in retired}


def test_an_unlisted_article_leaves_thirty_days_behind_the_newest():
    catalog = after({}, articles(range(500)))
    assert len(catalog) == 500
    catalog = after(catalog, listed := articles([3, *range(490, 501)]))
    assert set(catalog) == {"3", *map(str, range(200, 501))}
    assert merged(FEED, listed, {own["item"] for own in listed}, catalog, 2 * NOW) == ([], [])


def test_a_slow_blog_keeps_its_newest_and_an_empty_feed_retires_nothing():
    catalog = after({}, articles(range(150), per_day=0.2))
    assert after(catalog, []) == catalog
    assert len(after(catalog, articles([149], per_day=0.2))) == ALWAYS_KEPT
    assert after(catalog, articles([149], per_day=0.2), Feed("news.xml", 0)) == catalog


def test_what_came_from_elsewhere_or_is_marked_never_leaves():
    catalog = after({"0": {"item": "0"}}, articles([1]), Feed("sport.xml", 30))
    catalog = after(catalog, articles(range(500)))
    catalog["2"]["pinned"] = catalog["3"]["blocked"] = True
    assert {*"01234"} & after(catalog, articles([499])).keys() == {*"0123"}


def test_an_article_of_the_far_future_ages_no_other():
    catalog = after({}, articles(range(200)))
    assert len(after(catalog, articles([99_999]))) == 201


def test_a_missing_time_is_settled_once():
    listed = [{"item": "a"}, {"item": "b", "updated": START}, {"item": "c", "updated": 2 * NOW}]
    catalog = after({}, listed)
    assert [own["published"] for own in catalog.values()] == [NOW, START, NOW]
    assert after(catalog, [own | {"updated": NOW + 5} for own in listed], now=NOW + 9) == catalog
