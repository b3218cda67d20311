"""The exporter's state as prometheus_client's families of metrics."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from pyagent.agent.metrics.histograms import BOUNDS_NS, Histograms
from pyagent.agent.metrics.quantities import POWER, Quantity, rails_of_the_total, short_name
from pyagent.agent.metrics.sensors import Snapshot
from pyagent.agent.metrics.totals import Total
from pyagent.wire.text import printable

_PREFIX = "pyagent_"
_BUCKETS = [*(floatToGoString(bound_ns / 1e9) for bound_ns in BOUNDS_NS), "+Inf"]  # type: ignore[no-untyped-call]

Rows = Sequence[tuple[Sequence[str], float | None]]  # label values, and a value if there is one


def gauge(name: str, text: str, labels: Sequence[str], rows: Rows) -> Metric:
    return _filled(GaugeMetricFamily(_PREFIX + name, text, labels=labels), rows)


def counter(name: str, text: str, labels: Sequence[str], rows: Rows) -> Metric:
    return _filled(CounterMetricFamily(_PREFIX + name, text, labels=labels), rows)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, rows: Rows) -> Metric:
    for values, value in rows:
        if value is not None:
            family.add_metric(list(map(printable, values)), value)
    return family


def histograms(name: str, text: str, labels: Sequence[str], kept: Histograms) -> Iterator[Metric]:
    """The family in pieces, one for each histogram."""
    for values, histogram in sorted(kept.by_labels.items()):
        family = HistogramMetricFamily(_PREFIX + name, text, labels=labels)
        buckets = list(zip(_BUCKETS, [*histogram.at_most, histogram.count], strict=True))
        family.add_metric(values, buckets, histogram.sum_ns / 1e9)
        yield family


def sensors(snapshot: Snapshot) -> Iterator[Metric]:
    by_quantity: dict[Quantity, list[Total]] = collections.defaultdict(list)
    for total in snapshot.totals:
        by_quantity[total.quantity].append(total)
    for quantity, totals in by_quantity.items():
        labels = [quantity.label, "role"] if quantity is POWER else [quantity.label]
        rows = list(zip(_label_values(totals), totals, strict=True))
        yield gauge(*quantity.latest, labels, [(values, total.latest(snapshot.time_ns)) for values, total in rows])
        if quantity.integral is not None:
            yield counter(*quantity.integral, labels, [(values, total.integral) for values, total in rows])
            text = f"The time that {_PREFIX}{quantity.integral.name}_total covers. It stands still in a gap."
            yield counter(quantity.measured, text, labels, [(values, total.measured_s) for values, total in rows])


def _label_values(totals: Sequence[Total]) -> list[list[str]]:
    """Of one quantity."""
    counters = [total.counter for total in totals]
    names = list(map(short_name, counters))
    if len(set(names)) < len(names):  # a plug-in's VDD_IN, beside power_VDD_IN
        names = [each.name for each in counters]
    if totals[0].quantity is not POWER:
        return [[name] for name in names]
    roles = rails_of_the_total(counters)
    return [[name, roles.get(each.name, "other")] for name, each in zip(names, counters, strict=True)]


def health(snapshot: Snapshot, other_collectors: Mapping[str, bool]) -> Iterator[Metric]:
    rows = [
        ((total.quantity.collector, total.counter.name), total.latest(snapshot.time_ns) is not None)
        for total in snapshot.totals
    ]
    yield gauge("sensor_up", "1 if the sensor gives readings, and 0 in a gap.", ["collector", "counter"], rows)
    is_up = {name: False for (name, _), _ in rows} | {name: True for (name, _), has_value in rows if has_value}
    is_up |= {**dict.fromkeys(snapshot.failed_collectors, False), **other_collectors}
    text = "0 if the collector has failed, cannot listen for programs, or gets nothing from any of its sensors."
    yield gauge("collector_up", text, ["collector"], [([name], value) for name, value in is_up.items()])
    yield gauge("sensors_left_out", "The sensors that are over the limit on series.", [], [([], snapshot.left_out)])
