"""Tokens that a secret buys stay out of the sandbox too."""

import base64
import gzip
import json
import signal
import threading
from urllib.parse import parse_qsl

import pytest

from rig.stack import limited, variable
from rig.waiting import PATIENCE_SECONDS, wait_for

pytestmark = [pytest.mark.needs("curl"), pytest.mark.stacks("embedded", "remote")]

SECRET = "client/secret+5d1c90ab"
ENDPOINT = "https://other.test/token"
HOSTS = ["api.test", "other.test"]
CALL = 'curl -sS -H "Authorization: Bearer $TOKEN" https://api.test'
EXCHANGE = f'curl -sS --compressed -u "app:$TOKEN" -d grant_type=client_credentials {ENDPOINT}'
CLIENT_CREDENTIALS = {"type": "client_credentials", "token_endpoint": ENDPOINT, "client_id": "app", "scope": "read"}
REFRESH = {"type": "refresh_token", "token_endpoint": ENDPOINT, "client_id": "app"}
CAPTURE = {"type": "capture", "token_endpoint": ENDPOINT}


class Provider:
    """Issues numbered tokens, and has an API that echoes what it is sent."""

    def __init__(self, stack, oauth, **extension):
        self.stack, self.forms, self.lifetime = stack, [], 3600
        stack.origin.routes["/token"] = self.issue
        stack.origin.routes["/echo"] = lambda it: it.send_whole(200, it.headers["authorization"].encode())
        self.vault = stack.new_vault()
        body = {"auth": variable("TOKEN", SECRET, "api.test"), "longarm": {"oauth": oauth, **extension}}
        created = stack.http.post(f"/v1/vaults/{self.vault.id}/credentials", body)
        assert created.status == 200, created.body
        self.id, self.path = created.json["id"], f"/v1/vaults/{self.vault.id}/credentials/{created.json['id']}"
        self.session = self.new_session()

    def new_session(self, hosts=HOSTS):
        return self.stack.new_session(hosts=hosts, vault_ids=[self.vault.id])

    def issue(self, exchange):
        self.forms.append(dict(parse_qsl(exchange.body.decode())))
        access, refresh = (f"real-{kind}-{len(self.forms)}-token" for kind in ("access", "refresh"))
        body = json.dumps({"access_token": access, "refresh_token": refresh, "expires_in": self.lifetime})
        headers = {"content-type": "application/json", "content-encoding": "gzip", "x-copy": access}
        exchange.send_whole(200, gzip.compress(body.encode()), headers)

    def sent_to(self, host):
        return [each.headers.get("authorization") for each in self.stack.origin.received if each.host == host]


def test_the_broker_fetches_one_token_for_all_who_ask_at_once(stack):
    provider = Provider(stack, CLIENT_CREDENTIALS)
    provider.session.output(f"for _ in $(seq 8); do {CALL}/ & done; wait")
    other = provider.new_session()
    assert other.output(f"{CALL}/echo") == f"Bearer {other.output('printenv TOKEN')}"
    assert provider.sent_to("api.test") == ["Bearer real-access-1-token"] * 9
    assert provider.forms == [{"grant_type": "client_credentials", "scope": "read"}]
    assert provider.sent_to("other.test") == ["Basic " + base64.b64encode(b"app:client%2Fsecret%2B5d1c90ab").decode()]
    [row] = [row for row in stack.egress(provider.session, 9) if row["host"] == "other.test"]
    assert (row["path"], row["status"], row["credential_ids"]) == ("/token", 200, [provider.id])


def test_a_rotated_refresh_token_is_sealed_and_outlives_the_server(start_stack):
    stack = start_stack()
    provider = Provider(stack, {**REFRESH, "client_auth": "client_secret_post"}, oauth_client_secret="posted-secret")
    provider.lifetime = 2
    provider.session.output(f"{CALL}/")
    provider.lifetime = 3600
    stack.server.restart(signal.SIGKILL)
    wait_for("a second token", lambda: provider.session.output(f"{CALL}/") and len(provider.forms) > 1)
    common = {"grant_type": "refresh_token", "client_id": "app", "client_secret": "posted-secret"}
    assert provider.forms == [{**common, "refresh_token": token} for token in (SECRET, "real-refresh-1-token")]
    assert provider.sent_to("api.test")[-1] == "Bearer real-access-2-token"
    kept = stack.database_bytes()
    for place in (kept, stack.server.log().encode(), stack.http.get(provider.path).body):
        assert not any(secret in place for secret in (b"real-access", b"real-refresh", b"posted-secret"))


def test_a_server_that_stops_first_stores_the_token_that_is_on_its_way(start_stack):
    stack = start_stack()
    provider = Provider(stack, REFRESH)
    asked, may_answer = threading.Event(), threading.Event()

    def issue_late(exchange):
        asked.set()
        may_answer.wait(PATIENCE_SECONDS)
        provider.issue(exchange)

    stack.origin.routes["/token"] = issue_late
    provider.session.output(f"{CALL}/ >/dev/null 2>&1 &")
    assert asked.wait(PATIENCE_SECONDS)
    stack.server.process.send_signal(signal.SIGTERM)
    stack.server.wait_for_output("waiting for OAuth tokens")
    may_answer.set()
    wait_for("the server to end", lambda: not stack.server.is_running())
    stack.server.start()
    provider.session.output(f"{CALL}/")
    assert [form["refresh_token"] for form in provider.forms] == [SECRET]
    assert provider.sent_to("api.test")[-1] == "Bearer real-access-1-token"


def test_a_failed_fetch_is_explained_without_the_endpoints_words(stack):
    provider = Provider(stack, CLIENT_CREDENTIALS)
    refusal = json.dumps({"error": "invalid_client", "error_description": f"not {SECRET}"}).encode()
    stack.origin.routes["/token"] = lambda exchange: exchange.send_whole(401, refusal)
    shown = provider.session.output(f"{CALL}/ -w '%{{http_code}}'")
    assert "answered 401 (invalid_client)" in shown
    assert shown.endswith("502")
    assert SECRET not in shown
    assert "Host not in allowlist: other.test" in provider.new_session(["api.test"]).output(f"{CALL}/")
    assert provider.sent_to("api.test") == []


def test_an_endpoint_that_refuses_is_left_alone_until_the_secret_changes(stack):
    provider = Provider(stack, CLIENT_CREDENTIALS)
    stack.origin.routes["/token"] = lambda exchange: exchange.send_whole(429, b"")
    shown = provider.session.output(f"until {CALL}/ | grep 'can be asked again in'; do echo refused; done")
    assert "answered 429" in shown
    assert len(provider.sent_to("other.test")) == shown.count("refused\n") > 0

    stack.origin.routes["/token"] = provider.issue
    change = {"type": "environment_variable", "secret_value": "another-secret"}
    assert stack.http.post(provider.path, {"auth": change}).status == 200
    provider.session.output(f"{CALL}/")
    assert provider.sent_to("api.test") == ["Bearer real-access-1-token"]


def test_a_revoked_token_is_replaced_before_it_expires(stack):
    provider = Provider(stack, CLIENT_CREDENTIALS)
    stack.origin.routes["/"] = lambda it: it.send_whole(401 if "-1-" in it.headers["authorization"] else 200, b"")
    provider.session.output(f"until {CALL}/ --fail 2>/dev/null; do sleep 0.5; done")
    assert len(provider.forms) == 2


@pytest.mark.parametrize("oauth", [CLIENT_CREDENTIALS, CAPTURE])
def test_tokens_do_not_follow_a_new_secret_to_new_hosts(stack, oauth):
    provider = Provider(stack, oauth)
    if oauth == CAPTURE:
        provider.session.output(f"export TOKEN={json.loads(provider.session.output(EXCHANGE))['access_token']}")
    provider.session.output(f"{CALL}/")
    assert provider.sent_to("api.test") == ["Bearer real-access-1-token"]
    change = {"type": "environment_variable", "secret_value": "made-up", "networking": limited(*HOSTS)}
    assert stack.http.post(provider.path, {"auth": change}).status == 200
    provider.session.output('curl -sS -H "Authorization: Bearer $TOKEN" https://other.test/')
    assert "Bearer real-access-1-token" not in provider.sent_to("other.test")


def test_captured_tokens_work_in_one_session_outlive_the_server_and_die_with_the_credential(start_stack):
    stack = start_stack()
    provider = Provider(stack, CAPTURE, rules=[{"preset": "read_only"}])
    session = provider.session
    shown = session.output(f"{EXCHANGE} -i")
    assert "real-" not in shown
    tokens = json.loads(shown.splitlines()[-1])
    assert tokens["expires_in"] == 3600
    assert provider.sent_to("other.test") == ["Basic " + base64.b64encode(f"app:{SECRET}".encode()).decode()]

    stack.server.restart(signal.SIGKILL)
    call = f"TOKEN={tokens['access_token']}; {CALL}/echo"
    assert session.output(f"({call})") == f"Bearer {tokens['access_token']}"
    assert "longarm.rules" in session.output(f"({call} -d x)")
    provider.new_session().output(call)
    renewed = json.loads(session.output(f"curl -sS -d refresh_token={tokens['refresh_token']} {ENDPOINT}"))
    assert provider.forms[-1] == {"refresh_token": "real-refresh-1-token"}
    session.output(f"(TOKEN={renewed['access_token']}; {CALL}/)")
    assert stack.http.post(f"{provider.path}/archive").status == 200
    session.output(f"({call})")
    sent = ["real-access-1-token", tokens["access_token"], "real-access-2-token", tokens["access_token"]]
    assert provider.sent_to("api.test") == [f"Bearer {token}" for token in sent]


def test_what_buys_tokens_goes_nowhere_but_the_endpoint(stack):
    session = Provider(stack, CAPTURE).session
    refresh_token = json.loads(session.output(EXCHANGE))["refresh_token"]
    for url in (f"{ENDPOINT}/", "https://other.test/%74oken", "https://api.test/token2"):
        session.output(f"curl -sS -d secret=$TOKEN -d refresh={refresh_token} {url}")
    assert [each.body.count(b"PLACEHOLDER") for each in stack.origin.received[1:]] == [2, 2, 2]


@pytest.mark.parametrize(
    ("status", "kind", "body", "passes"),
    [
        (200, "application/x-www-form-urlencoded", "scope=a+b&access_token=real-token", True),
        (200, "application/json", '{"ok": true, "user": [{"access_token": "real-token"}]}', True),
        (400, "text/html", "<p>No.</p>", True),
        (200, "application/json", '{"token": "real-token"}', False),
        (200, "application/xml", "<access_token>real-token</access_token>", False),
        (302, "text/plain", "/done#access_token=real-token", False),
    ],
)
def test_a_response_is_withheld_unless_its_tokens_are_found(stack, status, kind, body, passes):
    session = Provider(stack, CAPTURE).session
    stack.origin.routes["/token"] = lambda exchange: exchange.send_whole(status, body.encode(), {"content-type": kind})
    shown = session.output(f"{EXCHANGE} -w '%{{http_code}}'")
    assert shown.endswith(str(status if passes else 502))
    assert "real-token" not in shown


def test_only_the_latest_captured_tokens_are_kept(stack):
    provider = Provider(stack, CAPTURE)
    lines = provider.session.output(f"for _ in $(seq 33); do {EXCHANGE} | cut -d'\"' -f4; done").split()
    for placeholder in lines[:2]:
        provider.session.output(f"TOKEN={placeholder}; {CALL}/")
    assert provider.sent_to("api.test") == [f"Bearer {lines[0]}", "Bearer real-access-2-token"]


def test_naming_another_field_still_captures_the_usual_ones(stack):
    shown = Provider(stack, {**CAPTURE, "fields": ["id_token"]}).session.output(EXCHANGE)
    assert json.loads(shown)["access_token"].startswith("LONGARM_")
    assert "real-" not in shown


def test_the_secret_behind_a_fetched_token_is_scrubbed_too(stack):
    session = Provider(stack, CLIENT_CREDENTIALS).session
    stack.origin.serve_file("/app", SECRET.encode())
    assert session.output(f"{CALL}/app") == session.output("printenv TOKEN")


def test_a_captured_access_token_keeps_its_rules_at_the_token_endpoint(stack):
    shared = "https://api.test/token"
    session = Provider(stack, {**CAPTURE, "token_endpoint": shared}, rules=[{"preset": "read_only"}]).session
    token = json.loads(session.output(EXCHANGE.replace(ENDPOINT, shared)))["access_token"]
    put = f"curl -sS -o /dev/null -w '%{{http_code}}' -X PUT -H 'Authorization: Bearer {token}' {shared}"
    assert session.output(put) == "403"
