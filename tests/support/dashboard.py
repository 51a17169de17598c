"""A database with something on every page of the dashboard, and clients to read it with."""

import re
from datetime import timedelta

from fastapi.testclient import TestClient

from oomedic.records.job import Job
from oomedic.report import render_files
from oomedic.sizes import GIB
from oomedic_service.repositories import repository_row
from oomedic_service.store.columns import now
from oomedic_service.store.evidence import store_evidence
from oomedic_service.store.models import (
    Bug,
    Delivery,
    Event,
    Failure,
    Investigation,
    RunnerRow,
    WaiverRow,
)
from oomedic_service.store.results import store_trial
from oomedic_service.web import create_app
from support import reports
from support.stacks import DASHBOARD_TOKEN, REPOSITORY

BEARER = {"Authorization": f"Bearer {DASHBOARD_TOKEN}"}
HOSTILE = (
    "\"'></pre></title></svg><script>window.owned=1</script><img src=x onerror=owned=1>{{7*7}}"
)
PAGES = ("/", "/runners", "/impact", "/backlog", "/deliveries", "/api")
LISTS = ("bugs", "investigations", "runners", "repositories", "impact", "backlog", "deliveries")


def client_of(context, **options):
    return TestClient(create_app(context), follow_redirects=False, **options)


def sign_in(client):
    """Returns the key that this browser's forms carry."""
    assert client.post("/sign-in", data={"token": DASHBOARD_TOKEN}).status_code == 303
    return re.search(r'name="form_key" value="(\w+)"', client.get("/").text)[1]


def add(context, row):
    with context.transaction() as session:
        session.add(row)
    return row


def repository_id(context, name=REPOSITORY):
    with context.transaction() as session:
        row = repository_row(session, name)
        row.html_url = f"https://github.example/{name}"
        return row.id


def add_bug(context, test="test_a.py::test_a", repository=REPOSITORY, **columns):
    return add(context, Bug(repository_id=repository_id(context, repository), test=test, **columns))


def add_investigation(context, bug, result=None, *, trials=(), files=None, **columns):
    """Done if it has a result."""
    job = Job(test=bug.test, commit=reports.TIP).model_dump(mode="json")
    columns = {"bug_id": bug.id, "job": job, "gpu_seconds": 0.0, "tag": "gpu", **columns}
    files = dict(files or {})
    if result:
        verdict = result.verdict if result.kind == "repair" else result.judgement
        columns = {"state": "done", "verdict": verdict, "kind": result.kind, **columns}
        columns |= {"result": result.model_dump(mode="json"), "finished_at": now()}
        files = render_files(result) | files
    if result or trials:
        columns = {"started_at": now(), "runner_name": "box-1", "state": "running", **columns}
    with context.transaction() as session:
        row = Investigation(repository_id=bug.repository_id, **columns)
        session.add(row)
        session.flush()
        for trial in result.trials if result else trials:
            store_trial(session, row, trial)
        for path, content in files.items():
            store_evidence(session, row.id, path, content)
    return row


def add_runner(context, name="box-1", tags=("gpu",), hours=1, **columns):
    devices = [{"name": "NVIDIA H100", "capacity_bytes": 80 * GIB}] * 2
    columns = {"devices": devices, "meter": "gpu", **columns}
    until = now() + timedelta(hours=hours)
    return add(context, RunnerRow(name=name, tags=list(tags), alive_until=until, **columns))


def add_waiver(context, test="test_a.py::test_a", **columns):
    columns = {"runnable": test, "path": "waives.txt", "line": 1, **columns}
    return add(context, WaiverRow(repository_id=repository_id(context), test=test, **columns))


def add_delivery(context, delivery_id, **columns):
    columns = {"source": "github", "event": "workflow_job", "repository": REPOSITORY, **columns}
    return add(context, Delivery(delivery_id=delivery_id, body=b"{}", **columns))


def fill_with(context, text):
    """Puts `text` wherever text from outside can stand. Returns the addresses that show it."""
    test, url = f"test_a.py::test_a[{text}]", f"javascript:owned=1//{text}"
    trial = reports.trial(1, "reproduce", "oom", pool=45, cache=4)
    trial = trial.model_copy(update={"reason": text, "settings": {text: 1}, "commit": text})
    check = reports.tuning().checks[0].model_copy(update={"detail": text})
    result = reports.leak(
        test=test,
        reason=text,
        notes=(text,),
        command=text,
        platform=text,
        checks=(check,),
        trials=(trial, *reports.tuning().trials[1:]),
        patch=f"diff --git a/x b/x\n--- a/x\n+++ b/{text}\n@@ -1 +1 @@\n-{text}\n+{text}\n",
    )
    links = {"bug_url": url, "pr_number": 7, "pr_url": url, "issue_number": 8, "issue_url": url}
    words = {"waiting_for": text, "platforms": [text], "verdict": "leak"}
    bug = add_bug(context, test, state="needs_fix", mitigated=True, count=1, **links, **words)
    names = ("report.html", "trials/01/log.txt", "image.svg", text.replace("/", "|"))
    files = dict.fromkeys(names, text.encode())
    done = add_investigation(context, bug, result, files=files, platform=text, runner_name=text)
    other = add_bug(context, f"{text}::{text}", state="running")
    live = add_investigation(context, other, trials=[trial], tag=text, runner_name=text, error=text)
    add_investigation(context, other, tag=f"no {text}")
    failure = {"job_name": text, "job_url": url, "branch": text, "log_excerpt": text}
    add(context, Failure(bug_id=bug.id, source=text, job_key="1", commit=text, **failure))
    add(context, Event(bug_id=bug.id, kind="failed", text=text, actor=f"by {text}"))
    devices = [{"name": text, "capacity_bytes": GIB}]
    add_runner(context, text, [text], devices=devices, version=text, investigation_id=live.id)
    add_waiver(context, test, platform=text, reason=text, bug_url=url, path=text, bug_id=bug.id)
    add_delivery(context, text, event=text, reason=text, repository=text, state="ignored")
    return [
        *PAGES[:-1],
        *(f"/bugs/{each.id}" for each in (bug, other)),
        *(f"/investigations/{each.id}" for each in (done, live)),
        f"/investigations/{done.id}/log/trials/01/log.txt",
    ]
