"""Settings that help to hide an episode in its batch's sum. An agent's defaults are their floor."""

import math

from dares.shared.agents.agent import Agent
from dares.shared.episodes import VISIT_GAP, EpisodeRules

FLOORED_RULES = ("episode_length", "negatives", "visit_gap")  # beside `Agent.privacy_floors`


def weakness(rules: EpisodeRules, agent: Agent) -> str | None:
    """The first that is below its floor, in words."""
    usual = EpisodeRules.model_construct(**agent.defaults)  # which leaves other names out
    # Sampled negatives take the place of clicks, and a short gap cuts imported history up.
    floors = {
        "episode_length": (rules.episode_length, usual.episode_length),
        "clicks per episode": (_clicks(rules), _clicks(usual)),
        "visit_gap": (rules.visit_gap or math.inf, usual.visit_gap or VISIT_GAP),
    }
    for name in agent.privacy_floors:
        least = agent.defaults.get(name, agent.options_type.model_fields[name].default)
        floors[name] = getattr(agent.options, name), least
    for name, (value, floor) in floors.items():
        if value < floor:
            return f"{name} to {value:g}, below the {floor:g} of the {agent.name} agent"
    return None


def _clicks(rules: EpisodeRules) -> float:
    return rules.episode_length / (1 + rules.negatives)
