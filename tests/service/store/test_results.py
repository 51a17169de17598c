import random

import pytest

from oomedic.records.result import Result
from oomedic.records.trial import Trial
from oomedic_service.queue.work import Fenced
from oomedic_service.store import evidence
from oomedic_service.store.evidence import read_evidence
from oomedic_service.store.models import Evidence, Investigation, InvestigationState, TrialRow, Work
from oomedic_service.store.results import load_result, store_result, store_trial
from support.rows import claim, queue_investigation, rows

SECRET = "a-value-of-ours"
PATCH = "+token='/home/kept/as/it/is'\r\n"


def trial(number, seconds=10, reason=""):
    fixed = {"purpose": "search", "commit": "c", "tests": ("t",), "outcome": "oom"}
    return Trial(number=number, seconds=seconds, reason=reason, **fixed)


@pytest.fixture
def folder(tmp_path):
    result = Result(
        test="t",
        commit="c",
        meter="host",
        devices=(),
        reason="r",
        verdict="tuning",
        patch=PATCH,
        trials=(trial(1, reason=f"it said {SECRET}\0"), trial(2)),
    )
    (tmp_path / "out/trials/01").mkdir(parents=True)
    (tmp_path / "out/result.json").write_text(result.model_dump_json())
    (tmp_path / "out/fix.patch").write_bytes(PATCH.encode())
    (tmp_path / "out/trials/01/log.txt").write_bytes(b"\xff " + SECRET.encode())
    return tmp_path / "out"


def start(context, **options):
    return queue_investigation(context).id, claim(context, rows(context, Work)[0], **options)


def test_a_result_is_stored_without_secrets_and_with_its_exact_patch(any_context, folder):
    number, held = start(any_context)
    store_result(held, number, folder, [SECRET])
    with any_context.session() as session:
        row = session.get(Investigation, number)
        assert (row.state, row.verdict, row.gpu_seconds) == ("done", "tuning", 20)
        assert load_result(row).patch == PATCH
        assert load_result(row).trials[0].reason == "it said REDACTED\0"
        assert read_evidence(session, number, "fix.patch") == PATCH.encode()
        assert read_evidence(session, number, "trials/01/log.txt") == b"\xff REDACTED"
        assert SECRET.encode() not in read_evidence(session, number, "result.json")
        assert read_evidence(session, number, "absent") is None
    assert [work.subject_id for work in rows(any_context, Work, kind="conclude")] == [number]


def test_time_is_counted_once_for_each_trial_that_ran(context, folder):
    number, held = start(context)
    with context.transaction() as session:
        # The first is recalled from the journal, and the others ran on a runner that died.
        for earlier in (trial(1), trial(1), trial(2, seconds=7), trial(3, seconds=5)):
            store_trial(session, session.get(Investigation, number), earlier)
    store_result(held, number, folder)
    assert rows(context, Investigation)[0].gpu_seconds == 10 + 7 + 5 + 10
    assert [row.number for row in rows(context, TrialRow)] == [1, 2]


def test_a_cancelled_investigation_stays_cancelled(context, folder):
    number, held = start(context)
    with context.transaction() as session:
        session.get(Investigation, number).state = InvestigationState.CANCELLED
    store_result(held, number, folder)
    assert rows(context, Investigation)[0].state == "cancelled"
    assert rows(context, Work, kind="conclude") == []


def test_a_stale_result_is_refused_whole(context, folder):
    number, stale = start(context, seconds=-1)
    claim(context, rows(context, Work)[0], "worker-b")
    with pytest.raises(Fenced):
        store_result(stale, number, folder)
    assert rows(context, Evidence) == rows(context, TrialRow) == []


def test_links_and_oversized_files_are_left_out_and_a_long_log_is_cut(context, folder, monkeypatch):
    monkeypatch.setattr(evidence, "_FILE_BYTES", 5000)
    monkeypatch.setattr(evidence, "_LOG_BYTES", 1000)
    (folder.parent / "private").write_text("not evidence")
    (folder / "link.txt").symlink_to(folder.parent / "private")
    (folder / "snapshot.pickle").write_bytes(random.Random(0).randbytes(6000))
    (folder / "setup.log").write_text("first\n" + "middle\n" * 1000 + "last\n")
    number, held = start(context)
    store_result(held, number, folder)
    kept = {row.path for row in rows(context, Evidence)}
    assert kept == {"result.json", "fix.patch", "setup.log", "trials/01/log.txt"}
    with context.session() as session:
        log = read_evidence(session, number, "setup.log")
    assert log.startswith(b"first") and log.endswith(b"last\n") and b"[6011 bytes left out]" in log
