"""Every name that the documentation shows, or that a release showed, is there."""

import inspect
import re
from pkgutil import resolve_name

import pytest
from harness import ROOT

import dares
from dares.client.options import ClientOptions
from dares.shared import errors

# What release 0.1.0 showed. A line leaves this list only with an upgrade step in the changelog.
RELEASED = """
dares: Agent Client Dares Dares.load DaresError Dataset load_dataset
dares.shared.agents.actor_critic: ActorCriticOptions Feedback actor_critic
dares.shared.agents.paper_state: history_mean
dares.shared.data.news: generate_news
dares.shared.data.samplers: ListSampler PointSampler
dares.shared.data.splits: global_temporal k_fold leave_k_out matrix_split random_split
dares.shared.episodes: events_of
dares.shared.evaluation.metrics: Rankings ndcg recall
dares.shared.evaluation.protocols: evaluate_ranking next_item
dares.simulator.rl.environment: ReplayEnv
dares.simulator.rl.local_steps: LocalStepsAgent
dares.simulator.rl.ratings: RatingAgent
dares.simulator.toolkit.baselines: Popularity Random
dares.simulator.toolkit.caser: Caser
dares.simulator.toolkit.cdae: CDAE
dares.simulator.toolkit.dmf: DMF
dares.simulator.toolkit.ease: EASE
dares.simulator.toolkit.knn: ItemKNN UserKNN
dares.simulator.toolkit.recommender: Recommender
dares.simulator.toolkit.sasrec: SASRec
dares.simulator.toolkit.training: EarlyStopping
"""
SHOWN = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").glob("*.py")]
TEXT = "\n".join(page.read_text() for page in SHOWN)


def names_in(pattern, text):
    listed = re.findall(pattern, text, re.MULTILINE)
    return {f"{module}:{name}" for module, names in listed for name in re.findall(r"[\w.]+", names)}


DOCUMENTED = names_in(r"^(dares[\w.]*): (.*)", RELEASED)
DOCUMENTED |= names_in(r"from (dares[\w.]*) import (\([^)]*\)|[\w, ]+)", TEXT)
DOCUMENTED |= set(re.findall(r"(?<![\w/.-])dares(?:\.\w+)+", TEXT)) - {"dares.toml"}


@pytest.mark.parametrize("name", sorted(DOCUMENTED))
def test_a_documented_name_is_at_home_where_it_is_shown(name):
    found, (module, colon, _) = resolve_name(name), name.partition(":")
    if colon and module not in ("dares", "dares.testing"):
        assert found.__module__ == module


def test_every_error_that_the_documentation_names_is_exported():
    named = {name for name in re.findall(r"\b\w+Error\b", TEXT) if hasattr(errors, name)}
    assert "PrivacyError" in named
    assert named <= set(dares.__all__)


def test_every_export_exists_and_is_documented():
    for name in dares.__all__:
        assert getattr(dares, name).__name__ == name
        assert re.search(rf"`(dares\.)?{name}\b", TEXT), name
    with pytest.raises(AttributeError, match="no attribute 'Learner'"):
        dares.Learner  # noqa: B018


def test_the_clients_options_are_typed_keywords(tmp_path):
    parameters = inspect.signature(dares.Client).parameters
    for name, field in ClientOptions.model_fields.items():
        assert (parameters[name].annotation, parameters[name].default) == (
            field.annotation,
            field.default,
        )
    with pytest.raises(TypeError, match="explor"):
        dares.Client("http://127.0.0.1:1", tmp_path / "store.db", explor=0)
    with pytest.raises(dares.SettingsError, match="explore"):
        dares.Client("http://127.0.0.1:1", tmp_path / "store.db", explore=2)
    assert not list(tmp_path.iterdir())
