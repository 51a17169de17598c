"""The backlog, `verify` and a fork, from the request to GitHub, with real trials."""

import os
import sys
from pathlib import Path

import pytest

from oomedic_service.bugs import backlog
from oomedic_service.store.models import Investigation, TrialRow, WaiverRow
from support.draining import drain
from support.intake import watching
from support.pocket_project import ENGINE, LONG, TESTS, WAIVES, Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    project = Project(tmp_path)
    project.make_greedy()
    project.waive(LONG)
    return project


def _watching(project):
    return watching(project.path.parent, source=project.path, memory_limit="4GiB")


def test_a_waived_test_that_was_fixed_since_is_only_unwaived(project):
    project.change(TESTS, "=0.95)", "=0.7)")
    with _watching(project) as watch:
        watch.run("tend_backlog", "sync_waivers")
        with watch.context.transaction() as session:
            backlog.rerun(
                session, session.query(WaiverRow).filter_by(test=LONG).one(), "maintainer"
            )
        drain(watch.context)

        [pull] = watch.repo.pulls
        assert (watch.bug(LONG).verdict, pull.draft) == ("already_fixed", False)
        assert watch.repo.git("diff", "--name-only", f"main...{pull.head}") == WAIVES
        watch.repo.merge(pull.number)
        drain(watch.context)
        assert (watch.bug(LONG).state, watch.rows(WaiverRow, test=LONG)) == ("fixed", [])


def test_verify_answers_a_lowered_fraction_on_its_pull_request(project):
    with _watching(project) as watch:
        lowered = watch.repo.read(TESTS).replace(b"=0.95)", b"=0.7)")
        unwaived = watch.repo.read(WAIVES, project.green)
        pull = watch.propose({TESTS: lowered, WAIVES: unwaived})
        watch.say(pull.number, "/oomedic verify")
        drain(watch.context)

        assert [each.verdict for each in watch.rows(Investigation)] == ["tuning_only"]
        assert "free_gpu_memory_fraction" in watch.replies(pull.number)[-1]
        assert watch.repo.pulls == [pull]


def test_a_forks_regression_is_not_bisected_through_commits_that_nobody_approved(project):
    project.change(TESTS, "=0.95)", "=0.7)")
    with _watching(project) as watch:
        engine = watch.repo.read(ENGINE)
        pull = watch.propose({ENGINE: engine + b"UNREAD = True\n"}, fork=True)
        head = pull.source.push({ENGINE: engine.replace(b"1200 *", b"4200 *")}, branch="change")
        watch.fail(LONG, pull=pull)
        watch.say(pull.number, f"/oomedic approve {head}")
        drain(watch.context)

        assert watch.bug(LONG).verdict == "regression"
        assert {trial.commit for trial in watch.rows(TrialRow)} == {head, watch.repo.tip()}
        assert watch.repo.pulls == [pull]
