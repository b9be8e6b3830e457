"""Prometheus metrics: the federation's status, and this process's requests by route."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client import generate_latest as exposition
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dares.shared.protocol.status import Status

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self._process = CollectorRegistry()
        ProcessCollector(registry=self._process)
        self._requests = Histogram(
            "dares_request_seconds",
            "Time until this process began its answer.",
            ["route", "status"],
            buckets=BUCKETS,
            registry=self._process,
        )

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.perf_counter()

            async def observe(message: Message) -> None:
                if message["type"] == "http.response.start":
                    # The route's name, never the path: that can hold an update's id.
                    route = getattr(scope.get("route"), "name", "none")
                    seconds = time.perf_counter() - started
                    self._requests.labels(route, message["status"]).observe(seconds)
                await send(message)

            await app(scope, receive, observe)

        return timed

    def text(self, status: Status | None) -> bytes:
        """`status` is None while the queue is away."""
        return exposition(_Federation(status)) + exposition(self._process)


class _Federation(Collector):
    def __init__(self, status: Status | None) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        ready = bool(status and status.ready)
        yield _metric("ready", "Whether the queue, a learner and the keyholder all work.", ready)
        if status is None:
            return
        privacy = status.privacy
        gauges = {
            "model_version": ("The latest version of the model.", status.version),
            "catalog_version": ("The latest version of the catalogue.", status.catalog_version),
            "queued_updates": ("Updates in the queue.", status.queued),
            "queued_bytes": ("Their size.", status.queued_bytes),
            "needed_devices": ("Devices that the next batch still needs.", status.need),
            "staleness_steps": ("Mean age of recently applied updates.", status.staleness),
            "discard_ratio": ("The share of recent updates discarded.", status.discard_rate),
            "asked_ratio": ("The share of devices asked for updates.", status.share),
            "clock_skew_seconds": ("The lead of the clock that differs most.", status.clock_skew),
            "alerts": ("Alerts that are raised.", len(status.alerts)),
            "masked": ("Whether updates are masked.", privacy.masked),
        }
        if privacy.budget:
            gauges["epsilon_budget"] = "What each device may spend.", privacy.budget.epsilon
            gauges["epsilon_spent"] = "The most that one has spent.", privacy.epsilon_spent or 0
        for name, (text, value) in gauges.items():
            yield _metric(name, text, value)
        yield _metric("accepted_updates", "Updates accepted.", status.accepted, "counter")
        yield _metric("applied_updates", "Updates in the model.", status.applied, "counter")
        discarded = Metric("dares_discarded_updates", "Updates discarded.", "counter")
        for reason, count in status.discard_reasons.items():
            discarded.add_sample(f"{discarded.name}_total", {"reason": reason}, count)
        yield discarded
        # Gauges: rewards can be negative, and so can noise.
        arms = Metric("dares_arm_sum", "Summed counters of each experiment arm.", "gauge")
        for arm, counters in (status.arms or {}).items():
            for counter, total in counters.items():
                arms.add_sample(arms.name, {"arm": arm, "counter": counter}, total)
        yield arms
        lifts = Metric("dares_lift", "Of one arm's CTR over another's, with its bounds.", "gauge")
        for lift in status.trial.lifts if status.trial else ():
            for bound, size in {"estimate": lift.lift, "low": lift.low, "high": lift.high}.items():
                if size is not None:
                    labels = {"arm": lift.arm, "over": lift.over, "bound": bound}
                    lifts.add_sample(lifts.name, labels, size)
        yield lifts
        if read := [feed.read_at for feed in status.feeds if feed.read_at]:
            yield _metric("feed_age_seconds", "Since it was last read.", time.time() - min(read))


def _metric(name: str, text: str, value: float, kind: str = "gauge") -> Metric:
    metric = Metric(f"dares_{name}", text, kind)
    metric.add_sample(metric.name + "_total" * (kind == "counter"), {}, value)
    return metric
