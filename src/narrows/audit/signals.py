"""One tenant's records as OpenTelemetry spans and metrics.

I3: these leave the kernel. They hold only names from the bundle and codes of the kernel's own: no
argument, target, reason or person.
"""

from collections import deque
from collections.abc import Iterator

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode
from prometheus_client import CollectorRegistry, generate_latest

from narrows import __version__
from narrows.audit.record import Record
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import digest

_MAX_WAITING = 10_000  # calls under way, and spans between two exports
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)
_SCOPE = InstrumentationScope("narrows", __version__)

Labels = dict[str, str]


class Signals:
    def __init__(self, tenant: str) -> None:
        self._resource = Resource.create({"service.name": "narrows", "narrows.tenant": tenant})
        self._registry, self._reader = CollectorRegistry(), InMemoryMetricReader()
        scraped = PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        self._provider = MeterProvider(
            [self._reader, scraped], self._resource, shutdown_on_exit=False
        )
        meter = self._provider.get_meter(_SCOPE.name, _SCOPE.version)
        self._decisions = meter.create_counter("narrows.decisions", description="Calls decided")
        self._alerts = meter.create_counter("narrows.alerts", description="Alerts raised")
        self._durations = meter.create_histogram(
            "narrows.call.duration",
            "s",
            "From the decision to the outcome",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )
        self._under_way: dict[str, Record] = {}
        self._ended: deque[tuple[Record, Labels, float]] = deque(maxlen=_MAX_WAITING)

    def add(self, record: Record, bundle: Bundle, *, traced: bool) -> None:
        action = record.action if record.action in bundle.tools else "unknown"  # the agent's word
        labels = {"action": action, "outcome": record.outcome, "code": record.code}
        ended = None
        match record.kind:
            case "decision":
                self._decisions.add(1, labels)
                if record.outcome == "allow":
                    self._under_way[record.id] = record
                    if len(self._under_way) > _MAX_WAITING:
                        del self._under_way[next(iter(self._under_way))]
                else:
                    ended = record
            case "repeats":
                outcome = "escalate" if record.code.startswith("needs.") else "deny"
                self._decisions.add(record.detail["count"], labels | {"outcome": outcome})
            case "outcome" if ended := self._under_way.pop(record.cause, None):
                self._durations.record(max(0, record.time - ended.time), labels)
            case "alert":
                self._alerts.add(1, {"code": record.code})
        if ended and traced:
            self._ended.append((ended, labels, record.time))

    def otlp(self) -> list[tuple[str, bytes]]:
        """Each path of an OTLP/HTTP receiver, and what to post there. It may run in a thread."""
        return list(self._requests())

    def prometheus(self) -> bytes:
        return generate_latest(self._registry)

    def _requests(self) -> Iterator[tuple[str, bytes]]:
        if spans := [self._span(*self._ended.popleft()) for _ in range(len(self._ended))]:
            yield "/v1/traces", encode_spans(spans).SerializeToString()
        if metrics := self._reader.get_metrics_data():
            yield "/v1/metrics", encode_metrics(metrics).SerializeToString()

    def _span(self, decision: Record, labels: Labels, end: float) -> ReadableSpan:
        """A task is a trace, whichever gateways its calls went through."""
        trace = int(digest("trace", [decision.tenant, decision.task])[:32], 16)
        shown = labels | {"record": decision.id, "task": decision.task, "risk": decision.risk}
        return ReadableSpan(
            labels["action"],
            SpanContext(trace, int(digest("span", decision.id)[:16], 16), is_remote=False),
            resource=self._resource,
            attributes={f"narrows.{name}": value for name, value in shown.items() if value},
            status=Status(StatusCode.OK if labels["outcome"] == "done" else StatusCode.ERROR),
            start_time=int(decision.time * 1e9),
            end_time=int(max(end, decision.time) * 1e9),
            instrumentation_scope=_SCOPE,
        )
