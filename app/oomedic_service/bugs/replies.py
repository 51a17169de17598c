"""Short comments: answers to commands, and notes on a pull request whose CI ran out of memory."""

from sqlalchemy.orm import Session

from oomedic_service.context import Context
from oomedic_service.queue.work import Claim, enqueue
from oomedic_service.repositories import dry_run
from oomedic_service.store.models import Investigation, Repository


def reply(session: Session, repository_id: int, number: int, marker: str, markdown: str) -> None:
    """There is one comment for each marker. A later text replaces the earlier."""
    key = f"reply:{repository_id}:{number}:{marker}"
    payload = {"number": number, "marker": marker, "markdown": markdown}
    enqueue(session, "reply", repository_id, key=key, payload=payload)


def approval_wanted(investigation: Investigation) -> str:
    return (
        "This code comes from a fork, so it runs on the project's GPUs only after someone with"
        " write access has read it and commented:\n\n"
        f"```text\n/oomedic approve {investigation.job['commit']}\n```"
    )


def send_reply(context: Context, claim: Claim) -> None:
    with context.session() as session:
        repository = session.get_one(Repository, claim.subject_id)
    if dry_run(context.settings, repository):
        return
    claim.check()
    context.github.repository(repository.full_name).comment(
        claim.payload["number"], claim.payload["marker"], claim.payload["markdown"]
    )
