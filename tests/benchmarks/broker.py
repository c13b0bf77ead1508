"""The broker beside nginx swapping the same header over TLS, and the server's memory during a large download."""

import os
import random
import re
import shutil
import socket
import statistics
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.client import HEADERS, Connection
from benchmarks.targets import Figure, Target, at_least, at_most
from rig import processes
from rig.cluster import endpoint
from rig.model import ScriptedModel
from rig.origin import Origin
from rig.program import SYSTEM_PATH, Site
from rig.raw import RawClient, frames
from rig.replies import bash, say
from rig.server import MODEL, Server, provider_settings
from rig.waiting import wait_for
from rig.worker import Worker

HOST, SECRET = "api.test", "real-benchmark-6f1d09c2b7e4"
CONNECTIONS, SMALL_BYTES, LARGE_BYTES = 32, 1024, 10**9
SECONDS_PER_RUN, MAX_RUNS = 3, 5
MAX_COMMAND_SECONDS = 600
NETWORKING = {"type": "limited", "allowed_hosts": [HOST]}
WRK = f"wrk -t1 -c{CONNECTIONS} -d{SECONDS_PER_RUN}s --timeout 10s"
# Linux may share the cores by session, and a sandbox has its own. So each program gets one, as a service would.
OWN_SESSION = ["setsid"]
CURL = 'curl -fsS --http1.1 -o /dev/null -w "%{size_download} %{speed_download}" -H "Authorization: Bearer $TOKEN"'

NGINX = """
daemon off;
master_process off;
pid {name}.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    keepalive_requests 100000000;
    ssl_protocols TLSv1.3;
    ssl_certificate origin.pem;
    ssl_certificate_key origin.key;
    {outer}
    server {{
        listen {address} ssl;
        location / {{ {inner} }}
    }}
}}
"""
# A request that was not swapped fails, and so does the run.
ORIGIN = f'if ($http_authorization != "Bearer {SECRET}") {{ return 401; }} root files; open_file_cache max=2;'
# On Zen 3, glibc's copy by `rep movsb` is up to 8 times slower at some offsets. Where the origin's buffers fall depends
# on who connected, so it would be slow for one proxy and fast for the other.
STEADY_COPIES = {"GLIBC_TUNABLES": f"glibc.cpu.x86_rep_movsb_threshold={2**31 - 1}"}
SWAP = f'map $http_authorization $swapped {{ "Bearer placeholder" "Bearer {SECRET}"; }}'
PROXY = f"""
    proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 8 64k;
    proxy_pass https://origin; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_set_header Authorization $swapped; proxy_ssl_protocols TLSv1.3;
    proxy_ssl_verify on; proxy_ssl_name {HOST}; proxy_ssl_trusted_certificate origin-ca.pem;
"""


def measure(rounds: int) -> list[Figure]:
    with ExitStack() as cleanup:
        site, model = cleanup.enter_context(Site()), cleanup.enter_context(closing(ScriptedModel()))
        authority = prepare_files(site.directory)
        origin = cleanup.enter_context(nginx(site.directory, "origin", "", ORIGIN, STEADY_COPIES))
        upstream = f"upstream origin {{ server {origin}; keepalive {CONNECTIONS}; keepalive_requests 100000000; }}"
        proxy = cleanup.enter_context(nginx(site.directory, "proxy", f"{SWAP} {upstream}", PROXY, {}))
        egress = {f'egress.resolve."{HOST}:443"': origin, "egress.extra_roots": [str(authority)]}
        server = Server(site, {**provider_settings(model), **egress}, wrapper=OWN_SESSION)
        server.start()
        api = cleanup.enter_context(closing(Connection(server.address)))
        embedded = Sandbox(model, server.address, api, cloud_environment(api))
        remote = Sandbox(model, server.address, api, remote_environment(site, server, api))

        # First, since memory that the load had left free would hide the growth.
        growth = max(memory_growth(server, each) for each in (embedded, remote)) / 2**20
        count = min(rounds, MAX_RUNS)
        runs = [(embedded.rate(), remote.rate(), proxy_rate(proxy)) for _ in range(count)]
        downloads = [(embedded.speed(), proxy_speed(proxy, authority)) for _ in range(count)]
        with mitmproxy(site.directory, origin) as address:
            slowest = proxy_rate(address)
    broker, linked, baseline = map(statistics.median, zip(*runs, strict=True))
    bulk, their_bulk = (statistics.median(each) / 1e6 for each in zip(*downloads, strict=True))

    def rates(what: str, ours: float, theirs: float, peer: str, target: Target | None = None) -> Figure:
        return Figure(what, f"{ours:,.0f} requests/s", f"{theirs:,.0f}, {peer}", ours / theirs, target)

    return [
        rates("The broker: a header swapped", broker, baseline, "nginx", at_least(1)),
        rates("The broker: a header swapped", broker, slowest, "mitmproxy"),
        rates("The broker: the same from a remote worker", linked, baseline, "nginx"),
        Figure(
            "The broker: a download, scrubbed",
            f"{bulk:,.0f} MB/s",
            f"{their_bulk:,.0f}, nginx",
            bulk / their_bulk,
            at_least(0.9),
        ),
        Figure("The broker: its growth in 1 GB", f"{growth:.1f} MiB", "", growth, at_most(20, "MiB")),
    ]


def prepare_files(directory: Path) -> Path:
    """Returns the certificate of the authority that signed the origin's."""
    (directory / "files").mkdir()
    (directory / "files/small").write_bytes(b"x" * SMALL_BYTES)
    # Zeros would flatter the search for secrets.
    block = random.Random(1).randbytes(LARGE_BYTES // 1000)
    with (directory / "files/large").open("wb") as large:
        large.writelines([block] * 1000)
        os.fsync(large.fileno())
    with closing(Origin(directory)) as certified:
        return certified.authority


@contextmanager
def nginx(directory: Path, name: str, outer: str, inner: str, environment: Mapping[str, str]) -> Iterator[str]:
    """Yields its address."""
    program = shutil.which("nginx", path=SYSTEM_PATH)
    if not program:
        raise LookupError("the baseline needs nginx")
    address = free_address()
    (directory / f"{name}.conf").write_text(NGINX.format(name=name, address=address, outer=outer, inner=inner))
    with listening([program, "-p", directory, "-c", f"{name}.conf", "-e", "stderr"], address, environment):
        yield address


@contextmanager
def mitmproxy(directory: Path, origin: str) -> Iterator[str]:
    host, port = endpoint(address := free_address())
    swap = ["--modify-headers", f"/~q/Authorization/Bearer {SECRET}", "--ssl-insecure", "--set", f"confdir={directory}"]
    place = ["--mode", f"reverse:https://{origin}", "--listen-host", host, "--listen-port", str(port)]
    with listening([os.environ["MITMDUMP"], "--quiet", *place, *swap], address, {}):
        yield address


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@contextmanager
def listening(command: list[str | Path], address: str, environment: Mapping[str, str]) -> Iterator[None]:
    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(endpoint(address)) == 0

    with subprocess.Popen([*OWN_SESSION, *command], env=environment) as process:
        try:
            wait_for(f"{command[0]} to listen", listens)
            yield
        finally:
            process.kill()


def proxy_rate(address: str) -> float:
    command = [*OWN_SESSION, *WRK.split(), "-H", "Authorization: Bearer placeholder", f"https://{address}/small"]
    return rate(subprocess.check_output(command, env={"PATH": SYSTEM_PATH}, text=True))


def proxy_speed(address: str, authority: Path) -> float:
    command = f"{CURL} --cacert {authority} --connect-to ::{address} https://{HOST}/large"
    environment = {"PATH": SYSTEM_PATH, "TOKEN": "placeholder"}
    return speed(subprocess.check_output([*OWN_SESSION, "sh", "-c", command], env=environment, text=True))


def cloud_environment(api: Connection) -> str:
    body = {"name": "embedded", "config": {"type": "cloud", "networking": NETWORKING}}
    return str(api.call("POST", "/v1/environments", body)["id"])


def remote_environment(site: Site, server: Server, api: Connection) -> str:
    """Starts its worker."""
    body = {"name": "remote", "config": {"type": "self_hosted"}, "longarm": {"networking": NETWORKING}}
    environment = str(api.call("POST", "/v1/environments", body)["id"])
    key = api.call("POST", f"/v1/environments/{environment}/keys", {})["key"]
    Worker(site, RawClient(server.address, HEADERS), server.url, key, wrapper=OWN_SESSION).start()
    return environment


class Sandbox:
    """A session that may reach the origin, with TOKEN for it."""

    def __init__(self, model: ScriptedModel, address: str, api: Connection, environment: str) -> None:
        self._address, self._api, self._script = address, api, model.new_script()
        tools = [{"type": "agent_toolset_20260401"}]
        agent = {"name": "bench", "model": MODEL, "system": self._script.system_prompt, "tools": tools}
        vault = api.call("POST", "/v1/vaults", {"display_name": "bench"})["id"]
        auth = {"type": "environment_variable", "secret_name": "TOKEN", "secret_value": SECRET}
        api.call("POST", f"/v1/vaults/{vault}/credentials", {"auth": {**auth, "networking": NETWORKING}})
        session = {
            "agent": api.call("POST", "/v1/agents", agent)["id"],
            "environment_id": environment,
            "vault_ids": [vault],
        }
        self._path = f"/v1/sessions/{api.call('POST', '/v1/sessions', session)['id']}"

    def run(self, command: str) -> str:
        self._script.add(bash(command, timeout_ms=MAX_COMMAND_SECONDS * 1000))
        result = None
        # Listening costs the server nothing while the command runs, where polling would.
        events, message = f"{self._path}/events", {"type": "user.message", "content": [say("Go.")]}
        with closing(Connection(self._address)) as listener, listener.open("GET", f"{events}/stream") as stream:
            self._api.call("POST", events, {"events": [message]})
            for frame in frames(stream):
                if frame.name == "session.status_idle":
                    break
                result = frame.data if frame.name == "agent.tool_result" else result
        if not result or result["is_error"]:
            raise RuntimeError(f"`{command}` failed: {result}")
        return "".join(block["text"] for block in result["content"])

    def rate(self) -> float:
        output = self.run(f'{WRK} -H "Authorization: Bearer $TOKEN" https://{HOST}:443/small')
        # This waits for the egress record, so that writing it is not charged to the next run.
        self._api.call("GET", f"{self._path}/egress?limit=1")
        return rate(output)

    def speed(self) -> float:
        return speed(self.run(f"{CURL} https://{HOST}/large"))


def memory_growth(server: Server, sandbox: Sandbox) -> int:
    sandbox.run(f"{CURL} https://{HOST}/small")
    # This brings the peak down to what is resident now.
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")
    before = processes.peak_memory_bytes(server.pid)
    sandbox.speed()
    return processes.peak_memory_bytes(server.pid) - before


def speed(output: str) -> float:
    size, bytes_a_second = map(float, output.split())
    if size != LARGE_BYTES:
        raise RuntimeError("the download was cut short")
    return bytes_a_second


def rate(output: str) -> float:
    found = re.search(r"Requests/sec:\s*([\d.]+)", output)
    if not found or "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(f"some requests failed:\n{output}")
    return float(found[1])
