"""A repository on the stand-in, and what people and CI do to it. Each act sends its webhooks."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from oomedic_cli.standin import shapes
from oomedic_cli.standin.bare import NO_OBJECT, run_git
from oomedic_cli.standin.state import Artifact, Issue, Job, Run, now
from oomedic_cli.standin.threads import Threads


class Repository(Threads):
    def git(self, *args: str) -> str:
        return self.bare.text(*args)

    def read(self, path: str, ref: str | None = None) -> bytes:
        return self.bare.raw("cat-file", "blob", f"{ref or self.default_branch}:{path}")

    def diff(self, number: int) -> str:
        """A pull request's changes, as its page shows them."""
        pull = self.issue(number)
        return self.bare.raw("diff", f"{pull.base_sha}...{pull.head_sha}").decode(errors="replace")

    def set_permission(self, login: str, permission: str) -> None:
        self.permissions[login] = permission

    def fork(self, owner: str) -> "Repository":
        fork = self.hub.add_repository(f"{owner}/{self.name}", self.path, private=self.private)
        fork.parent = self
        return fork

    def push(
        self,
        files: Mapping[str, str | bytes | None],
        branch: str | None = None,
        message: str = "Change some files",
        author: str = "maintainer",
    ) -> str:
        """Commits these files; None removes one. A new branch starts at the default's tip."""
        branch = branch or self.default_branch
        with self.hub.acting():
            parent = self.bare.resolve(f"refs/heads/{branch}") or self.tip()
            modes = {path: mode for mode, _, path in self.bare.entries(parent, *files)}
            entries = [
                ("0", NO_OBJECT, path)
                if content is None
                else (modes.get(path, "100644"), self.bare.blob(_bytes(content)), path)
                for path, content in files.items()
            ]
            sha = self.bare.commit(self.bare.tree(entries, parent), [parent], message, author)
            self.move(branch, sha, author)
        return sha

    def push_from(self, source: Path, refspec: str = "HEAD", author: str = "maintainer") -> str:
        """Pushes a local repository's commits, by force if need be: "REV" or "REV:BRANCH"."""
        rev, _, branch = refspec.removeprefix("+").partition(":")
        sha = run_git("-C", source, "rev-parse", rev).decode().strip()
        branch = branch or (self.default_branch if rev in ("HEAD", sha) else rev)
        with self.hub.acting():
            self.bare.raw("fetch", "--quiet", "--no-tags", str(source), sha)
            self.move(branch.removeprefix("refs/heads/"), sha, author)
        return sha

    def finish_job(
        self,
        log: str | bytes | Path | None,
        name: str = "gpu-tests",
        labels: Sequence[str] = ("self-hosted", "gpu"),
        conclusion: str = "failure",
        *,
        commit: str | None = None,
        branch: str | None = None,
        pull: Issue | None = None,
        event: str | None = None,
        actor: str | None = None,
        workflow: str = "ci.yml",
        run: Run | None = None,
        log_after: int = 0,
        send: bool = True,
    ) -> Job:
        """Records a CI job that has ended, in a new run unless one is given."""
        with self.hub.acting():
            if run is None:
                run = Run(
                    id=self.hub.next_id(),
                    workflow=workflow,
                    title=pull.title if pull else name,
                    event=event or ("pull_request" if pull else "push"),
                    actor=actor or (pull.author if pull else "maintainer"),
                    head_sha=commit or (pull.head_sha if pull else self.tip(branch)),
                    head_branch=branch or (pull.head if pull else self.default_branch),
                    source=pull.source if pull else self,
                    pulls=[pull] if pull else [],
                )
                self.runs.append(run)
            job = Job(self.hub.next_id(), run, name, tuple(labels), conclusion, None, run.attempt)
            job.log = log if log is None or isinstance(log, Path) else self._keep(_bytes(log))
            job.log_after = log_after
            run.jobs.append(job)
            run.status, run.updated_at = "completed", now()
            if run.conclusion in (None, "success"):
                run.conclusion = conclusion
            facts = {"action": "completed", "workflow_job": shapes.job(self, job)}
            job.delivery = self.emit("workflow_job", run.actor, facts, send=send)
        return job

    def finish_run(
        self,
        run: Run,
        conclusion: str = "success",
        artifacts: Mapping[str, bytes] | None = None,
    ) -> None:
        """Ends a dispatched run. Each artifact is the bytes of a zip file."""
        with self.hub.acting():
            for name, content in (artifacts or {}).items():
                digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
                run.artifacts.append(
                    Artifact(self.hub.next_id(), name, self._keep(content), digest)
                )
            run.status, run.conclusion, run.updated_at = "completed", conclusion, now()

    def _keep(self, content: bytes) -> Path:
        path = self.hub.root / "storage" / str(self.hub.next_id())
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return path


def _bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
