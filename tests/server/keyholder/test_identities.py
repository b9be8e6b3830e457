"""Signed identities, revocation and the rate per device."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from typer.testing import CliRunner

from dares.cli.main import app
from dares.shared.errors import SettingsError
from dares.shared.privacy.identity import Identity

ISSUER = Ed25519PrivateKey.generate()
SIGNED = {"issuer": ISSUER.public_key().public_bytes_raw().hex()}


def sent_by(desk, names, issuer=ISSUER):
    identities = [Identity.issue(name, issuer) for name in names]
    return [desk.updates(device=who, signature=proof)[0] for who, proof in identities]


def dares(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def test_only_the_issuers_devices_count(desk):
    desk = desk(SIGNED)
    borrowed = Identity.issue("a", ISSUER).signature
    invented = desk.updates() + desk.updates(signature=borrowed)
    invented += sent_by(desk, "e", Ed25519PrivateKey.generate())
    genuine = sent_by(desk, "abcd")
    verdict = desk.offer(genuine[:1] + invented).verdict
    assert (verdict.need, [*verdict.unusable.values()]) == (3, ["unsigned"] * 3)
    assert desk.unmasks(invented + genuine)


def test_one_identity_is_one_device(desk):
    desk = desk(SIGNED)
    assert desk.offer(sent_by(desk, "aaaab")).verdict.need == 2


def test_revocation_is_immediate_and_survives_a_restart(desk):
    desk = desk(SIGNED)
    waiting = sent_by(desk, "abc")
    assert not desk.offer(waiting).verdict.unusable
    dares("identity", "revoke", "a", "--state", desk.state)
    assert desk.offer(waiting).verdict.unusable == {waiting[0].label.id: "revoked"}
    desk.restart()
    assert desk.offer(sent_by(desk, "abcd")).masks is None
    assert desk.unmasks(sent_by(desk, "bcde"))


def test_a_device_over_its_rate_waits_for_the_next_hour(desk):
    desk = desk(SIGNED | {"rate": 2})
    assert desk.unmasks(sent_by(desk, "abcd"))
    assert desk.unmasks(sent_by(desk, "aefg"))
    desk.restart()
    third = sent_by(desk, "ahij")
    verdict = desk.offer(third).verdict
    assert (verdict.need, verdict.unusable) == (1, {})
    desk.now += 3600
    assert desk.unmasks(third)


def test_clients_with_issued_tokens_train_and_others_do_not(federation, tmp_path):
    key_file = ["--key-file", tmp_path / "issuer.secret"]
    running = federation(batch_size=2, policy={"issuer": dares("identity", "issuer", *key_file)})
    tokens = [None, *(dares("identity", "issue", name, *key_file) for name in ("ann", "bob"))]
    stranger, ann, bob = (running.reader(identity=token) for token in tokens)
    ann.sync()
    with pytest.raises(SettingsError, match="unsigned"):
        stranger.sync(wait=30)
    bob.sync()
    assert all(reader.settle(30) for reader in (ann, bob))
    status = running.status()
    assert (status["applied"], status["discard_reasons"]) == (2, {"unsigned": 1})


@pytest.mark.parametrize("token", ["", "zz", "ab" * 79, None])
def test_a_malformed_token_is_a_clear_error(token):
    with pytest.raises(SettingsError, match="dares identity issue"):
        Identity.parse(token)
