"""The owner, who sets a capture up and starts it, and the guests who join it."""

import logging
from collections.abc import Callable
from xml.etree.ElementTree import Element

from pyagent.agent.capture.capture import Capture, captured_xml
from pyagent.agent.capture.launch import find_user
from pyagent.agent.process import Inherited
from pyagent.agent.serve.client_link import ClientLink
from pyagent.agent.serve.session import ClientSession
from pyagent.agent.serve.shared_capture import SharedCapture
from pyagent.agent.settings import Settings
from pyagent.link.admission import Peer
from pyagent.wire.errors import Failure
from pyagent.wire.xml.configuration import REVISION, build_configuration, parse_configuration
from pyagent.wire.xml.session import Session, parse_session

STALL_S = 5  # after this long without a command, or without reading its capture, an owner gives way to a newcomer

log = logging.getLogger(__name__)


class Owner(ClientSession):
    is_owner = True

    def __init__(
        self,
        link: ClientLink,
        peer: Peer,
        is_listed: bool,
        settings: Settings,
        inherited: Inherited,
        release: Callable[[], None],
    ) -> None:
        """`release` is called as soon as the agent is free, which is before any client can see the end."""
        super().__init__(link, peer, settings)
        self.shared: SharedCapture | None = None
        self._is_listed = is_listed
        self._inherited = inherited
        self._release = release
        self._session = settings.session
        self._choices = settings.choices
        self._inventory = settings.inventory()

    @property
    def links(self) -> list[ClientLink]:
        """Of those for whom the agent is busy."""
        return [self.link] if self.shared is None else [seat.link for seat in self.shared.seats]

    @property
    def is_stalled(self) -> bool:
        if self.shared is None:
            return self.link.loop.time() - self.commanded_at > STALL_S
        return min((link.stalled_s() for link in self.links), default=0) > STALL_S

    def stop(self, from_terminal: bool) -> None:
        if self.shared is None:
            self.link.transport.close()
        else:
            self.shared.capture.interrupt("the agent got a signal", from_terminal)

    def document(self, name: str) -> bytes:
        inventory, choices = self._inventory, self._choices
        answers: dict[str, Callable[[], bytes]] = {
            "events": inventory.events_xml,
            "counters": lambda: inventory.counters_xml(self._options.is_system_wide),
            "defaults": lambda: build_configuration(inventory.defaults()),
            "configuration": lambda: build_configuration(inventory.defaults() if choices is None else choices),
            "captured": lambda: captured_xml(self._options, self._session, inventory, inventory.select(choices)),
        }
        return answers[name]()

    def _accept(self, root: Element) -> bool:
        if root.tag == "session":
            self._session = self._options.overriding(self._vetted(parse_session(root)))
        elif root.tag == "configurations":
            self._choices = parse_configuration(root)
            if self._choices is None:
                log.warning("a configuration older than revision %d was delivered; the defaults apply", REVISION)
            if not self.link.wants_notes:  # our own client chooses for its capture only
                try:
                    self._settings.keep(self._choices)
                except Failure as error:
                    log.warning("%s", error)
        return root.tag in ("session", "configurations")

    def _vetted(self, session: Session) -> Session:
        """A client decides what runs, where and as whom only under -a, and never gains a right by it."""
        if self._options.app or not session.command:
            return session._replace(command="", working_dir="", user="", stop_on_exit=None)
        if not self._options.allow_command:
            raise Failure("the session names a command to run; start pyagent with -a to allow that")
        if self.peer.uid is None and not self._is_listed:
            raise Failure(f"a remote client may name a command only if pyagent has --allow {self.peer.address}")
        if not self.peer.uid:
            return session
        for user in filter(None, (session.user, self._options.app_user)):
            if find_user(user).pw_uid != self.peer.uid:
                raise Failure(f"a local client's command runs as that client's user, not as {user}")
        return session._replace(user=str(self.peer.uid))

    def _start(self) -> tuple[SharedCapture, int]:
        selection = self._inventory.select(self._choices)
        capture = Capture(self._options, self._inherited, self._session, self._inventory, selection)
        log.info("capturing for %s", self.peer)
        self.shared = SharedCapture(capture, self._release)
        return self.shared, self._session.live_rate_ms

    def _on_no_capture(self) -> None:
        self._release()


class Guest(ClientSession):
    """Of what it delivers, only the live rate counts."""

    is_owner = False

    def __init__(self, link: ClientLink, peer: Peer, settings: Settings, owner: Owner) -> None:
        super().__init__(link, peer, settings)
        self._owner = owner
        self._live_rate_ms = 0

    def document(self, name: str) -> bytes:
        return self._owner.document(name)

    def _accept(self, root: Element) -> bool:
        if root.tag == "session":
            self._live_rate_ms = parse_session(root).live_rate_ms
        return root.tag == "session"

    def _start(self) -> tuple[SharedCapture, int]:
        if (shared := self._owner.shared) is None or not shared.can_be_joined:
            raise Failure("the running capture ended or filled up before it could be joined; try again")
        log.info("%s joins the capture", self.peer)
        return shared, self._live_rate_ms
