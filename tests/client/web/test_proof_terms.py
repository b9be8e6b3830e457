"""Both clients agree to the same terms, and lay their counters out alike."""

from collections import Counter
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from rig.web_trainer import web_trainer

from dares.client.sending.sealing import check_terms
from dares.shared.agents.sequence.agent import SequenceAgent, SequenceOptions
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import EpisodeRules
from dares.shared.errors import PrivacyError, UpgradeError
from dares.shared.privacy.consent import Consent, expiry
from dares.shared.privacy.scheme import max_update_bytes
from dares.shared.protocol.model import Card
from dares.shared.protocol.terms import Budget, Terms

ENCODER = Encoder(fields=Schema())
USUAL = SequenceAgent.defaults | {"row_noise": SequenceOptions().row_noise}
# Words that both clients' messages have, for each reason to refuse.
REASONS = ["does not know", "budget", "plain updates", "batches of", "public key", "proofs of"]
REASONS += ["episode_length to", "clicks per episode to", "visit_gap to", "row_noise to"]


@pytest.fixture(scope="module")
def js(program):
    with web_trainer(program("node")) as call:
        yield call


def mostly(random, usual, *others):
    return usual if random.random() < 0.8 else random.choice(others)


def random_terms(random):
    masked, names = mostly(random, True, False), ["agent", "control", "constructor", "7", "3"]
    arms, budget = random.sample(names, random.randint(1, 4)), None
    if masked and random.random() < 0.6:
        budget = Budget(epsilon=mostly(random, 1, 0.5, 4), delta=mostly(random, 1e-6, 1e-5, 2e-5))
    return Terms(
        masked=masked,
        batch_size=mostly(random, 32, 2, 31, 4096),
        size=random.choice([4 ** random.randint(3, 11) - random.randint(0, 30), 13_000]),
        proof_version=mostly(random, 1, 0, 2) * masked,
        clip=1.0,
        arms=["replay", *arms],
        shares=dict.fromkeys(random.sample(arms, random.randint(0, len(arms))), 0.5),
        counter_norm=100,
        lifetime=random.choice([1, 47, 3600, 86_400, 100_001]),
        budget=budget,
        noise=2.0 if budget else 0.0,
    )


def random_model(random):
    rules = EpisodeRules(
        episode_length=mostly(random, USUAL["episode_length"], 20, 79, 119, 120),
        negatives=mostly(random, USUAL["negatives"], 0, 2),
        visit_gap=mostly(random, 0, 1, 1799, 1800),
    )
    options = SequenceOptions(row_noise=mostly(random, USUAL["row_noise"], 0, 1.09, 2))
    known = {"agent": "sequence", "encoder": ENCODER, "episodes": rules}
    card = Card(**known, options=options.model_dump(), terms=random_terms(random))
    unknown = mostly(random, [], ["terms.new"], ["episodes.new"], ["encoder.new"], ["new"])
    return SimpleNamespace(card=card, unknown=unknown), SequenceAgent(options, ENCODER)


def outcome(check, *arguments):
    try:
        return check(*arguments)
    except (PrivacyError, UpgradeError) as error:
        return type(error), next(reason for reason in REASONS if reason in str(error))


def test_both_clients_refuse_the_same_terms_for_the_same_reason(js):
    random, seen = Random(0), Counter()
    for _ in range(1500):
        model, agent = random_model(random)
        chosen = {
            "keyholder": mostly(random, "09" + "00" * 31, None),
            "plain": mostly(random, ..., True, False),
            "min_batch_size": mostly(random, ..., 2, 33),
            "max_epsilon": random.choice([..., ..., None, 1, 2]),
            "weak_episodes": mostly(random, ..., True, False),
        }
        names = "keyholder", "plain", "minBatchSize", "maxEpsilon", "weakEpisodes"
        options = {
            n: value for n, value in zip(names, chosen.values(), strict=True) if value != ...
        }
        consent = Consent(**{name: value for name, value in chosen.items() if value != ...})
        sent = {"card": model.card.model_dump(mode="json"), "unknown": model.unknown}
        wanted = outcome(check_terms, model, agent, consent)
        assert outcome(js, "checkTerms", sent, options) == wanted, (sent, options)
        seen[wanted] += 1
    assert len(seen) == len(REASONS) + 2


@pytest.mark.parametrize(("agent", "unknown"), [("paper", []), ("sequence", ["options.new"])])
def test_another_agent_or_an_unknown_option_needs_an_upgrade(js, agent, unknown):
    card = random_model(Random(0))[0].card.model_dump(mode="json") | {"agent": agent}
    with pytest.raises(UpgradeError, match=r"paper|options\.new"):
        js("checkTerms", {"card": card, "unknown": unknown}, {"plain": True})


def test_sizes_times_and_counters(js):
    random = Random(1)
    for _ in range(200):
        terms, now = random_terms(random), random.uniform(0, 2e9)
        agreed, counts = terms.model_dump(mode="json"), [5, -3, 4, 2]
        assert js("maxUpdateBytes", agreed) == max_update_bytes(terms)
        assert js("expiry", now, agreed) == expiry(now, terms)
        for place in ([], [random.choice([*terms.arms, "", "toString"]), random.randrange(16)]):
            wanted = terms.in_arm(np.array([counts]), *place)[0]
            assert js("inArm", agreed, counts, *place) == wanted.tolist()
