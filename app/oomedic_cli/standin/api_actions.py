"""The API for GitHub Actions. Nothing runs here: a dispatched run waits for `finish_run`."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from ruamel.yaml import YAML

from oomedic_cli.standin import shapes
from oomedic_cli.standin.bare import GitError
from oomedic_cli.standin.routing import Call, Routes
from oomedic_cli.standin.server import Rejection, Response, answer, not_found
from oomedic_cli.standin.state import Artifact, Job, Run

routes = Routes()
_T = TypeVar("_T", Run, Job, Artifact)
_INPUT_CHARACTERS = 65_535


def _find(call: Call, number: str, within: Callable[[Run], list[_T]]) -> _T:
    for run in call.repo.runs:
        for item in within(run):
            if item.id == int(number):
                return item
    raise not_found()


def _run(call: Call, number: str) -> Run:
    return _find(call, number, lambda run: [run])


def _matches(run: Run, query: dict[str, str]) -> bool:
    facts = {
        "branch": (run.head_branch,),
        "event": (run.event,),
        "actor": (run.actor,),
        "head_sha": (run.head_sha,),
        "status": (run.status, run.conclusion),
    }
    if "created" in query:
        since = datetime.fromisoformat(query["created"].lstrip(">="))
        if run.created_at.timestamp() < since.timestamp():
            return False
    return all(query[name] in values for name, values in facts.items() if name in query)


@routes.repo("GET", "/actions/runs", "actions")
@routes.repo("GET", "/actions/workflows/{workflow}/runs", "actions")
def _list_runs(call: Call, workflow: str | None = None) -> Response:
    runs = [
        run
        for run in reversed(call.repo.runs)
        if workflow in (None, run.workflow, str(shapes.id_of(run.workflow)))
    ]
    if workflow and not runs:
        _workflow(call, workflow, call.repo.default_branch)
    found = [run for run in runs if _matches(run, call.request.query)]
    return call.page(found[:1000], lambda run: shapes.run(call.repo, run), "workflow_runs")


@routes.repo("GET", "/actions/runs/{number#}", "actions")
def _read_run(call: Call, number: str) -> Response:
    return answer(shapes.run(call.repo, _run(call, number)))


@routes.repo("POST", "/actions/runs/{number#}/cancel", "actions")
def _cancel(call: Call, number: str) -> Response:
    run = _run(call, number)
    if run.status == "completed":
        raise Rejection(409, "Cannot cancel a workflow run that is completed.")
    call.repo.finish_run(run, "cancelled")
    return answer({}, 202)


@routes.repo("GET", "/actions/runs/{number#}/jobs", "actions")
def _list_jobs(call: Call, number: str) -> Response:
    run, every = _run(call, number), call.request.query.get("filter") == "all"
    jobs = [job for job in run.jobs if every or job.attempt == run.attempt]
    return call.page(jobs, lambda job: shapes.job(call.repo, job), "jobs")


@routes.repo("GET", "/actions/jobs/{number#}", "actions")
def _read_job(call: Call, number: str) -> Response:
    return answer(shapes.job(call.repo, _find(call, number, lambda run: run.jobs)))


@routes.repo("GET", "/actions/jobs/{number#}/logs", "actions")
def _log(call: Call, number: str) -> Response:
    job = _find(call, number, lambda run: run.jobs)
    if not call.login:
        raise Rejection(403, "Must have admin rights to Repository.")
    if job.expired:
        raise Rejection(410, "Gone")
    if job.log is None or job.log_after > 0:
        job.log_after -= 1
        raise not_found()
    return call.hub.redirect_to(job.log)


@routes.repo("GET", "/actions/runs/{number#}/artifacts", "actions")
def _list_artifacts(call: Call, number: str) -> Response:
    def shape(artifact: Artifact) -> shapes.Json:
        url = f"{call.repo.api_url}/actions/artifacts/{artifact.id}"
        return dict.fromkeys(("created_at", "updated_at", "expires_at")) | {
            "id": artifact.id,
            "node_id": f"A_{artifact.id}",
            "name": artifact.name,
            "size_in_bytes": artifact.path.stat().st_size,
            "url": url,
            "archive_download_url": f"{url}/zip",
            "expired": artifact.expired,
            "digest": artifact.digest,
        }

    return call.page(_run(call, number).artifacts, shape, "artifacts")


@routes.repo("GET", "/actions/artifacts/{number#}/zip", "actions")
def _artifact(call: Call, number: str) -> Response:
    artifact = _find(call, number, lambda run: run.artifacts)
    if artifact.expired:
        raise Rejection(410, "Artifact has expired")
    return call.hub.redirect_to(artifact.path)


def _workflow(call: Call, name: str, branch: str) -> Any:
    try:
        return YAML(typ="safe").load(call.repo.read(f".github/workflows/{name}", branch))
    except GitError:
        raise not_found() from None


def _check_inputs(declared: dict[str, Any], inputs: dict[str, str]) -> None:
    if unknown := sorted(inputs.keys() - declared.keys()):
        raise Rejection(422, f"Unexpected inputs provided: {unknown}")
    for name, about in declared.items():
        if about.get("required") and not inputs.get(name, about.get("default")):
            raise Rejection(422, f"Required input '{name}' not provided")
    if sum(map(len, inputs.values())) > _INPUT_CHARACTERS:
        raise Rejection(422, "inputs are too large.")


@routes.repo("POST", "/actions/workflows/{file}/dispatches", "actions")
def _dispatch(call: Call, file: str) -> Response:
    repo, body = call.repo, call.request.json
    _workflow(call, file, repo.default_branch)
    sha = repo.bare.resolve(f"refs/heads/{body['ref']}")
    if sha is None:
        raise Rejection(422, f"No ref found for: {body['ref']}")
    workflow = _workflow(call, file, sha)
    if "workflow_dispatch" not in workflow.get("on", ()):
        raise Rejection(422, "Workflow does not have 'workflow_dispatch' trigger")
    trigger = workflow["on"]["workflow_dispatch"] if isinstance(workflow["on"], dict) else None
    inputs = body.get("inputs", {})
    _check_inputs((trigger or {}).get("inputs", {}), inputs)
    title = workflow.get("run-name", workflow.get("name", file))
    title = re.sub(r"\${{\s*inputs\.(\w+)\s*}}", lambda found: inputs.get(found[1], ""), title)
    run = Run(
        call.hub.next_id(), file, title, "workflow_dispatch", call.login, sha, body["ref"], repo
    )
    run.inputs = inputs
    repo.runs.append(run)
    if not body.get("return_run_details") or call.request.path.startswith("/api/v3"):
        return Response(204)
    shape = shapes.run(repo, run)
    return answer(
        {"workflow_run_id": run.id, "run_url": shape["url"], "html_url": shape["html_url"]}
    )
