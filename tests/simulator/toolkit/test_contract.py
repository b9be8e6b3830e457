"""Every built-in model keeps the contract that `dares.testing` ships."""

import json
import subprocess
import sys

import pandas as pd

from dares.shared.data.loading import load_dataset
from dares.simulator.model import Dares
from dares.simulator.toolkit.baselines import Popularity, Random
from dares.simulator.toolkit.caser import Caser
from dares.simulator.toolkit.cdae import CDAE
from dares.simulator.toolkit.dmf import DMF
from dares.simulator.toolkit.ease import EASE
from dares.simulator.toolkit.knn import ItemKNN, UserKNN
from dares.simulator.toolkit.recommender import BUILT_IN, Recommender
from dares.simulator.toolkit.sasrec import SASRec
from dares.testing.recommenders import CATALOG, RecommenderContract, log


class Alphabetical(Recommender):
    """The least that a new model can be."""

    def predict(self, user, items):
        return [sum(map(ord, user + item)) for item in items]


class TestDares(RecommenderContract):
    recommender, settings = Dares, {"batch_size": 8, "width": 8, "slots": 64}


class TestPredictOnly(RecommenderContract):
    recommender = Alphabetical


class TestRandom(RecommenderContract):
    recommender, settings = Random, {"seed": 3}


class TestPopularity(RecommenderContract):
    recommender = Popularity


class TestUserKNN(RecommenderContract):
    recommender, settings = UserKNN, {"k": 5}


class TestExplicitUserKNN(RecommenderContract):
    recommender, settings = UserKNN, {"similarity": "pearson", "scoring": "explicit"}


class TestItemKNN(RecommenderContract):
    recommender, settings = ItemKNN, {"k": 5, "similarity": "jaccard"}


class TestExplicitItemKNN(RecommenderContract):
    recommender, settings = ItemKNN, {"similarity": "adjusted_cosine", "scoring": "explicit"}


class TestEASE(RecommenderContract):
    recommender, settings = EASE, {"regularization": 5, "decay": 0.9}


class TestDMF(RecommenderContract):
    recommender, settings = DMF, {"layers": (8, 8), "epochs": 2}


class TestCDAE(RecommenderContract):
    recommender, settings = CDAE, {"hidden": 4, "epochs": 2}


class TestCaser(RecommenderContract):
    recommender, settings = Caser, {"width": 4, "dense_activation": "tanh", "epochs": 2}


class TestSASRec(RecommenderContract):
    recommender, settings = SASRec, {"width": 8, "window": 6, "epochs": 2}


def test_every_model_with_something_to_tune_has_a_search_space():
    kinds = {suite.recommender for suite in RecommenderContract.__subclasses__()}
    bare = {kind.__name__ for kind in kinds if not kind.search_space}
    assert bare & BUILT_IN.keys() <= {"Random", "Popularity", "Dares"}  # its agent has the space


def test_saved_models_score_the_same_in_a_new_process_without_their_data(tmp_path):
    log().to_csv(tmp_path / "interactions.csv", index=False)
    pd.DataFrame({"item": CATALOG}).to_csv(tmp_path / "items.csv", index=False)
    data, expected = load_dataset(tmp_path), {}
    suites = [s for s in RecommenderContract.__subclasses__() if s.recommender.__name__ in BUILT_IN]
    assert {suite.recommender.__name__ for suite in suites} == BUILT_IN.keys()
    for suite in suites:
        model = suite.make().fit(data)
        model.save(tmp_path / suite.__name__)
        expected[suite.__name__] = model.predict("007", CATALOG).tolist()
    for file in tmp_path.glob("*.csv"):
        file.unlink()
    script = f"""
import json, sys
from dares.simulator.toolkit.recommender import Recommender
assert "torch" not in sys.modules
models = {{name: Recommender.load(name) for name in {list(expected)}}}
print(json.dumps({{name: m.predict("007", {CATALOG}).tolist() for name, m in models.items()}}))
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    assert json.loads(run.stdout) == expected
