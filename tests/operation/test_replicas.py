"""Two servers on one PostgreSQL, behind nginx with the shipped configuration."""

import json
import re
import signal
import ssl
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import psycopg
import pytest

from benchmarks.servers import new_database
from benchyard.connection import Connection
from tests.support.api import Api, commit_fields, problem
from tests.support.deployment import needs, nginx
from tests.support.operation import (
    add_webhook,
    assert_runs_are_whole,
    bearer,
    new_token,
    run_body,
    runs_being_stored,
    upload_a_regression,
)
from tests.support.receivers import Receiver
from tests.support.servers import ServerProcess, wait_until
from tests.support.workers import Host, finished, runs_of, submit

pytestmark = needs("nginx", "openssl")


@pytest.fixture(scope="module")
def _pair(postgres_server, tmp_path_factory):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        database = stack.enter_context(new_database(postgres_server))
        # Both at once, so that they race to migrate.
        servers = list(pool.map(lambda _: stack.enter_context(ServerProcess(database)), range(2)))
        folder = tmp_path_factory.mktemp("nginx")
        url, certificate = stack.enter_context(nginx(folder, [server.port for server in servers]))
        trusting = ssl.create_default_context(cafile=certificate)
        http = stack.enter_context(httpx.Client(base_url=url, verify=trusting, timeout=120, trust_env=False))
        assert "bench-server token create" in problem(http.get("/api/v1/runs"), 401)
        token = new_token(database, "admin")
        http.headers.update(bearer(token))
        env = {"BENCHYARD_TOKEN": token, "SSL_CERT_FILE": str(certificate), "NO_PROXY": "*", "no_proxy": "*"}
        yield SimpleNamespace(database=database, servers=servers, url=url, api=Api(http), env=env, folder=folder)


@pytest.fixture
def pair(_pair):
    """With both servers up, and in nginx's rotation."""
    for server in _pair.servers:
        if server.process.poll() is not None:
            server.start()
    sent = []

    def both_answer():
        sent.append(_pair.api.http.get("/api/v1/projects").headers.get("x-request-id", "none"))
        return all(any(request_id in server.output() for request_id in sent) for server in _pair.servers)

    wait_until(both_answer, "nginx to use both servers")
    yield _pair
    assert not any("Traceback" in server.output() for server in _pair.servers)


def uploads_answered_by(server):
    events = [json.loads(line) for line in server.output().splitlines(True) if line.endswith("}\n")]
    return sum(event.get("method") == "POST" and event["path"] == "/api/v1/runs" for event in events)


def test_an_upload_or_a_job_sent_to_both_at_once_is_one(pair):
    api, before = pair.api, [uploads_answered_by(server) for server in pair.servers]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: api.post_run(run_body(), project="once", **commit_fields(0)), range(6)))
        jobs = set(pool.map(lambda _: submit(api, project="once", key="nightly-1"), range(6)))

    assert sorted(answer.status_code for answer in answers) == [200] * 5 + [201]
    [run] = runs_of(api, "once")
    assert {answer.json()["url"] for answer in answers} == {f"{pair.url}/runs/{run['id']}"}
    assert jobs == {job["id"] for job in api.get("/api/v1/jobs", project="once")["items"]}
    assert len(jobs) == 1
    for server, earlier in zip(pair.servers, before, strict=True):
        wait_until(lambda server=server, earlier=earlier: uploads_answered_by(server) > earlier, "both to have had one")


def test_a_browser_session_holds_on_both(pair):
    token = pair.env["BENCHYARD_TOKEN"]
    answer = pair.api.http.post("/api/v1/session", json={"token": token}, headers={"Origin": pair.url})
    pair.api.http.cookies.clear()
    cookie, *attributes = answer.headers["set-cookie"].split("; ")
    assert "Secure" in attributes
    for server in pair.servers:
        assert server.api.http.get("/api/v1/runs").status_code == 401
        assert server.api.http.get("/api/v1/runs", headers={"Cookie": cookie}).status_code == 200


def test_an_upload_whose_server_is_killed_is_finished_by_the_other(pair):
    with ThreadPoolExecutor() as pool, closing(psycopg.connect(pair.database)) as blocker:
        blocker.execute("LOCK TABLE samples")
        # Of two in a row each server gets one, and the lock holds both with their runs half written.
        uploads = []
        for number in (1, 2):
            uploads.append(pool.submit(pair.api.upload, run_body(), project=f"cut-{number}"))
            wait_until(lambda number=number: runs_being_stored(pair.database) == number, "an upload's transaction")
        pair.servers[0].kill()
        blocker.rollback()
        acknowledged = [upload.result() for upload in uploads]

    assert re.search(r"reading response header.*project=cut-", (pair.folder / "nginx.log").read_text())
    assert [run["id"] for number in (1, 2) for run in runs_of(pair.api, f"cut-{number}")] == acknowledged
    for number, run_id in enumerate(acknowledged, 1):
        assert_runs_are_whole(pair.api, pair.database, [run_id], project=f"cut-{number}")


def test_schedules_watches_and_jobs_happen_once_while_a_server_is_killed(pair, tmp_path):
    api = pair.api
    with Host(tmp_path / "host", pair.url) as host:
        tip = host.repo({"watch_interval": 0.5}, schedule="0 0 1 1 *", watch=["main"]).commit()
        host.hold()
        submitted = submit(api, cmp=tip)
        workers = [host.start("--jobs-only", env=pair.env) for _ in range(2)]
        for worker in workers:
            worker.says("Taking jobs")
        host.wait_for_call(1)
        pair.servers[1].kill()
        host.release()

        finished(api, submitted)
        jobs = [finished(api, job["id"]) for job in api.get("/api/v1/jobs", project="lib")["items"]]
        for worker in workers:
            worker.send_signal(signal.SIGTERM)
            worker.ends()

        assert sorted(job["submitted_by"] for job in jobs) == ["schedule", "test admin", "watch main"]
        assert [(job["status"], job["attempt"]) for job in jobs] == [("succeeded", 1)] * 3
        assert len(api.get("/api/v1/jobs", project="lib")["items"]) == len(runs_of(api)) == len(host.calls()) == 3


def test_each_notification_is_sent_once(pair):
    api = pair.api

    def statuses():
        return [delivery["status"] for delivery in api.get("/api/v1/deliveries", project="told", limit=100)["items"]]

    with Receiver() as receiver, ThreadPoolExecutor() as pool:
        target = add_webhook(api, "told", receiver.url)
        upload_a_regression(api, "told")
        # Both look for steps at once, and both then see the finding and a full outbox.
        asked = list(pool.map(lambda _: api.get("/api/v1/findings", project="told")["items"], range(4)))
        for _ in range(20):
            api.post(f"/api/v1/targets/{target}/test")
        wait_until(lambda: statuses() == ["delivered"] * 22, "the finding, the pull request and the tests")
        pair.servers[0].kill()
        api.post(f"/api/v1/targets/{target}/test")
        wait_until(lambda: statuses() == ["delivered"] * 23, "the other server to send")

    assert len({finding["id"] for findings in asked for finding in findings}) == 1
    assert Counter(request.json["type"] for request in receiver.requests) == {
        "finding.opened": 1,
        "pull_request.compared": 1,
        "test": 21,
    }


def test_with_both_servers_down_a_client_is_told_to_retry_and_gets_through(pair, monkeypatch):
    for name, value in pair.env.items():
        monkeypatch.setenv(name, value)
    for server in pair.servers:
        server.kill()
    with ThreadPoolExecutor() as pool, Connection(pair.url, attempts=20) as client:
        patient = pool.submit(client.request, "POST", "/api/v1/runs", {"project": "late"}, content=lambda: [run_body()])
        refused = pair.api.post_run(run_body())
        pair.servers[0].start()

        assert "No server answered" in problem(refused, 503)
        assert int(refused.headers["retry-after"]) > 0
        assert patient.result().status_code == 201
