"""`longarm worker`, and a network between it and its server that a test can spoil."""

import itertools
import json
import select
import signal
import socket
import ssl
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from rig.program import Program, Site
from rig.raw import RawClient
from rig.replies import Json
from rig.waiting import wait_for

PIECE_BYTES = 64 << 10

_numbers = itertools.count(1)


class Worker(Program):
    """`api` is how it is looked up in the server's list. `settings` and `environment` count from the next start."""

    def __init__(
        self,
        site: Site,
        api: RawClient,
        url: str,
        key: str,
        settings: Mapping[str, object] = {},
        environment: Mapping[str, str] = {},
        wrapper: Sequence[str] = (),
    ) -> None:
        self.name = f"worker-{next(_numbers)}"
        self.data_dir = site.directory / self.name
        self.settings = dict(settings)
        self._api = api
        self._config = site.directory / f"{self.name}.toml"
        files = [f"--data-dir={self.data_dir}", f"--config={self._config}"]
        variables = {"LONGARM_ENVIRONMENT_KEY": key, **environment}
        super().__init__(site, ["worker", f"--url={url}", f"--name={self.name}", *files], variables, wrapper)

    def launch(self) -> None:
        self._config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in self.settings.items()))
        self._config.chmod(0o644)
        super().launch()

    def start(self) -> None:
        self.launch()
        self.wait_for_output("linked to")
        self.wait_until("connected")

    def restart(self, how: signal.Signals) -> None:
        self.stop(how)
        self.start()

    def listed(self) -> Json:
        """What the server says of it, which is empty before it has registered."""
        return next((each for each in self._api.get("/v1/workers").json["data"] if each["name"] == self.name), {})

    def wait_until(self, state: str) -> None:
        wait_for(f"{self.name} to be {state}", lambda: self.listed().get("state") == state)


class Relay:
    """Carries TCP to one address and keeps what it carried. With `tls`, it ends TLS as a reverse proxy would."""

    def __init__(self, onward: str, tls: ssl.SSLContext | None = None) -> None:
        host, _, port = onward.rpartition(":")
        self._onward, self._tls = (host, int(port)), tls
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.carried: list[bytearray] = []
        self.refusing = False
        self.bytes_a_second: int | None = None
        self._open: list[socket.socket] = []
        self._muted: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        while self._open:
            with suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def mute(self) -> None:
        """The connections that are open stay so and carry nothing, as when a firewall forgets them."""
        self._muted.update(self._open)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, near: socket.socket) -> None:
        with suppress(OSError), near:
            if self.refusing:
                return
            near = self._tls.wrap_socket(near, server_side=True) if self._tls else near
            with near, socket.create_connection(self._onward) as far:
                for each in (near, far):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._open += [near, far]
                self._copy_both_ways(near, far)

    def _copy_both_ways(self, near: socket.socket, far: socket.socket) -> None:
        # One thread for both ways, since a TLS socket may not be read and written by two.
        peers, logs = {near: far, far: near}, {near: bytearray(), far: bytearray()}
        self.carried += logs.values()
        while True:
            for source in select.select([near, far], [], [])[0]:
                if not (data := source.recv(PIECE_BYTES)):
                    return
                if source not in self._muted:
                    logs[source] += data
                    peers[source].sendall(data)
                    time.sleep(len(data) / self.bytes_a_second if self.bytes_a_second else 0)
