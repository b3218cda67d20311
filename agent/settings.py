"""What outlives a connection: the command line, the files it names, and the delivered choice of counters."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from pyagent.agent.capture.inventory import Inventory
from pyagent.agent.capture.targets import container_roots
from pyagent.agent.options import Options
from pyagent.collectors.base import Board, Collector
from pyagent.collectors.cpus import find_clusters
from pyagent.collectors.programs.collector import ProgramCollector, ProgramSockets
from pyagent.wire import catalogue
from pyagent.wire.errors import Failure, WireError, explain
from pyagent.wire.xml import xmltext
from pyagent.wire.xml.configuration import (
    REVISION,
    Configuration,
    build_configuration,
    parse_counter_list,
    spelled_events,
)
from pyagent.wire.xml.session import Session, parse_session

T = TypeVar("T")

MAX_FILE_BYTES = 16 << 20


class Settings:
    def __init__(
        self, options: Options, sockets: ProgramSockets | None, more: Sequence[Callable[[Board], Collector]]
    ) -> None:
        self.options = options
        self._more_collectors: list[Callable[[Board], Collector]] = [
            functools.partial(ProgramCollector, sockets),
            *more,
        ]
        if options.models or options.python_region:
            from pyagent.collectors.models.collector import ModelCollector

            self._more_collectors.append(functools.partial(ModelCollector, options.models, options.python_region))
        if options.models or options.region:
            from pyagent.collectors.probes.collector import ProbeCollector

            self._more_collectors.append(functools.partial(ProbeCollector, options.region, options.models))
        self.container_roots = container_roots(options.pid)
        declared = catalogue.merge(
            *(_load(path, _events) for path in (options.events_xml, *options.append_events_xml) if path)
        )
        has_target = bool(options.has_target or options.allow_command or options.session_xml)
        self._board = Board(options.root.rstrip("/"), declared, options.num_pmu_counters, options.tool, has_target)
        self._board = self._board._replace(
            metric_groups=options.metric_group, pmu_events=spelled_events(options.counters)
        )
        self.session = _load(options.session_xml, _session) if options.session_xml else Session()
        self.session = options.overriding(self.session)
        self.first_inventory = self.inventory(bool(options.counters or options.config_xml or options.print))
        self.configuration = Configuration()
        if options.counters:
            self.configuration = Configuration(parse_counter_list(options.counters, self.first_inventory.catalogue))
        elif options.config_xml and (options.output or os.path.exists(options.config_xml)):
            self.configuration = _load(options.config_xml, _configuration)

    def inventory(self, lists_all_events: bool = False) -> Inventory:
        return Inventory(
            self._board._replace(lists_all_events=lists_all_events),
            self._more_collectors,
            replace_catalogue=bool(self.options.events_xml),
        )

    def keep(self, configuration: Configuration) -> None:
        """A failure to save leaves the choice in force, and the old file whole."""
        self.configuration = configuration
        if (path := self.options.config_xml) and configuration.choices is not None:
            try:
                with open(f"{path}.new", "wb") as file:
                    file.write(build_configuration(configuration.choices, configuration.templates))
                os.replace(file.name, path)
            except OSError as error:
                raise Failure(f"cannot save the configuration at {path}: {explain(error)}") from None


def _load(path: str, parse: Callable[[bytes], T]) -> T:
    try:
        with open(path, "rb") as file:
            document = file.read(MAX_FILE_BYTES + 1)
        if len(document) > MAX_FILE_BYTES:
            raise WireError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        return parse(document)
    except (OSError, WireError) as error:
        raise Failure(f"{path}: {explain(error)}") from None


def _events(document: bytes) -> list[catalogue.Counter]:
    return catalogue.parse_events(document, [cluster.name for cluster in find_clusters()])


def _session(document: bytes) -> Session:
    return parse_session(xmltext.parse(document, "session"))


def _configuration(document: bytes) -> Configuration:
    configuration = Configuration.from_element(xmltext.parse(document, "configurations"))
    if configuration.choices is None:
        raise WireError(f'it needs revision="{REVISION}"')
    return configuration
