import gzip

import pytest

from oomedic_service.store.models import Bug, Failure, Investigation
from support.intake import OOM, OTHER_TEST, TEST, failure_log, watching


def test_an_oom_opens_a_bug_and_queues_its_investigation(any_watch):
    watch = any_watch
    green = watch.repo.finish_job("1 passed", conclusion="success").run.head_sha
    failed = watch.repo.push({"engine.py": "size = 2"})

    delivery = watch.fail(labels=("self-hosted", "Linux", "GPU", "h100"))

    assert (delivery.state, delivery.decision) == ("acted", "opened")
    bug = watch.bug()
    assert (bug.state, bug.count) == ("waiting", 1)
    assert bug.waiting_for == (
        "A runner tagged gpu,h100. Start one: oomedic worker --tag gpu --tag h100"
    )
    [investigation] = watch.queued()
    job = investigation.job
    assert (job["test"], job["commit"], job["failed"], job["good"]) == (TEST, "main", failed, green)
    assert job["config"]["tests"]["root"] == "tests"
    assert [work.queue for work in watch.asked("investigate")] == ["tags:gpu,h100"]
    assert watch.rows(Failure)[0].finding["requested_bytes"] == 2 * 2**30


@pytest.mark.parametrize(
    ("log", "decision"),
    [
        (failure_log(error="AssertionError: 0.61 < 0.7"), "no_oom"),
        ("", "no_oom"),
        (f"python train.py\n{OOM}\n", "no_test"),
        (failure_log("../../elsewhere/test_x.py::test_x"), "no_test"),
    ],
    ids=["assertion", "empty", "script", "outside"],
)
def test_a_failure_that_is_no_tests_oom_is_ignored_with_its_reason(watch, log, decision):
    watch.repo.finish_job(log)
    delivery = watch.last()
    assert (delivery.state, delivery.decision) == ("ignored", decision)
    assert not watch.rows(Bug)


def test_each_test_of_a_log_gets_its_own_bug(watch):
    watch.fail(TEST, OTHER_TEST)
    assert [bug.test for bug in watch.rows(Bug)] == [TEST, OTHER_TEST]
    assert [each.job["after"] for each in watch.queued()] == [[], [TEST]]


def test_one_test_is_one_bug_from_whichever_folder_it_ran(watch):
    watch.fail(f"tests/{TEST}", f"tests/{OTHER_TEST}")
    assert watch.fail(TEST).decision == "counted"
    assert watch.bug().count == 2
    assert [each.job["after"] for each in watch.queued()] == [[], [TEST]]


def test_a_replay_under_a_new_id_is_not_counted(watch):
    job = watch.repo.finish_job(failure_log())
    assert watch.deliver(job.delivery, **{"x-github-delivery": "another"}) == 202
    assert watch.last().decision == "duplicate"
    assert watch.bug().count == 1


def test_the_last_green_commit_is_where_this_job_passed(watch):
    repo = watch.repo
    repo.finish_job("", conclusion="success")
    green = repo.push({"a": "1"})
    repo.finish_job("", name="lint", run=repo.finish_job("", conclusion="success").run)
    repo.push({"a": "2"})
    skipped = repo.finish_job("", name="lint", conclusion="success").run
    repo.finish_job("", conclusion="skipped", run=skipped)
    failed = repo.push({"a": "3"})
    repo.finish_job("", conclusion="success")
    repo.push({"a": "4"})
    repo.finish_job("", conclusion="success")
    repo.finish_job("", conclusion="success", workflow="other.yml", commit=skipped.head_sha)

    watch.fail(commit=failed)

    assert watch.queued()[0].job["good"] == green


def test_the_config_is_the_default_branchs_and_brings_its_own_log_rules(watch):
    watch.configure('[[log_rules]]\nkind = "device"\npattern = "arena exhausted"\n')
    pull = watch.propose({".oomedic.toml": '[tests]\ncommand = ["something-else"]\n'})
    watch.repo.finish_job(failure_log(error="RuntimeError: arena exhausted"), pull=pull)
    watch.settle()
    assert watch.queued()[0].job["config"]["tests"]["command"] == ["python", "-m", "pytest"]


def test_a_broken_config_holds_the_bug_until_it_is_mended(watch):
    watch.configure("[servise]\n")
    push = watch.last()
    assert push.decision == "updated" and "did you mean 'service'" in push.reason
    assert "did you mean 'service'" in watch.fail().reason
    watch.configure("")
    assert len(watch.queued()) == 1

    watch.configure("[servise]\n")
    watch.fail(OTHER_TEST)
    assert "did you mean 'service'" in watch.bug(OTHER_TEST).waiting_for
    assert len(watch.rows(Investigation)) == 1
    watch.configure("")
    assert len(watch.queued()) == 2


def test_secrets_in_a_log_are_not_stored(watch):
    watch.repo.finish_job(failure_log(error=f"{OOM} Using {watch.hub.token}"))
    watch.settle()
    [failure] = watch.rows(Failure)
    assert "Tried to allocate" in failure.log_excerpt
    assert watch.hub.token not in f"{failure.log_excerpt} {failure.finding}"


def test_a_delivery_waits_out_an_outage_and_says_so(watch):
    watch.hub.faults.add("502", times=1000)
    delivery = watch.fail()
    assert delivery.state == "pending"
    assert delivery.reason.startswith("Waiting: ")
    watch.hub.faults.clear()
    watch.settle(skip_waits=3)
    assert watch.last().decision == "opened"


def test_a_repositorys_name_is_matched_in_any_case(tmp_path):
    with watching(tmp_path, repositories="Acme/Engine") as watch:
        assert watch.fail().repository == "Acme/Engine"
        assert watch.bug().repository.full_name == "Acme/Engine"


def test_a_redelivery_tries_again_what_had_failed(any_watch):
    watch = any_watch
    job = watch.repo.finish_job(failure_log())
    job.expired = True
    assert watch.last().decision == "no_log"
    job.expired = False
    for _ in range(2):
        assert watch.deliver(job.delivery) == 200
        assert watch.last().decision == "opened"


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_log_is_read_only_up_to_the_limit_and_the_reason_says_so(tmp_path, pack):
    filler, failure = b"collecting ...\n" * 100_000, failure_log().encode()
    with watching(tmp_path, max_log_bytes="1MiB") as watch:
        watch.repo.finish_job(pack(filler + failure))
        assert watch.last().reason == "The log's first 1.00 MiB show no OOM. It goes on."
        watch.repo.finish_job(pack(failure + filler))
        assert watch.last().decision == "opened"


def test_the_rest_of_a_matrix_costs_one_request_a_job(watch):
    run = watch.repo.finish_job(failure_log()).run
    for shard in range(5):
        watch.repo.finish_job(failure_log(), name=f"shard {shard}", run=run)
    watch.settle()
    paths = [exchange.path for exchange in watch.hub.exchanges]
    _, *rest = [at for at, path in enumerate(paths) if path.endswith("/logs")]
    assert (watch.bug().count, len(paths) - rest[0]) == (6, 5)
