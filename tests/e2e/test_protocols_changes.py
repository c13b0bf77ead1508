"""A change closes the open connections that it no longer allows, and no others."""

import signal
import threading
from contextlib import closing

import pytest

from rig.stack import limited, variable
from rig.waiting import PATIENCE_SECONDS, wait_for
from rig.worker import Relay

pytestmark = [pytest.mark.needs("curl"), pytest.mark.stacks("embedded", "remote")]

SECRET = "real-5d8a31f6c07e49b2a913"
HOSTS = ("api.test", "tunnel.test", "other.test")
FETCHES = {
    "keyed": '-H "Authorization: Bearer $TOKEN" https://api.test',
    "bare": "https://api.test",
    "tunnel": "https://tunnel.test",
    "other": "https://other.test",
}


class Downloads:
    """Four responses that the origin holds open: two that are brokered, one of them with TOKEN, and two tunnels."""

    def __init__(self, stack, environment_id):
        self.stack, self.released = stack, threading.Event()
        self.vault = stack.new_vault(variable("TOKEN", SECRET, "api.test"))
        self.credential = stack.api.vaults.credentials.list(self.vault.id).data[0]
        self.session = stack.new_session(environment_id=environment_id, vault_ids=[self.vault.id])
        stack.origin.routes["/hold"] = self._hold
        for name, fetch in FETCHES.items():
            self.session.output(f"(curl -sN {fetch}/hold >{name}; touch {name}.ended) &")
        self.session.output(f"for name in {' '.join(FETCHES)}; do until [ -s $name ]; do sleep 0.05; done; done")

    def _hold(self, exchange):
        exchange.send_head(200, {"transfer-encoding": "chunked"})
        exchange.send_chunk(b"first\n")
        self.released.wait(3 * PATIENCE_SECONDS)
        exchange.send_chunk(b"last\n")
        exchange.send_chunk(b"")

    def allow(self, *hosts):
        config = {"type": "cloud", "networking": limited(*hosts)}
        self.stack.api.environments.update(self.session.retrieve().environment_id, config=config)

    def _await(self, names):
        self.session.output(f"for name in {' '.join(names)}; do until [ -e $name.ended ]; do sleep 0.05; done; done")

    def expect_closed(self, *names):
        """Those end while the origin still holds them, and the others get the rest of their bodies."""
        self._await(names)
        self.released.set()
        self._await(FETCHES)
        assert set(self.session.output(f"grep -L last {' '.join(FETCHES)} || true").split()) == set(names)

    def completed_tunnels(self):
        def completed():
            rows = [row for row in self.stack.egress(self.session, 2) if row["host"] != "api.test"]
            return all(row["bytes_sent"] and row["bytes_received"] for row in rows) and rows

        rows = wait_for("the tunnels' rows to be completed", completed)
        assert len(rows) == 2
        return {row["host"]: row for row in rows}


@pytest.fixture
def downloads(stack):
    downloads = Downloads(stack, stack.new_environment(*HOSTS).id)
    yield downloads
    downloads.released.set()


@pytest.mark.parametrize("change", ["rotate", "archive", "delete", "delete the vault"])
def test_a_credential_takes_the_responses_that_spent_it_along(stack, downloads, change):
    credentials, named = stack.api.vaults.credentials, {"vault_id": downloads.vault.id}
    if change == "rotate":
        auth = {"type": "environment_variable", "secret_value": "real-another-0123456789"}
        credentials.update(downloads.credential.id, auth=auth, **named)
    elif change == "delete the vault":
        stack.api.vaults.delete(downloads.vault.id)
    else:
        getattr(credentials, change)(downloads.credential.id, **named)
    downloads.expect_closed("keyed")
    [cut] = [row for row in stack.egress(downloads.session, len(FETCHES)) if "cut short" in row["rule"]]
    assert downloads.credential.id in cut["rule"]


def test_responses_that_a_restart_cuts_are_on_record(start_stack):
    stack = start_stack()
    downloads = Downloads(stack, stack.new_environment(*HOSTS).id)
    try:
        stack.server.restart(signal.SIGTERM)
        rows = [row for row in stack.egress(downloads.session, len(FETCHES)) if row["host"] == "api.test"]
    finally:
        downloads.released.set()
    assert [(row["status"], "cut short" in row["rule"]) for row in rows] == [(200, True)] * 2
    assert sorted(row["credential_ids"] for row in rows) == [[], [downloads.credential.id]]


def test_a_brokered_host_that_leaves_the_environment_loses_its_responses(downloads):
    downloads.allow("tunnel.test", "other.test")
    downloads.expect_closed("keyed", "bare")


def test_a_tunnel_is_on_record_while_it_is_open_and_closes_when_its_host_leaves(stack, downloads):
    opened = stack.egress(downloads.session, 2)
    assert {(row["host"], row["bytes_sent"]) for row in opened} == {("tunnel.test", None), ("other.test", None)}
    downloads.allow("api.test", "other.test")
    downloads.expect_closed("tunnel")
    rows = downloads.completed_tunnels()
    assert {row["id"] for row in rows.values()} == {row["id"] for row in opened}
    assert "cut short: Host not in allowlist: tunnel.test" in rows["tunnel.test"]["rule"]
    assert "cut short" not in rows["other.test"]["rule"]


def test_a_tunnel_closes_when_its_host_gets_request_rules(stack, downloads):
    rules = [{"host": "tunnel.test", "allow": [{"methods": ["GET"]}]}]
    changed = stack.http.post(
        f"/v1/environments/{downloads.session.retrieve().environment_id}", {"longarm": {"rules": rules}}
    )
    assert changed.status == 200, changed.body
    downloads.expect_closed("tunnel")


@pytest.mark.parametrize("restart", [False, True])
def test_a_tunnel_outlives_its_link_and_is_judged_when_the_link_is_back(start_stack, restart):
    stack = start_stack()
    environment_id, key = stack.new_self_hosted(*HOSTS)
    names = {f'egress.resolve."{name}"': to for name, to in stack.origin.addresses().items()}
    # The server carries a tunnel itself if its own settings redirect the host.
    stack.server.settings = {name: value for name, value in stack.server.settings.items() if name not in names}
    stack.server.restart(signal.SIGTERM)
    with closing(Relay(stack.server.address)) as relay:
        worker = stack.new_worker(key, names, url=f"ws://{relay.address}")
        worker.start()
        downloads = Downloads(stack, environment_id)
        stack.egress(downloads.session, 2)
        relay.refusing = True
        relay.cut()
        worker.wait_until("away")
        if restart:
            stack.server.restart(signal.SIGKILL)
        change = {"longarm": {"networking": limited("api.test", "other.test")}}
        assert stack.http.post(f"/v1/environments/{environment_id}", change).status == 200
        relay.refusing = False

        # What the broker carries goes with the link.
        downloads.expect_closed("keyed", "bare", "tunnel")
        assert "cut short: Host not in allowlist" in downloads.completed_tunnels()["tunnel.test"]["rule"]
