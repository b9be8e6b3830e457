"""Settings that help to hide an episode in its batch's sum. An agent's defaults are their floor."""

import math

from dares.shared.agents.agent import Agent
from dares.shared.episodes import EpisodeRules
from dares.shared.settings import VISIT_GAP

FLOORED = ("episode_length", "negatives", "visit_gap", "row_noise")


def weakness(rules: EpisodeRules, agent: Agent) -> str | None:
    """The first that is below its floor, in words."""
    noise = type(agent.options).model_fields.get("row_noise")
    usual = EpisodeRules.model_construct(**agent.defaults)  # which leaves other names out
    # Sampled negatives take the place of clicks, and a short gap cuts imported history up.
    floors = {
        "episode_length": (rules.episode_length, usual.episode_length),
        "clicks per episode": (_clicks(rules), _clicks(usual)),
        "visit_gap": (rules.visit_gap or math.inf, usual.visit_gap or VISIT_GAP),
    }
    if noise:
        least = agent.defaults.get("row_noise", noise.default)
        floors["row_noise"] = agent.options.row_noise, least
    for name, (value, floor) in floors.items():
        if value < floor:
            return f"{name} to {value:g}, below the {floor:g} of the {agent.name} agent"
    return None


def _clicks(rules: EpisodeRules) -> float:
    return rules.episode_length / (1 + rules.negatives)
