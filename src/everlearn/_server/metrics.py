"""Figures for Prometheus. The only user's text in a label is a camera, and those are bounded."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlearn._server.service import Service
from everlearn._server.traffic import Answered


class Metrics:
    def __init__(self, service: Service) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="everlearn", registry=registry)

        self._answered = counter("answered_images", "Images answered.", "camera")
        self._unknown = counter("unknown_images", "Images answered as unknown.", "camera")
        self._review = counter("review_images", "Answers that need review.", "camera")
        registry.register(_ByCamera(service))
        self.requests = counter("requests", "Requests answered.", "route", "status")
        self.seconds = Histogram(
            "everlearn_request_seconds", "Time to answer a request.", ["route"], registry=registry
        )
        teacher, watcher = service.teacher, service.watcher
        gauges = {
            "classes": ("Classes of the model.", lambda: len(teacher.published.classes)),
            "learned_images": ("Images taught.", lambda: teacher.published.n_seen),
            "model_revision": ("Changes to the model.", lambda: teacher.published.revision),
            "alarms": ("Alarms raised.", service.alarms.count),
            "batches": ("Batches run since the start.", lambda: service.answerer.batches),
            "waiting_images": ("Images not yet answered.", lambda: service.waiting_images.used),
            "waiting_changes": ("Lessons and edits to do.", lambda: service.waiting_changes.used),
            "unexamined_images": (
                "Images that the monitor has yet to see.",
                lambda: service.traffic.count - watcher.examined,
            ),
        }
        for name, (meaning, read) in gauges.items():
            Gauge(f"everlearn_{name}", meaning, registry=registry).set_function(read)

    def count(self, parts: list[Answered], camera: str) -> None:
        answers = [answer for part in parts for answer in part.answers]
        self._answered.labels(camera).inc(len(answers))
        self._unknown.labels(camera).inc(sum(answer.unknown for answer in answers))
        self._review.labels(camera).inc(sum(answer.review for answer in answers))


class _ByCamera(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[GaugeMetricFamily]:
        alarms, latest = (
            GaugeMetricFamily(f"everlearn_{name}", meaning, labels=["camera"])
            for name, meaning in (
                ("open_alarms", "Alarms that are neither accepted nor closed."),
                ("last_image_timestamp_seconds", "When its last image came."),
            )
        )
        counts = self._service.alarms.open_by_camera()
        for camera in self._service.cameras.all():
            alarms.add_metric([camera.name], counts.get(camera.name, 0))
            latest.add_metric([camera.name], camera.last_time)
        yield from (alarms, latest)


class Timing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.requests.labels(route, message["status"]).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, noting)
