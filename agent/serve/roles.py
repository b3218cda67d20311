"""The owner, who sets a capture up and starts it, and the guests who join it."""

import logging
from collections.abc import Callable
from xml.etree.ElementTree import Element

from pyagent.agent.capture.capture import Capture, captured_xml
from pyagent.agent.capture.launch import find_user
from pyagent.agent.capture.naming import Namer
from pyagent.agent.process import Inherited
from pyagent.agent.serve.client_link import STALL_S, ClientLink
from pyagent.agent.serve.session import ClientSession
from pyagent.agent.serve.shared_capture import SharedCapture
from pyagent.agent.settings import Settings
from pyagent.link.admission import Peer
from pyagent.link.local_users import own_users
from pyagent.wire.errors import Failure
from pyagent.wire.xml.configuration import REVISION, Configuration, build_configuration
from pyagent.wire.xml.session import Session, parse_session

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
        self._has_delivered_session = False
        self._own_session = Session(live_rate_ms=settings.session.live_rate_ms)
        self._configuration = settings.configuration
        self._inventory = settings.inventory(lists_all_events=True)

    @property
    def links(self) -> list[ClientLink]:
        """The links of the clients for whom the agent is busy."""
        return [self.link] if self.shared is None else [each.link for each in self.shared.subscribers]

    @property
    def is_stalled(self) -> bool:
        if self.shared is None:
            return self.link.loop.time() - self.commanded_at > STALL_S
        return min((link.stalled_s() for link in self.links), default=0) > STALL_S

    def may_be_joined_by(self, peer: Peer) -> bool:
        """An ordinary user may not watch a command that another client named, which they could not have run."""
        if self.shared is None or not self.shared.can_be_joined:
            return False
        is_private = bool(self._session.command) and not self._options.is_system_wide
        return not is_private or peer.uid in (None, self.peer.uid, *own_users())

    def stop(self, cause: str, from_terminal: bool = False) -> None:
        if self.shared is None:
            self.link.transport.close()
        else:
            self.shared.interrupt(cause, from_terminal)

    def document(self, name: str) -> bytes:
        inventory, (choices, templates) = self._inventory, self._configuration
        answers: dict[str, Callable[[], bytes]] = {
            "events": inventory.events_xml,
            "counters": lambda: inventory.counters_xml(self._options.is_system_wide),
            "defaults": lambda: build_configuration(inventory.defaults()),
            "configuration": lambda: build_configuration(
                inventory.defaults() if choices is None else choices, templates
            ),
            "captured": lambda: captured_xml(
                self._options, self._session, inventory, inventory.select(choices), templates
            ),
        }
        return answers[name]()

    def _accept(self, root: Element) -> bool:
        if root.tag == "session":
            self._session = self._own_session = self._options.overriding(self._vetted(parse_session(root)))
            self._has_delivered_session = True
            if self._options.max_duration is not None:  # the agent's -t holds for the whole capture
                self._own_session = self._session._replace(duration_s=0)
        elif root.tag == "configurations":
            self._configuration = Configuration.from_element(root)
            if self._configuration.choices is None:
                log.warning("a configuration older than revision %d was delivered; the defaults apply", REVISION)
            if not self.link.wants_notes:  # our own client chooses for its capture only
                try:
                    self._settings.keep(self._configuration)
                except Failure as error:
                    log.warning("%s", error)
        return root.tag in ("session", "configurations")

    def _vetted(self, session: Session) -> Session:
        """A client decides what runs, where and as whom only under -a, and never gains a right by it."""
        if self._options.app or not session.command:
            return session._replace(command="", working_dir="", user="", stop_on_exit=None)
        if not self._options.allow_command:
            raise Failure("the session names a command to run; start pyagent with -a to allow that")
        if not self.peer.is_local and not self._is_listed:
            raise Failure(f"a remote client may name a command only if pyagent has --allow {self.peer.address}")
        if not self.peer.uid:
            return session
        for user in filter(None, (session.user, self._options.app_user)):
            if find_user(user).pw_uid != self.peer.uid:
                raise Failure(f"a local client's command runs as that client's user, not as {user}")
        return session._replace(user=str(self.peer.uid))

    def _start(self) -> SharedCapture:
        options, session = self._options, self._session
        if self._has_delivered_session:
            session = session._replace(duration_s=options.max_duration or 0, one_shot_bytes=0)
        selection = self._inventory.select(self._configuration.choices)
        capture = Capture(options, self._inherited, session, self._inventory, selection, not self.link.wants_notes)
        ends_with_targets = bool(options.has_target or session.command) and session.stop_on_exit is not False
        log.info("capturing for %s", self.peer)
        namer = Namer(capture, self._settings, session)
        self.shared = SharedCapture(capture, namer, ends_with_targets or bool(session.duration_s), self._release)
        return self.shared

    def _on_no_capture(self) -> None:
        self._release()


class Guest(ClientSession):
    """A client that joins. Of the session that it delivers, only what concerns its own part counts."""

    is_owner = False

    def __init__(self, link: ClientLink, peer: Peer, settings: Settings, owner: Owner) -> None:
        super().__init__(link, peer, settings)
        self._owner = owner

    def document(self, name: str) -> bytes:
        return self._owner.document(name)

    def _accept(self, root: Element) -> bool:
        if root.tag == "session":
            self._own_session = parse_session(root)
        return root.tag == "session"

    def _start(self) -> SharedCapture:
        if (shared := self._owner.shared) is None or not shared.can_be_joined:
            raise Failure("the running capture ended or filled up before it could be joined; try again")
        log.info("%s joins the capture", self.peer)
        return shared
