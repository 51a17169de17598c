"""GitHub Actions: its webhooks' proof, a job's log, a workflow's history."""

from collections.abc import Iterator

from oomedic.logs.finding import LogReading
from oomedic_service.ci import github_hooks, signatures
from oomedic_service.ci.download import Absent, Unreadable
from oomedic_service.ci.events import Event, FailedJob, Skipped
from oomedic_service.ci.system import Access, BadDelivery, CiSystem, Headers, Scanner
from oomedic_service.github import NotFound, Refused, Repo
from oomedic_service.github.records import Run

_MAX_HEADER = 200
_MAX_RUNS = 30
_MAX_GREEN_RUNS = 10


def actions_run(repo: Repo, job: FailedJob) -> Run:
    return repo.run(int(job.build.rpartition("/")[2]))


class _Actions(CiSystem):
    """GitHub's events, signed with OOMEDIC_WEBHOOK_SECRET."""

    name = "github"
    proofs = ("x-hub-signature-256",)
    secret_setting = "webhook_secret"

    def verify(self, secret: str, headers: Headers, body: bytes) -> bool:
        signature = f"sha256={signatures.sign(secret, body)}"
        return signatures.same(headers.get("x-hub-signature-256", ""), signature)

    def identify(self, headers: Headers) -> tuple[str, str | None]:
        if not (event := _header(headers, "x-github-event")):
            raise BadDelivery("The header x-github-event is missing.")
        return event, _header(headers, "x-github-delivery")

    def parse(self, event: str, body: bytes) -> Event | Skipped:
        return github_hooks.parse(event, body)

    def read(self, access: Access, job: FailedJob, scan: Scanner) -> LogReading:
        try:
            with access.repo.job_log(int(job.id)) as chunks:
                return scan(chunks)
        except NotFound as error:
            if error.status == 410:
                raise Unreadable("GitHub no longer keeps it") from None
            raise Absent("GitHub does not have it") from None
        except Refused as error:
            raise Unreadable(str(error)) from None

    def green_commits(self, access: Access, job: FailedJob, branch: str) -> Iterator[str]:
        """A large GPU workflow is seldom green as a whole, so it is the job that counts."""
        repo = access.repo
        workflow = actions_run(repo, job).workflow_id
        for run in repo.runs(workflow=workflow, branch=branch, status="completed", limit=_MAX_RUNS):
            if run.from_fork or run.head_sha == job.commit:
                continue
            endings = {each.conclusion for each in repo.jobs(run.id) if each.name == job.name}
            if (endings or {run.conclusion}) == {"success"}:
                yield run.head_sha
        # It may have been failing for longer than that.
        green = repo.runs(workflow=workflow, branch=branch, status="success", limit=_MAX_GREEN_RUNS)
        yield from (run.head_sha for run in green)


def _header(headers: Headers, name: str) -> str:
    value = headers.get(name, "").strip()
    if len(value) > _MAX_HEADER or not (value.isascii() and value.isprintable()):
        raise BadDelivery(f"The header {name} is not plain ASCII of up to {_MAX_HEADER} bytes.")
    return value


SYSTEM = _Actions()
