"""Whether the GitHub webhook takes 200 deliveries a second, with a p99 under 250 ms.

It runs under uvicorn on SQLite, with 100,000 deliveries stored. Each new one is a failed job of a
watched repository, which is the costliest kind, and each 202 is counted against the rows.
"""

import argparse
import asyncio
import itertools
import statistics
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
from sqlalchemy import func, insert, select

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from oomedic_service.ci import github_hooks
from oomedic_service.ci.signatures import sign
from oomedic_service.intake import inbox
from oomedic_service.store.migrate import migrate
from oomedic_service.store.models import Delivery
from support.github import commit_files, standin
from support.processes import Deployment
from support.stacks import REPOSITORY, WEBHOOK_SECRET

CONNECTIONS = 32
STORED = 100_000
LEAST_RATE = 200
LONGEST_P99_SECONDS = 0.25
FIRST_JOB = 10**12
# As on GitHub, jobs' ids rise and deliveries' ids are random.
JOB_IDS = itertools.count(FIRST_JOB)


def fill(context, template):
    job = github_hooks.parse("workflow_job", template)
    jobs = (job.model_copy(update={"id": str(next(JOB_IDS))}) for _ in range(STORED))
    rows = [inbox.arrival(context.settings, "github", str(uuid.uuid4()), "job", it) for it in jobs]
    with context.transaction() as session:
        session.execute(insert(Delivery), [vars(row) for row in rows])


def sample_payload(folder):
    with standin(folder) as hub:
        repo = hub.add_repository(REPOSITORY, commit_files(folder / "source", {"README": ""}))
        delivery = repo.finish_job("").delivery
        delivery.payload["workflow_job"]["id"] = FIRST_JOB
        return delivery.body


def requests(template, count):
    for _ in range(count):
        guid = uuid.uuid4()
        body = template.replace(b"%d" % FIRST_JOB, b"%d" % next(JOB_IDS))
        head = (
            "POST /webhooks/github HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\n"
            f"X-GitHub-Event: workflow_job\r\nX-GitHub-Delivery: {guid}\r\n"
            f"X-Hub-Signature-256: sha256={sign(WEBHOOK_SECRET, body)}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        yield head.encode() + body


async def load(port, waiting):
    """Plain sockets, because an HTTP client would need more of the CPU than the server does."""
    latencies = []

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while waiting:
            started = time.perf_counter()
            writer.write(waiting.pop())
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
            assert head.startswith(b"HTTP/1.1 202"), head
            latencies.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))
    return latencies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    count = parser.parse_args().requests

    with tempfile.TemporaryDirectory() as scratch, Deployment(Path(scratch)) as service:
        template = sample_payload(Path(scratch))
        migrate(service.context.database)
        fill(service.context, template)
        server = psutil.Process(service.serve("--no-worker").pid)
        asyncio.run(load(service.port, list(requests(template, CONNECTIONS))))
        waiting = list(requests(template, count))
        cpu_before, started = sum(server.cpu_times()[:2]), time.perf_counter()
        latencies = asyncio.run(load(service.port, waiting))
        rate = count / (time.perf_counter() - started)
        cpu = (sum(server.cpu_times()[:2]) - cpu_before) / count
        with service.context.session() as session:
            lost = STORED + CONNECTIONS + count - session.scalar(select(func.count(Delivery.id)))

    p99 = statistics.quantiles(latencies, n=100)[-1]
    print(f"{CONNECTIONS} connections, {len(template):,} bytes and {cpu * 1000:.1f} ms of CPU each")
    checks = {
        f"{rate:,.0f} deliveries a second (at least {LEAST_RATE})": rate >= LEAST_RATE,
        f"p99 {p99 * 1000:.0f} ms (under 250)": p99 < LONGEST_P99_SECONDS,
        f"{lost} deliveries answered and not stored": lost == 0,
    }
    for words, met in checks.items():
        print("ok    " if met else "MISSED", words)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
