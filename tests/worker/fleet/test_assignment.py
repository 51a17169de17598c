import pytest

from oomedic.config import Config
from oomedic_service.scheduling.budget import WAITING_FOR
from oomedic_service.store.evidence import read_evidence
from oomedic_service.store.models import Bug, Investigation, Repository, Work
from support.draining import drain
from support.github import standin
from support.pocket_project import LONG, Project
from support.rows import queue_investigation, rows
from support.stacks import REPOSITORY, fields, open_context


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    with standin(folder) as hub:
        hub.add_repository(REPOSITORY, Project(folder).path)
        yield hub


def runner(hub, home, **settings):
    return open_context(home, memory_limit="4GiB", **fields(hub.environment()), **settings)


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"test": "test_absent.py::test_a"}, "test_absent.py"),
        ({"test": LONG, "commit": "f" * 40}, "is no longer in acme/engine"),
        ({"test": LONG, "commit": "deleted-branch"}, "deleted-branch is no longer in"),
    ],
)
def test_what_cannot_run_fails_at_once_and_says_why(hub, tmp_path, job, words):
    with runner(hub, tmp_path) as context:
        queue_investigation(context, **job)
        assert drain(context, ["investigate"], strict=False, skip_waits=3) == ["investigate"]
        (failed,) = rows(context, Investigation, state="failed")
        assert words in failed.error
        assert len(rows(context, Work, kind="conclude")) == 1


def test_a_failed_set_up_keeps_its_log(hub, tmp_path):
    with runner(hub, tmp_path, setup="sh -c 'echo no compiler; exit 3'") as context:
        number = queue_investigation(context, LONG, good="e" * 40).id
        assert drain(context, ["investigate"], strict=False, skip_waits=3) == ["investigate"]
        (row,) = rows(context, Investigation)
        tip = hub.repository(REPOSITORY).tip()
        assert "no compiler" in row.error
        assert (row.job["commit"], row.job["good"]) == (tip, None)
        with context.session() as session:
            assert read_evidence(session, number, f"setup-{tip[:10]}.txt") == b"no compiler\n"


def test_nothing_starts_without_budget(hub, tmp_path):
    with runner(hub, tmp_path) as context:
        queued = queue_investigation(context, LONG)
        with context.transaction() as session:
            config = Config(service={"gpu_hours_per_day": 0}).model_dump(mode="json")
            session.get(Repository, queued.repository_id).config = config
        drain(context, ["investigate"])
        assert rows(context, Investigation)[0].state == "queued"
        assert rows(context, Bug)[0].waiting_for == WAITING_FOR
        assert rows(context, Work)[0].attempts == 0


def test_a_runner_that_cannot_fetch_says_so_on_the_bug(hub, tmp_path):
    wrong = fields(hub.environment()) | {"github_token": "revoked"}
    with open_context(tmp_path, memory_limit="4GiB", **wrong) as context:
        queue_investigation(context, LONG)
        drain(context, ["investigate"])
        assert rows(context, Investigation)[0].state == "queued"
        assert "does not accept OOMEDIC_GITHUB_TOKEN" in rows(context, Bug)[0].waiting_for
