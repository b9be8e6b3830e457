"""Making an update: whether the terms allow one, its gradient, and sealing it into the outbox."""

import secrets
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dares.client.public.view import View
from dares.client.sending.episodes import Due
from dares.client.storage.episodes import EpisodeTable, Outgoing
from dares.client.storage.private import keep_private, private_of
from dares.shared.agents.agent import Agent
from dares.shared.agents.private import adapted, is_same
from dares.shared.arrays import Floats
from dares.shared.errors import PrivacyError, SettingsError, UpgradeError
from dares.shared.privacy.consent import Attempt, Consent, expiry
from dares.shared.privacy.envelope import key_id, parse_public_key
from dares.shared.privacy.rounding import clip_factor
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.model import Model

BINDING = ("terms.", "episodes.")  # a device must understand all of these to contribute


class Computed(NamedTuple):
    update: Outgoing
    finite: bool  # or else it has zeros for a gradient, or the private vector could not learn
    before: Floats | None  # the private vector that it started from
    after: Floats | None  # to keep in its place; None to leave it


def check_key(model: Model, consent: Consent, key_ids: str | None) -> None:
    """Raise if the server says that the keyholder lacks the key that updates would be sealed to."""
    own = model.card.terms.masked and consent.keyholder
    if own and key_ids and key_id(parse_public_key(own)).hex() not in key_ids:
        raise SettingsError(
            "the server's keyholder does not have the key that keyholder= (--keyholder-key) "
            "names: get today's from whoever runs it. Nothing is sent until then"
        )


def check_terms(model: Model, agent: Agent, consent: Consent) -> bool:
    """Raise unless this device may train this model. True if only noise excuses its episodes."""
    card = model.card
    unknown = [f"options.{name}" for name in card.options.keys() - vars(agent.options)]
    if unknown := unknown + [path for path in model.unknown if path.startswith(BINDING)]:
        raise UpgradeError(
            f"the server sets {min(unknown)!r:.60}, which this client does not know: it goes on "
            "ranking, and sends nothing until dares is upgraded"
        )
    scheme_for(card.terms).check_consent(consent)
    weak = None if consent.plain or consent.weak_episodes else agent.weakness(card.episodes)
    # Only a budget that this client chose excuses them: a server could offer an idle one.
    if weak and consent.max_epsilon is None:
        raise PrivacyError(
            f"the server sets {weak}, so a batch's sum is easier to sort into episodes: "
            "nothing is sent unless the client sets weak_episodes=True (--weak-episodes)"
        )
    return bool(weak)


def compute(table: EpisodeTable, due: Due, view: View, consent: Consent, now: float) -> Computed:
    """Take the episode's gradient at the view's model, and seal it.

    The keyholder remembers a tag until its envelope expires. So every attempt expires when the
    first does, whatever any clock says, or a server that kept one could have both unmasked.
    The private vector learns in the first attempt alone.
    """
    (model, agent), stored = view.loaded(), due.stored
    terms, scheme = model.card.terms, scheme_for(model.card.terms)
    gradients, counters = np.zeros((1, model.layout.size), np.float32), due.live_counts
    before, after, finite = private_of(table.store, agent), None, True
    if due.episode:
        episode = replace(due.episode, private=before)
        if agent.private_size and stored.expires is None:
            if learned := adapted(agent, model.training, view.items, episode):
                episode, after = learned, learned.private
            finite = learned is not None
        gradients, counts = agent.gradients(model.training, view.items, [episode])
        finite = finite and bool(clip_factor(gradients[0], None))
        counters = terms.in_arm(counts) if counters is None else counters
    assert counters is not None
    (payload,) = scheme.payloads(gradients, counters, np.random.default_rng(), [due.clicks])
    name, expires = f"{stored.id} {stored.passes}", stored.expires or expiry(now, terms)
    attempt = Attempt(consent, table.store.secret(), name, expires, view.digest)
    update = scheme.seal(payload, model.label(secrets.token_hex(16)), attempt)
    body = update.to_bytes()
    outgoing = Outgoing(update.label.id, stored.id, stored.passes, scheme.noised, body, expires)
    return Computed(outgoing, finite, before, after)


def post(table: EpisodeTable, computed: Computed, agent: Agent) -> None:
    """Put an update into the outbox and keep what it taught the private vector, or do neither."""
    with table.store.writing():
        # If another process has changed the vector meanwhile, the episode is computed afresh.
        current = is_same(private_of(table.store, agent), computed.before)
        if current and table.post(computed.update):
            if computed.after is not None:
                keep_private(table.store, agent, computed.after)
            if not computed.finite:
                table.note_not_finite()
