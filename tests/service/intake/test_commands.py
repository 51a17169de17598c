from oomedic_service.store.models import Approval, Delivery, Investigation
from support.intake import OTHER_TEST, PLATFORMS, TEST, TESTS


def test_only_people_with_write_access_are_heard(watch):
    pull = watch.propose(fork=True)
    for text in ("help", f"verify {TEST}", f"approve {pull.head_sha}"):
        assert watch.say(pull.number, f"/oomedic {text}", "outsider") is None
        assert watch.last().decision == "not_allowed"
    assert not watch.rows(Approval)
    assert not watch.rows(Investigation)


def test_help_answers_an_unknown_command_and_never_itself(watch):
    pull = watch.propose()
    reply = watch.say(pull.number, "/oomedic @everyone")
    assert reply.startswith("There is no command `@everyone`.")
    assert "/oomedic verify" in reply
    assert len(watch.replies(pull.number)) == 1


def test_verify_compares_the_head_with_the_merge_base(watch):
    base = watch.repo.tip()
    pull = watch.propose()
    watch.repo.push({"later.py": ""})

    reply = watch.say(pull.number, f"/oomedic verify tests/{TEST}")
    watch.say(pull.number, f"/oomedic verify `{TEST}`")

    [queued] = watch.queued()
    assert (queued.kind, queued.pr_number, queued.bug_id) == ("verify", pull.number, None)
    assert (queued.job["test"], queued.job["base"]) == (TEST, base)
    assert queued.job["commit"] == pull.head_sha
    assert "oomedic worker" in reply
    watch.end("tuning_only")
    assert watch.asked("answer")


def test_verify_takes_its_test_and_platform_from_a_lifted_waiver(watch):
    watch.configure(PLATFORMS)
    kept = f"{TEST} SKIP (https://bugs.example/1)\n"
    watch.repo.push({"tests/waives.txt": f"{kept}full:B200/{OTHER_TEST} SKIP (too big)\n"})
    watch.say(watch.propose({"tests/waives.txt": kept}).number, "/oomedic verify")
    assert [(each.job["test"], each.tag) for each in watch.queued()] == [(OTHER_TEST, "b200")]


def test_a_merged_pull_request_that_was_verified_as_a_real_fix_closes_the_bug(watch):
    watch.fail()
    watch.end("leak", fraction=0.6)
    mitigation = watch.publish()
    watch.repo.merge(mitigation.number)
    for judgement, state in (("tuning_only", "needs_fix"), ("real_fix", "fixed")):
        pull = watch.propose(branch=judgement, title=f"Mend what #{mitigation.number} found")
        watch.say(pull.number, "/oomedic verify")
        assert watch.end(judgement).bug_id == watch.bug().id
        watch.repo.merge(pull.number)
        watch.settle()
        assert watch.bug().state == state
    assert not watch.bug().mitigated


def test_verify_says_when_it_cannot_tell_the_test(watch):
    pull = watch.propose()
    assert "Name it" in watch.say(pull.number, "/oomedic verify")
    assert "has no test" in watch.say(pull.number, "/oomedic verify test_gone.py::test_a")
    assert len(watch.rows(Delivery, decision="refused")) == 2
    assert not watch.rows(Investigation)


def test_verify_on_a_fork_needs_the_full_sha_approved(watch):
    pull = watch.propose(fork=True)
    sha = pull.head_sha
    assert f"/oomedic approve {sha}" in watch.say(pull.number, f"/oomedic verify {TEST}")
    assert "all 40 digits" in watch.say(pull.number, f"/oomedic approve {sha[:12]}")
    assert "not this pull" in watch.say(pull.number, f"/oomedic approve {watch.repo.tip()}")
    assert not watch.queued()

    assert "trials are queued" in watch.say(pull.number, f"/oomedic approve {sha.upper()}")
    assert [each.job["commit"] for each in watch.queued()] == [sha]


def test_ignore_and_retry_find_the_bug_of_the_pull_request(watch):
    watch.fail()
    watch.end("tuning", fraction=0.8)
    pull = watch.publish()
    watch.say(pull.number, "Not now.\r\n/oomedic ignore\r\n")
    assert watch.bug().state == "ignored"
    watch.say(pull.number, "/oomedic retry")
    assert (watch.bug().state, watch.bug().pr_number) == ("waiting", pull.number)
    assert "already under way" in watch.say(pull.number, "/oomedic retry")
    assert "No bug is known" in watch.say(watch.propose().number, "/oomedic retry")


def test_a_replayed_command_is_not_obeyed_twice(watch):
    watch.fail()
    pull = watch.propose()
    comment = watch.repo.comment(pull.number, f"/oomedic ignore {TEST}")
    watch.say(pull.number, f"/oomedic retry {TEST}")
    watch.deliver(comment.delivery, **{"x-github-delivery": "replayed"})
    assert watch.last().decision == "duplicate"
    assert watch.bug().state == "waiting"


def test_a_real_fix_tells_the_open_mitigation_that_it_is_not_needed(watch):
    watch.fail()
    watch.end("leak", fraction=0.6)
    mitigation = watch.publish()
    fix = watch.propose({"tests/test_models.py": TESTS + "# Mended.\n"})
    watch.say(fix.number, "/oomedic verify")
    watch.end("real_fix")
    watch.repo.merge(fix.number)
    watch.settle()
    assert "no longer needed" in watch.replies(mitigation.number)[0]
    watch.repo.merge(mitigation.number)
    watch.settle()
    assert (watch.bug().state, watch.bug().mitigated) == ("fixed", False)
