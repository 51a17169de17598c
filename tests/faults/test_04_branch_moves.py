"""The base moves, and a person pushes, at the worst moments."""

from oomedic.records.result import read_result
from oomedic_cli.demo.sample import GREEDY_TEST
from oomedic_service.store.models import Bug
from support.intake import failure_log
from support.processes import wait_for
from support.publishing import TESTS, Recorded, bug_in, changes, conflict, deployed, edit, hand_in


def test_the_diff_stays_the_tested_patch_and_no_commit_is_lost(tmp_path, tmp_path_factory):
    recorded = Recorded.shared(tmp_path_factory)
    tested = changes(read_result(recorded.result()).patch)
    with deployed(tmp_path, recorded) as (hub, repo, service):
        service.serve("--tag", "no-such-device", "--memory-limit", "4GiB")
        repo.finish_job(failure_log(GREEDY_TEST))
        bug_in(service, "waiting")

        # While the trials ran, the patched file gained a line.
        tip = edit(repo, TESTS, "from pocketllm", "# The tests of generation.\nfrom pocketllm")
        hand_in(service.context, recorded.result())
        bug_in(service, "in_review")
        [pull] = repo.pulls
        assert changes(repo.diff(1)) == tested
        assert repo.git("rev-parse", f"{pull.head}^") == tip
        assert repo.git("ls-tree", pull.head, TESTS).startswith("100755")

        conflict(repo)
        wait_for(lambda: pull.merge_sha, "the conflict to be resolved")
        wait_for(lambda: service.rows(Bug, pushed_sha=pull.head_sha))
        assert changes(repo.diff(1)) == tested

        # A person pushes after the bot has made its commit, and before it moves the branch.
        held = hub.faults.add("hang", "POST", "/git/commits", seconds=120)
        edit(repo, "tests/waives.txt", "1050", "1051")
        wait_for(lambda: held.hits, "the second refresh")
        theirs = repo.push({"NOTES.md": "Mine.\n"}, branch=pull.head)
        hub.faults.clear()
        wait_for(lambda: pull.comments, "the bot to step back")

        assert repo.tip(pull.head) == theirs
        assert [it.status for it in hub.exchanges if "/git/refs/" in it.path] == [200, 422]
        assert not any(delivery.payload.get("forced") for delivery in hub.deliveries)
