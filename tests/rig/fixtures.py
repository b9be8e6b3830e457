"""Fixtures that several folders of tests share."""

import secrets
from contextlib import ExitStack, closing

import pytest

from dares.server import trainer
from rig.bench import Bench
from rig.desk import Desk, make_terms
from rig.processes import Cluster


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Starts a `Bench`, on which nothing depends on how fast the test runs."""
    monkeypatch.setattr(trainer, "CHORE_SECONDS", 0)
    monkeypatch.setattr(trainer, "FILE_SECONDS", 0)
    monkeypatch.setattr(trainer, "LEASE_SECONDS", 3600)
    with ExitStack() as stack:

        def start(*arguments, **settings):
            made = Bench(tmp_path / secrets.token_hex(6), *arguments, **settings)
            return stack.enter_context(closing(made))

        yield start


@pytest.fixture
def cluster(tmp_path):
    """Starts a `Cluster`, with no server yet."""
    with ExitStack() as stack:

        def start(*arguments, **settings):
            made = Cluster(tmp_path / secrets.token_hex(6), *arguments, **settings)
            return stack.enter_context(made)

        yield start


@pytest.fixture
def terms_of():
    return make_terms


@pytest.fixture
def desk(tmp_path):
    desks = []

    def start(policy=None, **terms):
        desks.append(Desk(tmp_path / secrets.token_hex(6), make_terms(**terms), **policy or {}))
        return desks[-1]

    yield start
    for each in desks:
        each.keyholder.ledger.close()
