import numpy as np
import pytest

from dares.shared.data import news
from dares.shared.data.loading import load_catalog, load_dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.errors import SettingsError


@pytest.fixture(scope="module")
def data():
    return load_dataset("news")


def test_the_default_site(data):
    assert data.synthetic and leave_k_out(data).train.synthetic
    assert (len(data.users), len(data.items)) == (600, 400)
    assert 14_000 < len(data) == data.count("user", "item") < 16_000
    assert data.schema.item == {"title": "text", "topic": "category"}
    assert (list(data.schema.user), list(data.schema.context)) == (["age", "region"], ["device"])
    assert news.generate_news().fingerprint() == data.fingerprint()
    assert load_dataset("news", seed=1).fingerprint() != data.fingerprint()


def test_articles_are_read_only_while_live_and_mostly_while_fresh(data):
    codes = data.codes()
    age = (codes.timestamp - data.items["published"].to_numpy()[codes.item]) / news.DAY
    assert (codes.timestamp <= data.items["expires"].to_numpy()[codes.item]).all()
    assert age.min() >= 0
    assert np.mean(age < news.LIFETIME_DAYS / 2) > 0.6


def test_histories_predict_far_more_than_popularity(data):
    train, test = leave_k_out(data)
    clicks, held = train.matrix().toarray(), test.codes()
    inverse = np.linalg.inv(clicks.T @ clicks + 100 * np.eye(len(data.items)))

    def hit_ratio(scores):
        scores = np.where(clicks > 0, -np.inf, scores)[held.user]
        own = scores[np.arange(len(scores)), held.item]
        return np.mean((scores >= own[:, None]).sum(axis=1) <= 10)

    assert hit_ratio(clicks @ (-inverse / np.diag(inverse))) > 3 * hit_ratio(clicks.sum(axis=0))


def test_todays_news_is_the_same_log_ending_today(data, monkeypatch):
    midnight = 20_000 * news.DAY
    monkeypatch.setattr(news, "wall_clock", lambda: midnight + 5000.5)
    today = load_dataset("news-today")
    assert today.codes().item.tolist() == data.codes().item.tolist()
    assert midnight - news.DAY < today.max("timestamp") <= midnight
    items, _ = load_catalog("news-today")
    assert ((items["published"] < midnight) & (items["expires"] > midnight + news.DAY)).sum() > 50
    assert (items["published"] > midnight + news.DAY).sum() > 50


@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 1, 200), (2, 50, 1)])
def test_tiny_sites_have_clicks(sizes):
    for seed in range(3):
        assert len(news.generate_news(*sizes, seed)) > 0


def test_sizes_must_be_positive():
    with pytest.raises(SettingsError, match="readers"):
        news.generate_news(readers=0)
