"""A keyholder keeps what it was told, whatever a later start leaves out."""

import shutil

import httpx
import pytest
from harness import ROOT, TOKEN
from rig.processes import Service

from dares.server.keyholder.backup import back_up, restore
from dares.server.keyholder.protections import AS_STRONG, POLICY_FILE, policy_for, remember
from dares.shared.errors import DaresError, SettingsError
from dares.shared.protocol.keyholder import KeyholderPolicy
from dares.shared.protocol.terms import Budget

ISSUER, OTHER = "a" * 64, "b" * 64
STRICT = KeyholderPolicy(
    min_batch_size=100, issuer=ISSUER, rate=10, budget=Budget(epsilon=4, contributions=2)
)
OPTIONS = ["--min-batch-size=100", f"--issuer={ISSUER}", "--rate=10"]


@pytest.fixture
def served(tmp_path):
    """Starts `dares keyholder`, and gives the policy that it reports."""

    def start(state, *options, **variables):
        arguments = "keyholder", "--state", tmp_path / state, *options
        service = Service(tmp_path / "log", *arguments, variables=variables)
        try:
            url, key = service.announced()["url"], {"Authorization": f"Bearer {TOKEN}"}
            status = httpx.get(f"{url}/v1/status", headers=key, trust_env=False).raise_for_status()
            return KeyholderPolicy(**status.json()["policy"])
        finally:
            service.kill()

    return start


@pytest.fixture
def strict(tmp_path):
    remember(tmp_path, STRICT)
    return tmp_path


def test_protections_and_token_outlive_a_restart_a_restore_and_a_lost_ledger(served, tmp_path):
    budget = "--epsilon=4", "--contributions=2"
    assert served("state", *OPTIONS, *budget, DARES_KEYHOLDER_TOKEN=TOKEN) == STRICT
    assert served("state", DARES_ISSUER="", DARES_MIN_BATCH_SIZE="", DARES_WEAKEN="") == STRICT
    back_up(tmp_path / "state", tmp_path / "backup")
    restore(tmp_path / "restored", tmp_path / "backup", 1.0)
    assert served("restored") == STRICT
    (tmp_path / "state" / "ledger.db").unlink()
    assert served("state") == STRICT


def test_weakening_takes_a_request_and_lasts(served, tmp_path):
    served("state", *OPTIONS, DARES_KEYHOLDER_TOKEN=TOKEN)
    with pytest.raises(AssertionError, match="add `--weaken min-batch-size` to make it 32"):
        served("state", DARES_MIN_BATCH_SIZE="32", DARES_KEYHOLDER_TOKEN="of-a-refused-start")
    weaker = KeyholderPolicy(min_batch_size=100, rate=20)
    assert served("state", "--rate=20", DARES_WEAKEN="rate issuer") == weaker
    assert served("state") == weaker


def test_the_folder_of_a_release_takes_the_protections_of_its_next_start(served, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "formats" / "0.1.0.zip", tmp_path)
    with pytest.raises(AssertionError, match="no record of its protections"):
        served("keyholder", DARES_KEYHOLDER_TOKEN=TOKEN, DARES_ISSUER="")
    first = served("keyholder", "--min-batch-size=4", "--rate=3", DARES_KEYHOLDER_TOKEN=TOKEN)
    assert served("keyholder") == first == KeyholderPolicy(min_batch_size=4, rate=3)


def test_a_budget_that_only_the_ledger_knows_is_kept(tmp_path):
    assert policy_for(tmp_path, STRICT.budget, {}, ()).budget == STRICT.budget


def test_every_rule_is_guarded():
    assert {*AS_STRONG, "budget"} == KeyholderPolicy.model_fields.keys()


@pytest.mark.parametrize(
    ("given", "weaken", "message"),
    [
        ({"min_batch_size": 99}, (), "--weaken min-batch-size"),
        ({"rate": 11}, ["issuer"], "--weaken rate"),
        ({"issuer": OTHER}, (), "--weaken issuer"),
        ({"epsilon": 8}, (), "promised the budget"),
        ({"contributions": 5}, (), "promised the budget"),
        ({}, ["budget"], "never changes"),
        ({"rate": 0}, (), "bad option: rate"),
    ],
)
def test_a_weaker_value_is_refused(strict, given, weaken, message):
    with pytest.raises(SettingsError, match=message):
        policy_for(strict, None, given, weaken)


@pytest.mark.parametrize("given", [{"min_batch_size": 101}, {"rate": 9}, {"issuer": ISSUER}])
def test_one_as_strong_needs_no_request(strict, given):
    assert policy_for(strict, None, given | {"epsilon": 4}, ()) == STRICT.model_copy(update=given)


def test_damage_stops_a_start_and_a_backup(strict):
    (strict / POLICY_FILE).write_text("")
    with pytest.raises(DaresError, match=r"policy\.json is damaged"):
        policy_for(strict, None, {}, ())
    with pytest.raises(DaresError, match=r"policy\.json is damaged"):
        back_up(strict, strict / "backup")
