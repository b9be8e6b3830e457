"""A Gymnasium environment that replays a log with the paper's states, actions and rewards."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from dares.shared.agents.actor_critic import ActorCriticOptions, rewards_for
from dares.shared.agents.paper_state import StateBuilder
from dares.shared.arrays import Floats
from dares.shared.catalog.features import MAX_DEVIATIONS, Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.data.loading import Source, load_dataset
from dares.shared.episodes import EpisodeRules
from dares.shared.errors import DataError, SettingsError
from dares.shared.io.parsing import parse
from dares.simulator.population import Population, catalog_of
from dares.simulator.rl.replay import Replay, Steps

ENV_ID = "dares/Replay-v0"
STEPS_AT_ONCE = 200  # building states takes memory of this number squared


class ReplayEnv(gymnasium.Env[Floats, np.int64]):
    """One episode is one user's log. Action 1 recommends the item on offer, and 0 withholds it.

    The right choice earns 1 and the wrong one `-penalty`. Each click comes after `negatives` items
    that the user never touched, and `warmup` random clicks form the first history.
    """

    def __init__(
        self,
        data: Source = "news",
        *,
        negatives: int = 1,
        warmup: int = 3,
        penalty: float = 1.0,
        click_counts: bool = True,
        render_mode: str | None = None,
    ) -> None:
        """There is nothing to draw in any `render_mode`, though libraries ask for one unbidden."""
        given = {"negatives": negatives, "warmup": warmup, "episode_length": STEPS_AT_ONCE}
        rules = parse(EpisodeRules, given, "bad setting", SettingsError)
        options = parse(ActorCriticOptions, {"penalty": penalty}, "bad setting", SettingsError)
        self._penalty, self._data = options.penalty, load_dataset(data)
        catalog, fields = catalog_of(self._data, click_counts=click_counts)
        encoder = Encoder.fit(fields, catalog)
        items, people = ItemTable.build(catalog, encoder), Population.of(self._data, encoder)
        self._replay = Replay(StateBuilder(encoder), items, people, rules, np.random.default_rng(0))
        if not len(self._replay.users):
            raise DataError(f"no user has more than warmup={warmup} clicks: lower it, or add data")
        if not (width := self._replay.builder.width):
            raise DataError("the data has no features to build a state from: set click_counts=True")
        self.observation_space = Box(-MAX_DEVIATIONS, MAX_DEVIATIONS, (width,), np.float32)
        self.action_space = Discrete(2)
        self._steps: Steps | None = None
        self._at = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Start on a random user, or on `options["user"]`."""
        super().reset(seed=seed)
        self._replay.rng = self.np_random
        if options and "user" in options:
            user = int(self._data.positions("user", [options["user"]])[0])
            if user not in self._replay.users:
                raise DataError(f"the user {options['user']!r} has too few clicks for an episode")
        else:
            user = int(self.np_random.choice(self._replay.users))
        self._steps, self._at = Steps.joined(self._replay.of_user(user)), 0
        return _bounded(self._steps.states[0]), {"user": self._data.users["user"].iloc[user]}

    def step(self, action: np.int64 | int) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        steps, at = self._steps, self._at
        if steps is None or at == len(steps.clicked):
            raise SettingsError("no episode is under way: call reset")
        if not self.action_space.contains(action):
            raise SettingsError(f"an action is 0 or 1, not {action!r:.60}")
        self._at += 1
        clicked = bool(steps.clicked[at])
        reward = rewards_for(np.array(bool(action)), np.array(clicked), self._penalty)
        ended = self._at == len(steps.clicked)
        state = steps.next_states[at] if ended else steps.states[self._at]
        return _bounded(state), float(reward), ended, False, {"clicked": clicked}

    def render(self) -> None:
        """Nothing, as Gymnasium asks of an environment whose `render_mode` is None."""


def _bounded(state: Floats) -> Floats:
    """A mean of numbers that are all at the bound can pass it by a rounding error."""
    return state.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)


gymnasium.register(ENV_ID, entry_point=f"{__name__}:ReplayEnv")
