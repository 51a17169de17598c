import json
import os
import subprocess
import sys

import psutil

from support.reports import on_github

# The demo, with its webhook held back until the service's own poll has found the job.
POLL_FIRST = """
from sqlalchemy import select
from oomedic_cli.demo.stage import Stage
from oomedic_cli.main import main
from oomedic_cli.standin import Repository
from oomedic_service.queue.work import enqueue
from oomedic_service.store.models import Delivery, Repository as Row

def await_service(stage, usual=Stage.await_service, finish=Repository.finish_job):
    def poll(found):
        for _ in stage.waiting_for("the poll"):
            with stage.context.transaction() as session:
                if session.scalar(found):
                    return
                enqueue(session, "reconcile", key="poll now")

    def finish_late(repository, *arguments, **options):
        poll(select(Row.reconciled_at))
        job = finish(repository, *arguments, **options | {"send": False})
        poll(select(Delivery.id).filter_by(event="missed job"))
        repository.hub.send(job.delivery)
        return job

    usual(stage)
    Repository.finish_job = finish_late

Stage.await_service = await_service
main()
"""


def test_the_demo_ends_in_a_tuning_and_a_real_fix_and_leaves_nothing(tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / ".gitconfig").write_text("[commit]\ngpgSign = true\n[core]\nautocrlf = true\n")
    users_own = {
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path / "tmp"),
        "OOMEDIC_HOME": str(tmp_path / "their-service"),
        "OOMEDIC_DRY_RUN": "1",
        "GIT_DIR": str(tmp_path / "their-repository"),
        "DEMO_UNDER_TEST": str(tmp_path),
    }
    done = subprocess.run(
        [sys.executable, "-c", POLL_FIRST, "demo", "--once", "--json"],
        cwd=tmp_path,
        env=os.environ | users_own,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    tuning, leak = json.loads(done.stdout)["pull_requests"]

    assert (tuning["verdict"], tuning["draft"]) == ("tuning", False)
    assert "+    kv_cache_config = KvCacheConfig(free_gpu_memory_fraction=0.8)" in tuning["diff"]
    assert "-full:H100/test_generation.py::test_long_context SKIP" in tuning["diff"]
    page = on_github(tuning["body"])
    assert page.row("Does it leak?")[0] == page.row("Does it need more than before?")[0] == "no"
    assert "passed 2 of 2 runs" in page.text

    assert (leak["verdict"], leak["draft"]) == ("leak", True)
    assert leak["title"].startswith("Proposed fix: test_logprobs leaks")
    assert "+            del self.recent[:-1]" in leak["diff"]
    assert "-full:H100/test_generation.py::test_logprobs SKIP" in leak["diff"]
    assert "fraction" not in leak["diff"]
    assert "What took the memory: pocketllm/sampler.py:14" in on_github(leak["body"]).text

    assert "stand in" in done.stderr
    assert "1. reproduce" in done.stderr
    # The revert names the leak's commit, and shows that the other test has a cause of its own.
    assert "bisect" not in done.stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".gitconfig", "tmp"]
    environments = (p.info["environ"] or {} for p in psutil.process_iter(["environ"]))
    assert not any(each.get("DEMO_UNDER_TEST") == str(tmp_path) for each in environments)
