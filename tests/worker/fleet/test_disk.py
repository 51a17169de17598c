from oomedic_cli.demo.sample import GREEDY_TEST
from oomedic_service.store.models import TrialRow
from oomedic_worker.fleet import assignment, disk
from support.publishing import Recorded, publishing


def test_a_runner_whose_disk_is_full_waits_says_why_and_loses_no_trial(
    tmp_path, tmp_path_factory, monkeypatch
):
    stored, store = [], assignment.results.store_trial

    def fill_the_disk(session, row, trial, secrets):
        store(session, row, trial, secrets)
        stored.append(trial)
        monkeypatch.setattr(disk, "LEAST_FREE_BYTES", 2**62)

    monkeypatch.setattr(assignment.results, "store_trial", fill_the_disk)
    with publishing(tmp_path, Recorded.shared(tmp_path_factory), memory_limit="4GiB") as watch:
        watch.fail(GREEDY_TEST)
        watch.settle("investigate", skip_waits=3)
        bug = watch.bug()
        assert (bug.state, bug.waiting_for[:24]) == ("waiting", "Disk space on the runner")
        assert len(stored) == len(watch.rows(TrialRow)) == 1

        monkeypatch.setattr(disk, "LEAST_FREE_BYTES", 0)
        watch.settle("investigate", skip_waits=1)
        assert stored[1] == stored[0], "the journal gave the first trial again"
