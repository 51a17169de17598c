"""Real trials print and raise made-up secrets of no known shape, and GitHub is sent none."""

import base64
import io
import json
import subprocess
import sys
import zipfile

import pytest

from oomedic.errors import InputError
from oomedic_cli.demo.sample import own_environment
from oomedic_service.github.workflow import ARTIFACT_NAME, WORKFLOW_PATH, render_workflow
from oomedic_service.store.evidence import read_evidence
from oomedic_service.store.models import Failure, Investigation
from oomedic_worker.tasks.actions.sealing import new_key, recipient_of, seal, unseal
from support.github import standin
from support.intake import OOM, failure_log
from support.pocket_project import LOGPROBS, LONG, SMALL, TESTS, Project
from support.publishing import ON_ACTIONS, Publisher, zipped
from support.stacks import REPOSITORY, fields, open_context

# The code under test spells each backwards, so that none is in the repository.
PRINTED, RAISED, ARGUMENT, PASSED, BUILT, IN_CI = SECRETS = [
    f"quince{word}marmalade" for word in ("one", "two", "three", "four", "five", "six")
]
CHATTER = f"""
def pytest_runtest_call(item):
    import os, subprocess

    print({{"prompt": "{PRINTED[::-1]}"[::-1]}}, os.environ["PHRASE"])
    if item.name == "test_small_model":
        subprocess.run(["false", "--with", "{ARGUMENT[::-1]}"[::-1]], check=True)
    if item.name == "test_logprobs":
        assert os.environ["PHRASE"] * 3 == ""
"""


def chatty_project(folder):
    project = Project(folder)
    project.make_greedy()
    project.append("tests/conftest.py", CHATTER)
    project.change("pocketllm/gpu.py", 'is free."', f'is free. " + "{RAISED[::-1]}"[::-1]')
    return project


def run_workflow(watch, folder, *flags):
    """Does what the dispatched job does. Returns its log and its artifact."""
    run = [each for each in watch.repo.runs if each.event == "workflow_dispatch"][-1]
    out = folder / str(run.id) / "result"
    (event := folder / "event.json").write_text(json.dumps({"inputs": run.inputs}))
    job = ("--repo", watch.repo.bare.path, "--out", out)
    runner = ("--memory-limit", "4GiB", "--pass-env", "PHRASE", *flags)
    done = subprocess.run(
        [sys.executable, "-m", "oomedic_cli", "investigate", *job, *runner],
        env=own_environment() | {"PHRASE": PASSED, "GITHUB_EVENT_PATH": str(event)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    files = {str(it.relative_to(out)): it.read_bytes() for it in out.rglob("*") if it.is_file()}
    artifact = zipped(files | {"runner.log": done.stdout})
    conclusion = "failure" if done.returncode else "success"
    watch.repo.finish_run(run, conclusion, {ARTIFACT_NAME: artifact})
    watch.settle(skip_waits=2, strict=False)
    with zipfile.ZipFile(io.BytesIO(artifact)) as archive:
        return [archive.read(name) for name in archive.namelist()]


def received(watch):
    """Every request's body, every blob in one, and every git object."""
    bodies = [each.request for each in watch.hub.exchanges]
    blobs = (it for it in watch.hub.exchanges if it.path.endswith("/git/blobs") and it.request)
    bodies += [base64.b64decode(json.loads(each.request)["content"]) for each in blobs]
    objects = ["git", "-C", watch.repo.bare.path, "cat-file", "--batch", "--batch-all-objects"]
    return [*bodies, subprocess.run(objects, capture_output=True, check=True).stdout]


def test_github_is_sent_nothing_that_a_test_printed_raised_or_was_given(tmp_path):
    with standin(tmp_path) as hub:
        repo = hub.add_repository(REPOSITORY, chatty_project(tmp_path).path)
        settings = fields(hub.environment()) | {"public_url": "https://oomedic.example"}
        with open_context(tmp_path / "home", **settings) as context:
            watch, uploaded = Publisher(hub, repo, context, None), []
            repo.push({WORKFLOW_PATH: render_workflow()})
            watch.configure(f"{ON_ACTIONS}[search]\npasses = 1\n")
            for test in (LONG, SMALL, LOGPROBS):
                repo.finish_job(failure_log(test, error=f"{OOM} {IN_CI}"))
                watch.settle()
                uploaded += run_workflow(watch, tmp_path)
            proposal = watch.propose({TESTS: repo.read(TESTS) + b"\n"})
            watch.say(proposal.number, f"/oomedic verify {LONG}")
            uploaded += run_workflow(watch, tmp_path, "--setup", f"sh -c 'echo {BUILT}; exit 1'")

            sent = b"".join([*received(watch), *uploaded]).decode(errors="replace")
            assert "quince" not in sent and "marmalade" not in sent

            [pull, _], issues = repo.pulls, repo.issues
            assert "CUDA out of memory. Tried to allocate" in pull.body
            assert "https://oomedic.example/investigations/1" in pull.body
            assert "CalledProcessError" in issues[0].body and len(issues) == 2
            assert "could not investigate" in watch.replies(proposal.number)[-1]
            assert b"snapshot.pickle" in received(watch)[-1], "the evidence branch was searched"
            with context.session() as session:
                log = read_evidence(session, 1, "trials/01/log.txt").decode()
                subprocess_error = session.get(Investigation, 2).result["trials"][0]["reason"]
            assert PRINTED in log and RAISED in log and ARGUMENT in subprocess_error
            assert BUILT in watch.rows(Investigation)[-1].error


def test_a_jobs_link_is_published_without_its_token(watch):
    watch.fail(LONG)
    with watch.context.transaction() as session:
        session.get_one(Failure, 1).job_url = f"https://ci.example/job/7?pass={IN_CI}"
    watch.finish()
    assert "https://ci.example/job/7" in watch.repo.pulls[0].body
    assert IN_CI.encode() not in b"".join(received(watch))


@pytest.mark.parametrize(
    "harm", [lambda it: it[:-1], lambda it: it[:40] + b"x" + it[40:], lambda it: it[:5], None]
)
def test_only_its_own_key_opens_a_whole_artifact(tmp_path, harm):
    key, sealed, archive = new_key(), tmp_path / "sealed", tmp_path / "archive"
    (tmp_path / "log").write_text(PRINTED)
    seal({"runner.log": tmp_path / "log"}, recipient_of(key).seal_for, sealed)
    unseal(sealed, key, archive)
    assert zipfile.Path(archive, "runner.log").read_text() == PRINTED
    assert b"runner.log" not in sealed.read_bytes()

    if harm:
        sealed.write_bytes(harm(sealed.read_bytes()))
    with pytest.raises(InputError, match="damaged, or was sealed for another"):
        unseal(sealed, key if harm else new_key(), archive)
