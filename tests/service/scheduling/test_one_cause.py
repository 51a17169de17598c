"""Failures with one cause, through the whole service and real trials."""

from contextlib import contextmanager

from oomedic_service.bugs.actions import retry
from oomedic_service.store.models import Bug, Investigation, TrialRow
from oomedic_service.store.results import load_result
from support.github import standin
from support.pocket_project import ENGINE, LOGPROBS, SAMPLER, TESTS, WAIVES, Project
from support.publishing import Publisher
from support.stacks import REPOSITORY, fields, open_context

FILE = "test_generation.py"
PARAMETERS = """
import pytest
from pocketllm import gpu


@pytest.mark.parametrize("extra", [1, 2, 3, 4, 5, 400])
def test_extra(extra):
    kv_cache_config = KvCacheConfig(free_gpu_memory_fraction=0.95)
    with LLM("pocket-600m", kv_cache_config=kv_cache_config) as llm, gpu.tensor(extra << 20):
        llm.generate(16)
"""
FUNCTION = """

def test_{number}():
    with LLM("pocket-600m", kv_cache_config=KvCacheConfig(free_gpu_memory_fraction=0.7)) as llm:
        llm.generate(16)
"""


@contextmanager
def service(folder, project):
    with standin(folder) as hub:
        repo = hub.add_repository(REPOSITORY, project.path)
        with open_context(
            folder / "home", **fields(hub.environment()), memory_limit="4GiB"
        ) as context:
            watch = Publisher(hub, repo, context, None)
            watch.runner("gpu")
            yield watch


def work(watch):
    watch.settle("investigate", "sync_waivers", "rebuild", skip_waits=5)


def kinds(watch):
    return [each.kind for each in watch.rows(Investigation, state="done")]


def test_parameters_that_fail_on_one_line_end_in_one_pull_request(tmp_path):
    project = Project(tmp_path)
    project.append(TESTS, PARAMETERS.replace(", 400]", "]"))
    tests = [f"{FILE}::test_extra[{extra}]" for extra in range(1, 6)]
    for test in tests[:2]:
        project.waive(test)
    with service(tmp_path, project) as watch:
        for test in tests:
            watch.fail(test, name=test)
        work(watch)

        [pull] = watch.repo.threads
        assert kinds(watch) == ["repair", "join"] and len(watch.rows(TrialRow)) <= 12
        assert watch.repo.pulls and not pull.draft and all(test in pull.body for test in tests)
        assert b"test_extra" not in watch.repo.read(WAIVES, pull.head)
        assert {(bug.state, bug.pr_number) for bug in watch.rows(Bug)} == {("in_review", 1)}

        watch.repo.merge(pull.number)
        work(watch)
        assert {(bug.state, bug.given_back) for bug in watch.rows(Bug)} == {("fixed", True)}
        assert kinds(watch) == ["repair", "join"]


def test_a_later_failure_joins_and_a_hungrier_one_takes_the_pull_request_over(tmp_path):
    project = Project(tmp_path)
    project.append(TESTS, PARAMETERS.replace("3, 4, 5, ", ""))
    with service(tmp_path, project) as watch:
        for extra, expected in ((2, ["repair"]), (1, ["join"]), (400, ["join", "repair", "join"])):
            before = len(kinds(watch))
            watch.fail(f"{FILE}::test_extra[{extra}]")
            work(watch)
            [pull] = watch.repo.threads
            assert sorted(kinds(watch)[before:]) == sorted(expected)
            assert f"test_extra[{extra}]" in pull.body

        assert not pull.draft and "2 more with the same cause" in pull.body
        assert [(bug.lead_id, bug.state) for bug in watch.rows(Bug)] == [
            (3, "in_review"),
            (3, "in_review"),
            (None, "in_review"),
        ]


def test_a_commit_that_breaks_seven_tests_is_looked_for_once_and_makes_one_thread(tmp_path):
    project = Project(tmp_path)
    project.append(TESTS, "".join(FUNCTION.format(number=number) for number in range(7)))
    tests = [f"{FILE}::test_{number}" for number in range(7)]
    with service(tmp_path, project) as watch:
        watch.repo.finish_job("", conclusion="success")
        project.append(ENGINE, "# Innocent.\nSPARE = 1\n")
        guilty = project.change(ENGINE, "350 * MIB", "1000 * MIB")
        watch.repo.push_from(project.path)
        watch.fail(*tests)
        work(watch)

        [thread] = watch.repo.threads
        assert kinds(watch) == ["repair", "join"]
        assert guilty[:9] in thread.body and all(test in thread.body for test in tests)
        assert len({bug.lead_id or bug.id for bug in watch.rows(Bug)}) == 1

        watch.repo.merge(thread.number)
        work(watch)
        assert {(bug.state, bug.mitigated) for bug in watch.rows(Bug)} == {("fixed", False)}


def test_a_baseline_and_a_bisection_serve_again_until_a_package_changes(tmp_path, monkeypatch):
    installed = tmp_path / "packages" / "torch-2.13.0.dist-info"
    installed.mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(installed.parent))
    project = Project(tmp_path)
    project.append(TESTS, FUNCTION.format(number=0))
    project.append(".oomedic.toml", "[search]\nfixes = false\npasses = 1\n")
    test = f"{FILE}::test_0"

    def older_commits_run():
        work(watch)
        last = watch.rows(Investigation)[-1]
        with watch.context.session() as session:
            result = load_result(session.get(Investigation, last.id))
        assert (result.verdict, result.culprit.commit) == ("regression", guilty)
        older = [trial for trial in result.trials if trial.commit != result.commit]
        assert {trial.purpose for trial in older} == {"last_green", "bisect"}
        with watch.context.transaction() as session:
            retry(session, session.get(Bug, last.bug_id), "maintainer")
        return [not trial.reused and trial.seconds > 0 for trial in older]

    with service(tmp_path, project) as watch:
        watch.repo.finish_job("", conclusion="success")
        guilty = project.change(ENGINE, "350 * MIB", "1000 * MIB")
        project.append(ENGINE, "SPARE = 1\n")
        watch.repo.push_from(project.path)
        watch.fail(test)
        assert all(older_commits_run())

        for number in range(4):
            project.append(ENGINE, f"LATER_{number} = 1\n")
        watch.repo.push_from(project.path)
        assert not any(older_commits_run())
        assert "run earlier" in watch.repo.threads[0].body

        installed.rename(installed.with_name("torch-2.14.0.dist-info"))
        assert all(older_commits_run())


def test_a_persons_fix_of_a_mitigated_leak_pays_the_debt(tmp_path):
    project = Project(tmp_path)
    mended = (project.path / SAMPLER).read_text()
    project.make_leak()
    project.append(".oomedic.toml", "[search]\nfixes = false\n")
    with service(tmp_path, project) as watch:
        watch.fail(LOGPROBS)
        work(watch)
        watch.repo.merge(1)
        work(watch)
        assert (watch.bug(LOGPROBS).mitigated, kinds(watch)) == (True, ["repair"])

        watch.repo.push({SAMPLER: mended})
        work(watch)
        bug = watch.bug(LOGPROBS)
        assert (bug.state, bug.mitigated, kinds(watch)) == ("fixed", False, ["repair", "verify"])
