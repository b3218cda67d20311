"""The XML documents in which the agent describes itself: counters, captured and current_config."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from pyagent.wire.text import printable
from pyagent.wire.version import GATORD_RELEASE, PROTOCOL, VERSION
from pyagent.wire.xml import xmltext
from pyagent.wire.xml.configuration import Choice
from pyagent.wire.xml.session import Session

UNKNOWN_CPUID = 0xFFFFF


class Cluster(NamedTuple):
    """The CPUs of one core type."""

    name: str
    cpuid: int
    cpus: tuple[int, ...]


class Captured(NamedTuple):
    sample_rate_hz: int
    choices: dict[int, Choice]  # by key
    has_call_stacks: bool = True


def build_request(document: str) -> bytes:
    return xmltext.render(xmltext.add(None, "request", {"type": document}))


def build_counters(names: Iterable[str], clusters: Sequence[Cluster], warnings: Iterable[str]) -> bytes:
    root = xmltext.add(None, "counters", {"supports-multiple-ebs": True})
    for name in names:
        xmltext.add(root, "counter", {"name": name})
    entries = (f"pyagent\n{printable(warning).replace('|', '/')}|" for warning in warnings)
    xmltext.add(root, "setup_warnings").text = "".join(entries)
    xmltext.add(root, "other_warnings")
    for index, cluster in enumerate(clusters):
        xmltext.add(root, "cluster", {"id": index, "name": cluster.name})
    for cpu, index in sorted((cpu, index) for index, cluster in enumerate(clusters) for cpu in cluster.cpus):
        xmltext.add(root, "cpu", {"id": cpu, "cluster": index})
    return xmltext.render(root)


def parse_counters(document: bytes) -> set[str]:
    """The names of the available counters."""
    return {element.get("name", "") for element in xmltext.parse(document, "counters").iter("counter")}


def build_captured(
    choices: Mapping[int, Choice],
    session: Session,
    clusters: Sequence[Cluster],
    hardware: str,
    awaited_process: str,
    templates: Sequence[Element] = (),
) -> bytes:
    agent = {
        "version": 1,
        "backtrace_processing": "perf" if session.call_stacks else "none",
        "type": "Perf",
        "protocol": PROTOCOL,
        "product": GATORD_RELEASE,
        "product_tag": "main",
    }
    target = {
        "name": hardware,
        "sample_rate": session.sample_rate_hz,
        "sample_rate_gpu": session.sample_rate_hz,
        "cores": max(cpu for cluster in clusters for cpu in cluster.cpus) + 1,
        "gpu_cores": 0,
        "cpuid": hex(max((each.cpuid for each in clusters if each.cpuid != UNKNOWN_CPUID), default=UNKNOWN_CPUID)),
        "os": "linux",
        "gatord_src_md5sum": "0" * 32,
        "gatord_build_id": f"pyagent-{VERSION}",
        "supports_live": not session.one_shot_bytes or None,
        "off_cpu_profiling": session.off_cpu or None,
    }
    root = xmltext.add(None, "captured", agent)
    xmltext.add(root, "target", target)
    if awaited_process:
        xmltext.add(root, "process", {"process_name": awaited_process})
    counters = xmltext.add(root, "counters")
    for key, choice in choices.items():
        xmltext.add(counters, "counter", {"key": hex(key), "type": choice.name, **choice.attributes()})
    if templates:
        xmltext.add(root, "templates").extend(templates)
    return xmltext.render(root)


def stamp_captured(document: bytes, created_unix_s: int, local: bool) -> bytes:
    """The form of `captured` that is kept on disk."""
    root = xmltext.parse(document, "captured")
    root.set("created", str(created_unix_s))
    for target in root.iter("target") if local else ():
        target.set("local_capture", "yes")
    return xmltext.render(root)


def parse_captured(document: bytes) -> Captured:
    root = xmltext.parse(document, "captured")
    target = root.find("target")
    return Captured(
        sample_rate_hz=0 if target is None else xmltext.number(target, "sample_rate") or 0,
        choices={
            xmltext.number(element, "key", 16) or 0: Choice.from_element(element, "type")
            for element in root.iter("counter")
            if element.get("type")  # gatord's constants have none
        },
        has_call_stacks=root.get("backtrace_processing") != "none",
    )


def build_current_config(pid: int, uid: int, state: Mapping[str, object], target_pids: Sequence[int]) -> bytes:
    root = xmltext.add(None, "current_config", {"pid": pid, "uid": uid})
    xmltext.add(root, "state", state)
    if target_pids:
        pids = xmltext.add(root, "pids_to_capture")
        for target in target_pids:
            xmltext.add(pids, "pid", {"value": target})
    return xmltext.render(root, declaration="")
