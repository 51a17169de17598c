"""The GitHub webhook beside a bare FastAPI route that checks the signature and inserts one row.

Both run under uvicorn on SQLite in WAL mode with `synchronous = FULL`, and take turns at the same
32 connections. Every delivery is a failed job of a watched repository, which is the costliest
kind, and every 202 is counted against the rows afterwards.
"""

import argparse
import asyncio
import hmac
import itertools
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import uvicorn
from fastapi import FastAPI, Request, Response

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from oomedic_service.ci import github_hooks
from oomedic_service.ci.signatures import sign
from oomedic_service.intake import inbox
from oomedic_service.store.migrate import migrate
from support.github import commit_files, standin
from support.processes import Deployment, free_port, wait_for
from support.stacks import REPOSITORY, WEBHOOK_SECRET

CONNECTIONS = 32
STORED = 100_000
LEAST_RATIO = 0.8
LONGEST_P99_SECONDS = 0.25
# The allowance for the difference between two runs of the same server.
NOISE = 0.1
FIRST_JOB = 10**12
# As on GitHub, jobs' ids rise and deliveries' ids are random.
JOB_IDS = itertools.count(FIRST_JOB)


@dataclass
class Subject:
    name: str
    port: int
    database: Path
    pid: int
    rows_before: int = 0
    answered: int = 0
    rates: list = field(default_factory=list)
    latencies: list = field(default_factory=list)
    cpu_seconds: float = 0

    @property
    def rate(self):
        return statistics.median(self.rates)

    @property
    def p99(self):
        return statistics.quantiles(self.latencies, n=100)[-1]

    def against(self, other):
        """Round by round, so that a change in the machine's load falls on both."""
        return statistics.median(a / b for a, b in zip(self.rates, other.rates, strict=True))

    def cpu_used(self):
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    def rows(self):
        with closing(sqlite3.connect(self.database)) as database:
            return database.execute("SELECT count(*) FROM deliveries").fetchone()[0]


def serve_bare(port, path):
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = FULL")
    database.execute("CREATE TABLE deliveries (id INTEGER PRIMARY KEY, guid UNIQUE, body)")
    app = FastAPI()

    @app.post("/webhooks/github")
    async def receive(request: Request):
        body = await request.body()
        expected = f"sha256={sign(WEBHOOK_SECRET, body)}"
        if not hmac.compare_digest(request.headers["x-hub-signature-256"], expected):
            return Response(status_code=401)
        row = request.headers["x-github-delivery"], body
        database.execute("INSERT INTO deliveries (guid, body) VALUES (?, ?)", row)
        return Response(status_code=202)

    uvicorn.run(app, port=port, log_level="warning", access_log=False)


def start_bare(stack, folder):
    port = free_port()
    process = subprocess.Popen([sys.executable, __file__, "--bare", str(port), folder])
    subject = Subject("bare route", port, folder / "bare.db", process.pid)
    stack.callback(process.wait)
    stack.callback(process.kill)
    wait_for(lambda: asyncio.run(listens(subject.port)), "the bare route")
    return subject


def start_service(stack, folder, template, stored):
    folder.mkdir()
    service = stack.enter_context(Deployment(folder))
    migrate(service.context.database)
    job = github_hooks.parse("workflow_job", template)
    for _ in range(stored // 1000):
        jobs = (job.model_copy(update={"id": str(next(JOB_IDS))}) for _ in range(1000))
        settings = service.context.settings
        rows = [inbox.arrival(settings, "github", str(uuid.uuid4()), "job", it) for it in jobs]
        with service.context.transaction() as session:
            inbox.store(session, rows)
    pid = service.serve("--no-worker").pid
    name = f"oomedic, {stored:,} stored"
    return Subject(name, service.port, service.context.settings.home / "oomedic.db", pid, stored)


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


async def listens(port):
    with suppress(OSError):
        (await asyncio.open_connection("127.0.0.1", port))[1].close()
        return True
    return False


async def load(port, waiting):
    """Plain sockets, because an HTTP client would need more of the CPU than the servers do."""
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


def measure(subjects, template, rounds, count):
    # The first round only warms up.
    for number in range(rounds + 1):
        for subject in subjects if number % 2 else reversed(subjects):
            waiting = list(requests(template, count))
            cpu_before, started = subject.cpu_used(), time.perf_counter()
            latencies = asyncio.run(load(subject.port, waiting))
            subject.answered += count
            if number:
                subject.rates.append(count / (time.perf_counter() - started))
                subject.latencies += latencies
                subject.cpu_seconds += subject.cpu_used() - cpu_before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--requests", type=int, default=1500, help="in each round")
    parser.add_argument("--bare", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.bare:
        return serve_bare(int(options.bare[0]), Path(options.bare[1]) / "bare.db")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        template = sample_payload(folder)
        bare = start_bare(stack, folder)
        empty = start_service(stack, folder / "empty", template, 0)
        full = start_service(stack, folder / "full", template, STORED)
        subjects = [bare, empty, full]
        measure(subjects, template, options.rounds, options.requests)
        lost = sum(each.rows_before + each.answered - each.rows() for each in subjects)

    print(f"{CONNECTIONS} connections, bodies of {len(template):,} bytes")
    for each in subjects:
        spread = f"({min(each.rates):,.0f} to {max(each.rates):,.0f})"
        cpu = each.cpu_seconds / len(each.latencies)
        times = f"p99 {each.p99 * 1000:4.0f} ms, {cpu * 1000:.2f} ms of CPU each"
        print(f"{each.name:24} {each.rate:7,.0f}/s {spread:18} {times}")
    ratio, growth = min(empty.against(bare), full.against(bare)), full.against(empty)
    checks = {
        f"{ratio:.2f} times the bare route's rate (at least {LEAST_RATIO})": ratio >= LEAST_RATIO,
        "p99 under 250 ms": max(empty.p99, full.p99) < LONGEST_P99_SECONDS,
        f"{growth:.2f} times the rate when full (at least {1 - NOISE})": growth >= 1 - NOISE,
        f"{lost} deliveries answered and not stored": lost == 0,
    }
    for words, met in checks.items():
        print("ok    " if met else "MISSED", words)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
