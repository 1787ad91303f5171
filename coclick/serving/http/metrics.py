"""Prometheus metrics, summed over the workers."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

REQUESTS = Counter("coclick_requests", "Requests answered", ["path", "status"])
LATENCY = Histogram("coclick_request_seconds", "From a request's first byte to its response", ["path"], buckets=BUCKETS)
RANKINGS = Counter("coclick_rankings", "Rankings, by the model that answered", ["model"])
EVENTS = Counter("coclick_events", "Live events stored")
RELEASE_AGE = Gauge("coclick_release_age_seconds", "Since the end of the release's day", multiprocess_mode="mostrecent")
SHED = Counter("coclick_shed_requests", "Requests refused because the server was at its limit")
DEGRADED = Counter("coclick_degraded_rankings", "Rankings without the store, or without the model that should answer")
REFRESH_FAILURES = Counter("coclick_refresh_failures", "Times that the live release could not be read or loaded")


def exposition() -> bytes:
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    return generate_latest(registry)


class RequestMetrics:
    def __init__(self, app: ASGIApp, paths: set[str]) -> None:
        self.app, self.paths = app, paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self.app(scope, receive, record_status)
        finally:
            # Unknown paths share one label, to bound its cardinality.
            path = scope["path"] if scope["path"] in self.paths else "other"
            REQUESTS.labels(path, status).inc()
            LATENCY.labels(path).observe(time.perf_counter() - started)
