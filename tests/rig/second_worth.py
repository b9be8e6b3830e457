"""The second client's part for "Worth" and its gradient in docs/protocol.md."""

import math

import numpy as np

DAY = 86400
WORD_CELLS, GAIN, FADE_DAYS, MAX_LOG_VALUE, LEAST, MOST = 512, 3, 14, 4, 0.35, 0.85
CLICK_DISCOUNT, BLUR, PULL, JITTER, SMALL = 0.98, 0.1, 0.02, 0.25, 0.1


def skips_at(events, t):
    lately = [event for event in events if t - 7 * DAY <= event["time"] < t - 1800]
    return [event["item"] for event in lately if not event["clicked"]]


class SecondWorth:
    def __init__(self, weights, options, words):
        """`words` are each item's, by its id."""
        self.w, self.options = weights, options
        self.hashed = {item: np.zeros(len(weights["depths"])) for item in words}
        for item, own in words.items():
            for word in own:
                self.hashed[item][word % WORD_CELLS] += 1 / math.sqrt(len(own))
        bias, depths = weights["reading"][0], weights["depths"]
        products = {item: bias + x @ depths for item, x in self.hashed.items()}
        self.depth = {i: 1 / (1 + math.exp(-GAIN * x)) for i, x in products.items()}
        self.usual = np.clip(0.5 + weights["reading"][1], 0, 1)
        self.counts = options["reward_reading"] > 0 or options["horizon"] > 0
        self.learned = any(weights["reading"])

    def reward(self, d, r):
        options = self.options
        return (
            options["reward_click"] + options["reward_reading"] * d + options["reward_return"] * r
        )

    def situation(self, clicks, t, skips, d):
        clicks = clicks[-self.options["memory"] :]
        fade = [2 ** (-max(0, t - click["time"]) / (FADE_DAYS * DAY)) for click in clicks]
        gains = [self.depth[click["item"]] - self.usual for click in clicks]
        first = d - self.usual + np.dot(fade, gains)
        return np.array([first, GAIN, sum(fade) / 5, math.log(1 + len(skips) / 5) / 10])

    def value(self, u):
        return math.exp(min(u @ self.w["critic"], MAX_LOG_VALUE))

    def worth(self, item, clicks, now, skips):
        if not (self.counts and self.learned):
            return 1
        slope = np.clip(self.w["critic"][0], -MAX_LOG_VALUE, MAX_LOG_VALUE)
        value = self.value(self.situation(clicks, now, skips, self.usual))
        later = self.reward(1, 1) * value * (math.exp(slope * (self.depth[item] - self.usual)) - 1)
        later = later if self.options["horizon"] else 0
        worth = (self.reward(self.depth[item], 0) + later) / self.reward(self.usual, 0)
        return np.clip(worth, LEAST, MOST) / MOST

    def gradient(self, events, first, end):
        """Of the episode `events[first:end]`, by tensor. Each normal draw is 0."""
        d = {name: np.zeros(len(self.w[name])) for name in ("critic", "depths", "reading")}
        clicks = [n for n in range(first, end) if events[n]["clicked"]]
        reads = [events[n] for n in clicks if "seconds" in events[n]]
        if not (self.counts and (self.learned or reads)):
            return d
        for event in (events[n] for n in clicks):
            depth, x = self.depth[event["item"]], self.hashed[event["item"]]
            sign = np.sign(PULL * (depth - self.usual))
            if (s := event.get("seconds")) is not None:
                read = s**2 / (s**2 + self.options["read_seconds"] ** 2)
                sign = np.sign(depth - read)
                d["reading"] += [sign, self.usual - read]
            d["depths"] += self.learned * sign * x / max(1, np.linalg.norm(x))
        for n in clicks if self.options["horizon"] else ():
            d["critic"] += self.critic_term(events, n)
        return {name: SMALL * part for name, part in d.items()}

    def critic_term(self, events, n):
        options, clicks = self.options, [event for event in events[: n + 1] if event["clicked"]]

        def u(c):
            t, d = clicks[c]["time"], self.depth[clicks[c]["item"]]
            return self.situation(clicks[:c], t, skips_at(events, t), d)

        value = self.value(u(-1))
        if len(clicks) == 1:
            return value * u(-1)
        pause = clicks[-1]["time"] - clicks[-2]["time"]
        reward = self.reward(self.depth[clicks[-1]["item"]], pause > 1800) / self.reward(1, 1)
        discount = CLICK_DISCOUNT * 2 ** (-pause / (options["horizon"] * DAY))
        return value * u(-1) - discount * (reward + options["bootstrap"] * value) * u(-2)
