"""The metrics in Prometheus's form and in Datadog's."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.monitoring.metrics import METRICS, Sample


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)


def to_dogstatsd(address: str, samples: Sequence[Sample]) -> None:
    from datadog.dogstatsd.base import DogStatsd

    logging.getLogger("datadog.dogstatsd").disabled = True
    host, port = _host_and_port(address)
    client = DogStatsd(host, port, namespace="lakehouse", disable_telemetry=True, origin_detection_enabled=False)
    try:
        for sample in samples:
            client.gauge(sample.name, sample.value, [f"{key}:{value}" for key, value in sample.labels.items()])
    finally:
        client.close_socket()


class Prometheus(Collector):
    """A scrape gets the last round's samples, and so never waits for Kafka or the storage."""

    def __init__(self) -> None:
        self.samples: Sequence[Sample] = ()
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        samples = self.samples
        for name, meaning in METRICS.items():
            family = GaugeMetricFamily(f"lakehouse_{name}", meaning)
            for sample in (each for each in samples if each.name == name):
                family.add_sample(family.name, sample.labels, sample.value)
            if family.samples:
                yield family

    def text(self) -> str:
        return generate_latest(self._registry).decode()

    @contextlib.contextmanager
    def serving(self, address: str) -> Iterator[None]:
        host, port = _host_and_port(address)
        try:
            server, _ = start_http_server(port, host, self._registry)
        except OSError as error:
            raise UsageError(f"monitoring.prometheus: cannot listen on {address}: {error.strerror}.") from None
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()
