"""An agent of your own: `dares simulate --agent own_agent:TasteAgent`, with this file on the path.

It scores an item by how its content matches the mean content of the person's earlier clicks.
"""

import numpy as np
import torch

import dares
from dares.shared.agents.actor_critic import ActorCriticOptions, Feedback, actor_critic
from dares.shared.agents.paper_state import history_mean
from dares.shared.episodes import events_of


class TasteAgent(dares.Agent):
    name = "taste"
    options_type = ActorCriticOptions
    defaults = {"negatives": 1, "learning_rate": 0.1}  # noqa: RUF012

    def initial(self, rng):
        shapes = {"match": self.encoder.item_width, "appeal": self.encoder.item_width, "heads": 2}
        return {name: np.zeros(size, np.float32) for name, size in shapes.items()}

    def logits(self, weights, content, taste):
        each = weights["match"] * torch.from_numpy(taste) + weights["appeal"]
        return (torch.from_numpy(content) * each).sum(-1) + weights["heads"][0]

    def loss(self, weights, items, episodes):
        results = [
            self.one({name: tensor[device] for name, tensor in weights.items()}, items, episode)
            for device, episode in enumerate(episodes)
        ]
        losses, counters = zip(*results, strict=True)
        return torch.cat(losses), np.concatenate(counters)

    def one(self, weights, items, episode):
        log, steps, rng = episode.log, episode.cut.steps, np.random.default_rng(episode.seed)
        events, sampled = events_of(steps), steps < 0
        offered = log.items[events]
        offered[sampled] = items.negatives(log.items, log.times[events[sampled]], rng)
        taste = np.stack([history_mean(items, log.items[:e][log.clicked[:e]]) for e in events])
        logits = self.logits(weights, items.content.take(offered.clip(min=0)).dense(), taste)
        parts = log.clicked[events] & ~sampled, offered >= 0, rng.random(len(steps))
        feedback = Feedback(*(torch.from_numpy(part)[None] for part in parts), torch.zeros(1))
        return actor_critic(logits[None], weights["heads"][1], feedback, self.options)

    def scorer(self, weights, items):
        content = items.content.dense()

        def score(query):
            wanted = content if query.candidates is None else content[query.candidates]
            return self.logits(weights, wanted, history_mean(items, query.history.items)).numpy()

        return score
