"""Asks the runner's own `--fixer` command, such as a coding agent, for a change."""

import time
from collections.abc import Callable
from pathlib import Path

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.redaction import mask_secrets
from oomedic_worker.investigation.checkout import GitError, copy_commit, git, git_bytes
from oomedic_worker.investigation.copies import Copies
from oomedic_worker.investigation.folders import remove_folder
from oomedic_worker.investigation.processes.environment import known_secrets
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial.launch import Launch, scratch_folder
from oomedic_worker.investigation.trial.log import excerpt
from oomedic_worker.investigation.trial.outcome import describe

_WITH_REPORT = ("/bin/sh", "-c", 'exec "$@" < "$OOMEDIC_REPORT"', "fixer")
_LITTER = "__pycache__/\n.pytest_cache/\n"
# Whatever the user's own git settings are.
_PLAIN_DIFF = ("diff-index", "--cached", "--patch", "--no-renames", "--no-color", "--no-ext-diff")


def run_fixer(
    copies: Copies,
    commit: str,
    report: str,
    runner: Runner,
    log: Path,
    cancelled: Callable[[], bool] | None = None,
) -> bytes:
    """Returns what it changed in a scratch checkout. An InputError quotes none of its output."""
    checkout, secrets = (copies.folder / "fixer").resolve(), known_secrets(runner)
    # It is the owner's command, so it needs no wrapper; and it gets none of the tests' secrets.
    own = runner.model_copy(
        update={"wrapper": (), "pass_env": runner.fixer_env, "fixer_env": runner.pass_env}
    )
    report_file = checkout / ".git/report.md"
    # The GPUs are not locked for it.
    variables = {"OOMEDIC_REPORT": str(report_file), "CUDA_VISIBLE_DEVICES": ""}
    config = Config.model_validate({"tests": {"env": variables}})
    try:
        copy_commit(copies.repository, commit, checkout)
        report_file.write_text(report, errors="replace")
        (checkout / ".git/info/exclude").write_text(_LITTER)
        with scratch_folder(checkout) as scratch:
            launch = Launch(checkout, scratch, config, own, None, cancelled=cancelled)
            seconds = runner.fixer_minutes * 60
            status = launch.set_up([*_WITH_REPORT, *runner.fixer], seconds, time.time()).status
            log.write_bytes(excerpt(launch.output, secrets))
        if status is None:
            raise InputError(f"the fixer took over {runner.fixer_minutes:g} minutes")
        if status:
            raise InputError(f"the fixer {describe(status)}")
        git(checkout, "add", "--all")
        diff = git_bytes(checkout, *_PLAIN_DIFF, commit)
    except GitError:
        raise InputError("the fixer left no checkout that git can read") from None
    finally:
        remove_folder(checkout)
    added = "\n".join(line for line in diff.decode(errors="replace").split("\n") if line[:1] == "+")
    if mask_secrets(added, secrets) != mask_secrets(added) or any(
        secret in added for secret in secrets if len(secret) >= 8
    ):
        raise InputError("the fixer's change holds a secret")
    return diff
