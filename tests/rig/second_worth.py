"""The second client's part for "Worth" and its gradient in docs/protocol.md."""

import math

import numpy as np

DAY = 86400
GAIN, FADE_DAYS, MAX_LOG_VALUE, LEAST, MOST = 3, 14, 4, 0.2, 1.25
CLICK_DISCOUNT, SURPRISE, READ_NOISE, DECAY, SMALL = 0.98, 0.3, 0.2, 0.005, 0.1


class SecondWorth:
    def __init__(self, weights, options, features):
        """`features` are each item's, by its id."""
        self.w, self.options, self.features = weights, options, features
        products = {i: weights["reading"][0] + x @ weights["depths"] for i, x in features.items()}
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
        first = GAIN * (d - self.usual + np.dot(fade, gains))
        return np.array([first, GAIN, sum(fade) / 5, math.log(1 + skips / 5) / 10])

    def value(self, u):
        return math.exp(min(u @ self.w["critic"], MAX_LOG_VALUE))

    def worth(self, item, clicks, now, skips):
        if not (self.counts and self.learned):
            return 1
        slope = np.clip(GAIN * self.w["critic"][0], -MAX_LOG_VALUE, MAX_LOG_VALUE)
        value = self.value(self.situation(clicks, now, skips, self.usual))
        later = self.reward(1, 1) * value * (math.exp(slope * (self.depth[item] - self.usual)) - 1)
        later = later if self.options["horizon"] else 0
        worth = (self.reward(self.depth[item], 0) + later) / self.reward(self.usual, 0)
        return np.clip(worth, LEAST, MOST)

    def gradient(self, events, first, end, normal=0):
        """Of the episode `events[first:end]`, by tensor."""
        options, clicks = self.options, [event for event in events if event["clicked"]]
        own = range(*(sum(event["clicked"] for event in events[:n]) for n in (first, end)))
        d = {name: np.zeros(len(self.w[name])) for name in ("critic", "depths", "reading")}
        timed = any("seconds" in clicks[c - 1] for c in own if c)
        if not (self.counts and (self.learned or timed)):
            return d

        def u(c):
            t, skipped = clicks[c]["time"], [e["time"] for e in events if not e["clicked"]]
            skips = sum(t - 7 * DAY <= time < t - 1800 for time in skipped)
            return self.situation(clicks[:c], t, skips, self.depth[clicks[c]["item"]])

        d["depths"] += READ_NOISE * normal + DECAY * self.w["depths"]
        for c in own:
            if options["horizon"]:
                d["critic"] += self.value(u(c)) * u(c)
            if not c:
                continue
            click, before = clicks[c], clicks[c - 1]
            if options["horizon"]:
                pause = click["time"] - before["time"]
                reward = self.reward(self.depth[click["item"]], pause > 1800) / self.reward(1, 1)
                discount = CLICK_DISCOUNT * 2 ** (-pause / (options["horizon"] * DAY))
                target = discount * (reward + options["bootstrap"] * self.value(u(c)))
                d["critic"] -= target * u(c - 1)
            s, x = before.get("seconds"), self.features[before["item"]]
            read = self.usual if s is None else s**2 / (s**2 + options["read_seconds"] ** 2)
            error = np.clip((self.depth[before["item"]] - read) / SURPRISE, -1, 1)
            d["depths"] += self.learned * error * x / max(1, np.linalg.norm(x))
            d["reading"] += [error, self.usual - read]
        return {name: SMALL * part for name, part in d.items()}
