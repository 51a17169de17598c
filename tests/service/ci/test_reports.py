from oomedic_service.store.models import Bug
from support.ci_server import send
from support.intake import PLATFORMS, failure_log
from support.stacks import REPOSITORY


def _report(watch, commit, **more):
    body = {"repository": REPOSITORY, "commit": commit, "log": failure_log()}
    return send(watch, "/api/failures", body | more)


def test_a_report_names_its_platform_and_last_green_commit(watch):
    green = watch.repo.tip()
    watch.configure(PLATFORMS)
    _report(watch, watch.repo.tip(), platform="B200", good=green, url="javascript:alert(1)")
    [queued] = watch.queued()
    assert (queued.platform, queued.tag, queued.job["good"]) == ("B200", "b200", green)


def test_what_a_report_says_of_its_origin_is_not_believed(watch):
    pull = watch.propose(fork=True)
    assert _report(watch, "9" * 40, branch="main").decision == "unknown_origin"
    assert not watch.rows(Bug)
    assert _report(watch, pull.head_sha, branch="main").decision == "needs_approval"

    _report(watch, watch.repo.tip(), good=pull.head_sha)
    assert [each.job["good"] for each in watch.queued()] == [None]


def test_a_damaged_gzip_is_named(watch):
    delivery = _report(watch, watch.repo.tip(), log=None, log_gzip="bm90IGd6aXA=")
    assert (delivery.decision, "not gzip" in delivery.reason) == ("no_log", True)


def test_a_reports_log_is_left_in_no_file_of_the_database(watch):
    private = "a prompt that nobody else may read"
    delivery = _report(watch, watch.repo.tip(), log=f"{private}\n" + "...\n" * 50 + failure_log())
    files = list(watch.context.settings.home.glob("oomedic.db*"))
    assert delivery.decision == "opened"
    assert [private.encode() in file.read_bytes() for file in files] == [False] * 3


def test_the_tests_beyond_the_limit_are_not_passed_over_in_silence(watch, monkeypatch):
    for module in ("deliveries", "sightings"):
        monkeypatch.setattr(f"oomedic_service.intake.{module}.MAX_TESTS_PER_JOB", 2)
    log = failure_log(*(f"test_models.py::test_decode[{n}]" for n in range(3)))
    assert _report(watch, watch.repo.tip(), log=log).reason.startswith("Of 3 tests, the first 2")
