"""A Jenkins or a Buildkite on loopback that serves what a test gives it, and their webhooks."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import zip_longest
from urllib.parse import parse_qsl, urlsplit

from support.stacks import API_SECRET, REPOSITORY

BUILDS = "/v2/organizations/acme/pipelines/engine/builds"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.requests.append((path, self.headers.get("Authorization")))
        page = self.server.pages.get(path, 404)
        if callable(page):
            page = page(dict(parse_qsl(urlsplit(self.path).query)))
        status, headers = page if isinstance(page, tuple) else (200, {})
        body = page if isinstance(page, str) else json.dumps(page)
        self.send_response(page if isinstance(page, int) else status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def ci_server(tls=None):
    """`pages` maps a path to text, JSON, a status, a status with headers, or a function that
    makes one from the query.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.pages, server.requests = {}, []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def jenkins_hook(commit, branch="origin/main", **build):
    scm = {"url": f"git@github.example:{REPOSITORY}.git", "branch": branch, "commit": commit}
    usual = {"phase": "FINALIZED", "status": "UNSTABLE", "number": 12, "url": "job/nightly/12/"}
    return {"name": "nightly", "url": "job/nightly/", "build": usual | {"scm": scm} | build}


def buildkite_hook(commit, host="https://buildkite.example", job=(), **build):
    failed = {"id": "0190-ab", "name": "Models", "state": "failed", "exit_status": 1}
    return {
        "event": "job.finished",
        "job": failed | {"agent_query_rules": ["queue=gpu_4"]} | dict(job),
        "build": {"url": f"{host}{BUILDS}/7", "commit": commit, "branch": "main"} | build,
        "pipeline": {"repository": f"https://github.example/{REPOSITORY}.git"},
    }


def buildkite_builds(builds):
    """The list of builds, newest first, in Buildkite's pages."""

    def page(query):
        size = min(int(query.get("per_page", 30)), 100)
        listed = [
            it for it in builds if it.get("finished_at", "9") >= query.get("finished_from", "")
        ]
        return listed[(int(query.get("page", 1)) - 1) * size :][:size]

    return page


def git_checkout(commit, repository=REPOSITORY, branch="origin/main"):
    """The git plugin's record of one checkout."""
    return {
        "_class": "hudson.plugins.git.util.BuildData",
        "remoteUrls": [f"https://git.example/{repository}.git"],
        "lastBuiltRevision": {"SHA1": commit, "branch": [{"name": branch}]},
    }


def pipeline_hook(**build):
    """The Notification plugin finds no checkout on a Pipeline's job."""
    return jenkins_hook(None, scm={"changes": [], "culprits": []}, **build)


def pipeline_build(actions, branches, *, failed=(), suites=None):
    """The pages of a Pipeline whose parallel branches each run one script, with these logs."""
    build, flow = "/job/nightly/12", "org.jenkinsci.plugins.workflow.cps.nodes"
    nodes, pages = [{"_class": f"{flow}.StepStartNode", "id": "3", "parents": ["2"]}], {}
    for number, (name, log) in enumerate(branches.items()):
        start, script = str(10 + number), str(20 + number)
        opening = {"_class": f"{flow}.StepStartNode", "displayName": f"Branch: {name}"}
        step = {"_class": f"{flow}.StepAtomNode", "displayName": "Shell Script"}
        nodes.append(opening | {"id": start, "parents": ["3"], "iconColor": "blue"})
        colour = "red" if name in failed else "blue"
        nodes.append(step | {"id": script, "parents": [start], "iconColor": colour})
        pages[f"{build}/execution/node/{script}/log/logText/progressiveText"] = log
    # The console has the branches' lines as they came, with nothing to tell them apart.
    turns = zip_longest(*(log.splitlines() for log in branches.values()))
    console = [
        "[Pipeline] parallel",
        *(f"[Pipeline] {{ (Branch: {name})" for name in branches),
        *(line for turn in turns for line in turn if line is not None),
        "[Pipeline] // parallel",
    ]
    pages[f"{build}/consoleText"] = "\n".join(console)
    pages[f"{build}/testReport/api/json"] = {"suites": suites} if suites else 404
    pages[f"{build}/api/json"] = lambda query: {
        "actions": [{}, *([{"nodes": nodes}] if "nodes" in query["tree"] else actions)]
    }
    return pages


def ci_settings(server):
    jenkins = {"jenkins_url": server.url, "jenkins_user": "bot", "jenkins_token": "reads-jenkins"}
    buildkite = {"buildkite_api_url": server.url, "buildkite_token": "reads-buildkite"}
    return {"jenkins_secret": API_SECRET, "buildkite_secret": API_SECRET} | jenkins | buildkite


def send(watch, route, body):
    """Returns the delivery, triaged."""
    headers = {"Authorization": f"Bearer {API_SECRET}", "X-Buildkite-Token": API_SECRET}
    assert watch.client.post(route, json=body, headers=headers).status_code == 202
    return watch.last()
