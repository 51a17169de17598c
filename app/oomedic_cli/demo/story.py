"""The demo from start to end. Nothing in it is canned: it only plays CI, and watches."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.markdown import Markdown
from rich.syntax import Syntax

from oomedic.errors import OomedicError
from oomedic.records.commit import short_sha
from oomedic.sizes import exact_size, format_size
from oomedic_cli.demo import sample as samples
from oomedic_cli.demo.stage import Stage, open_stage
from oomedic_cli.demo.watching import watch
from oomedic_cli.output import out, print_json, progress
from oomedic_cli.standin import Repository, StandIn
from oomedic_service.web import sign_in_link

_STAND_INS = f"""\
Two things stand in for the real ones; the rest is the product at work.
  GitHub   a local HTTP server on a real git repository. Nothing leaves this machine.
  The GPU  a {format_size(samples.MEMORY_LIMIT_BYTES)} limit on process memory, which the kernel \
enforces. The sample engine words
           its errors as CUDA does, and never touches its buffers, so it takes little RAM.
"""
_REPOSITORY = "demo/pocketllm"
_BUGS = (samples.GREEDY_TEST, samples.LEAKING_TEST)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_demo(port: int, *, once: bool, as_json: bool) -> None:
    progress.print(_STAND_INS)
    device = ["--memory-limit", exact_size(samples.MEMORY_LIMIT_BYTES)]
    with demo_folder() as folder:
        say("Starting the GitHub stand-in, the service and a worker")
        with (
            StandIn(folder / "github") as hub,
            open_stage(folder, hub, port, repository=_REPOSITORY, device=device) as stage,
        ):
            show(_play(folder, hub, stage), stage, once=once, as_json=as_json)


@contextmanager
def demo_folder() -> Iterator[Path]:
    """Sets this process up for a demo, and yields the folder that holds all that it makes."""
    environment = samples.own_environment()
    os.environ.clear()
    os.environ |= environment
    for number in _STOP_SIGNALS:
        signal.signal(number, _stop)
    with tempfile.TemporaryDirectory(prefix="oomedic-demo-") as name:
        # What the service and its trials leave in their own temporary folders goes with this one.
        os.environ["TMPDIR"] = name
        yield Path(name)


def show(pulls: list[dict[str, Any]], stage: Stage, *, once: bool, as_json: bool) -> None:
    if as_json:
        print_json({"pull_requests": pulls})
    else:
        for pull in pulls:
            _print(pull, linked=not once)
    sys.stdout.flush()
    if not once:
        _stay(stage)


def _stop(number: int, _frame: object) -> None:
    # A second Ctrl-C must not cut the cleaning up short.
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def say(step: str) -> None:
    progress.print(f"\N{BULLET} {step}", style="bold")


def _play(folder: Path, hub: StandIn, stage: Stage) -> list[dict[str, Any]]:
    say(f"Building {_REPOSITORY}, and running its CI at the first commit and at a later one")
    sample = samples.build_sample(folder / "pocketllm")
    repository = hub.add_repository(_REPOSITORY, sample.path)
    _run_ci(sample, repository, sample.green, send=False)
    stage.await_service()
    _run_ci(sample, repository, sample.failed, send=True)
    return pull_requests(stage, repository, len(_BUGS))


def pull_requests(stage: Stage, repository: Repository, expected: int) -> list[dict[str, Any]]:
    """Shows the trials as they end, and returns the pull requests once they are open."""
    say("The failed job's signed webhook is in. The service reads its log, and trials start")
    with progress.status("Waiting for the next trial"):
        bugs = watch(stage, expected)
    progress.print()
    pulls = {pull.number: pull for pull in repository.pulls}
    return [
        {
            "title": pull.title,
            "body": pull.body,
            "draft": pull.draft,
            "diff": repository.diff(pull.number),
            "verdict": bug.verdict,
            "test": bug.test,
            "url": pull.html_url,
        }
        for bug in sorted(bugs, key=lambda bug: bug.pr_draft)
        if bug.pr_number and (pull := pulls[bug.pr_number])
    ]


def _run_ci(sample: samples.Sample, repository: Repository, commit: str, *, send: bool) -> None:
    run = sample.run_ci(commit=commit)
    ran_out = run.stdout.count("OutOfMemoryError: CUDA out of memory")
    if bool(run.returncode) != (commit == sample.failed) or (run.returncode and not ran_out):
        raise OomedicError(
            "the sample's tests did not end as they do where the kernel enforces RLIMIT_DATA and "
            f"allows overcommit (some sandboxes do not). Their log:\n{run.stdout[-3000:]}"
        )
    report_job(repository, run, commit, send=send)


def report_job(
    repository: Repository, run: subprocess.CompletedProcess[str], commit: str, *, send: bool
) -> None:
    """Records a CI job with its real log, and with `send` delivers its webhook."""
    progress.print(f"   {short_sha(commit)}: {run.stdout.strip().splitlines()[-1].strip('= ')}")
    conclusion = "failure" if run.returncode else "success"
    job = repository.finish_job(
        run.stdout, labels=samples.LABELS, conclusion=conclusion, commit=commit, send=send
    )
    if send and (status := job.delivery.status_code) != 202:
        raise OomedicError(f"the service answered the webhook with {status}")


def _print(pull: dict[str, Any], *, linked: bool) -> None:
    out.rule("Draft pull request" if pull["draft"] else "Pull request")
    out.print(pull["title"], style="bold")
    if linked:
        out.print(pull["url"])
    # A terminal cannot unfold.
    body = re.sub(r"(?s)<details>.*?</details>", "", pull["body"])
    out.print(Markdown(body, hyperlinks=True), soft_wrap=False, width=min(out.width, 110))
    out.print()
    out.print(Syntax(pull["diff"], "diff", theme="ansi_dark"))


def _stay(stage: Stage) -> None:
    progress.print(f"\nDashboard: {sign_in_link(stage.url, stage.token)}", style="bold")
    progress.print(f"The link signs you in; later, use the token {stage.token}")
    progress.print("Ctrl-C stops everything, and removes what the demo made.")
    # From here on, being stopped is how the demo is meant to end.
    with suppress(SystemExit):
        while True:
            stage.check()
            time.sleep(0.5)
