from oomedic_service.store.models import Bug, Delivery
from support.intake import OTHER_TEST, TEST, failure_log, watching


def _go_down(watch):
    watch.run("reconcile")
    watch.hub.on_delivery = lambda delivery: 502


def test_a_token_finds_the_failed_jobs_that_it_missed_and_each_once(any_watch):
    watch = any_watch
    watch.fail(OTHER_TEST)
    _go_down(watch)
    job = watch.repo.finish_job(failure_log())
    watch.repo.finish_job("", name="lint", conclusion="success", run=job.run)

    watch.run("reconcile")
    watch.run("reconcile")
    watch.deliver(job.delivery)
    watch.settle()

    assert [each.decision for each in watch.rows(Delivery)] == ["opened", "opened", "duplicate"]
    assert [bug.count for bug in watch.rows(Bug)] == [1, 1]


def test_a_new_installation_does_not_dig_up_the_past(watch):
    job = watch.repo.finish_job(failure_log(), send=False)
    job.completed_at = job.completed_at.replace(year=2020)
    watch.run("reconcile")
    assert not watch.rows(Delivery)


def test_an_app_also_finds_the_commands_that_it_missed(tmp_path):
    with watching(tmp_path, app=True) as watch:
        pull = watch.propose()
        _go_down(watch)
        comment = watch.repo.comment(pull.number, f"/oomedic verify {TEST}")
        watch.run("reconcile")
        assert [each.kind for each in watch.queued()] == ["verify"]
        assert watch.deliver(comment.delivery) == 200


def test_a_pull_request_that_closed_unheard_ends_its_investigation(watch):
    pull = watch.propose()
    watch.fail(pull=pull)
    _go_down(watch)
    watch.repo.close(pull.number)
    watch.run("reconcile")
    assert not watch.queued()


def test_a_repository_that_cannot_be_reached_holds_up_no_other(tmp_path):
    with watching(tmp_path, repositories="acme/gone,acme/engine") as watch:
        _go_down(watch)
        watch.repo.finish_job(failure_log())
        watch.run("reconcile")
        assert watch.bug().count == 1


def test_a_job_that_could_not_be_read_is_tried_again_but_not_at_every_pass(watch):
    mended, lost = (watch.repo.finish_job(failure_log()) for _ in range(2))
    mended.expired = lost.expired = True
    watch.settle()
    mended.expired = False
    watch.run("reconcile")
    watch.run("reconcile")
    tried = [(each.decision, each.retries) for each in watch.rows(Delivery)]
    assert tried == [("opened", 1), ("no_log", 1)]
