"""Reads the default branch's waivers into the backlog, and has the bugs follow the branch."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from oomedic.tree import Tree
from oomedic.waivers import list_waivers, rerun_id
from oomedic_service.bugs import backlog
from oomedic_service.context import Context
from oomedic_service.github import NotFound
from oomedic_service.queue.work import Claim
from oomedic_service.repositories import config_of, read_repository
from oomedic_service.store.columns import now
from oomedic_service.store.models import Bug, Repository, WaiverRow
from oomedic_worker.investigation.checkout import checked_out, resolve
from oomedic_worker.investigation.waiver_history import DatedWaiver, date_waivers
from oomedic_worker.tasks.branch_watch import Branch, follow_branch
from oomedic_worker.tasks.mirror import mirror


def sync_waivers(context: Context, claim: Claim) -> None:
    with context.session() as session:
        name = session.get_one(Repository, claim.subject_id).full_name
    try:
        repository = read_repository(context, claim, name, now())
    except NotFound:
        # Its row says so now, and this is asked for again.
        return
    config = config_of(repository)
    with mirror(context, name) as bare:
        tip = resolve(bare, f"refs/heads/{repository.default_branch}")
        with checked_out(bare, tip) as folder:
            tree = Tree(folder)
            waivers = list_waivers(tree, config)
            found = [
                (dated, rerun_id(tree, config, dated.waiver))
                for dated in date_waivers(folder, waivers)
            ]
            with claim.transaction() as session:
                _store(
                    session, repository, [(it, str(test) if test else None) for it, test in found]
                )
                session.get_one(Repository, repository.id).waivers_read_at = now()
                backlog.request_next(session, repository)
            follow_branch(context, claim, Branch(repository, bare, tip, folder, waivers))


def _store(
    session: Session, repository: Repository, found: list[tuple[DatedWaiver, str | None]]
) -> None:
    """A waiver that is still there keeps its row, and with it its last rerun."""
    rows = session.scalars(select(WaiverRow).filter_by(repository_id=repository.id))
    known = {(row.path, row.test, row.platform): row for row in rows}
    present = {(d.waiver.path, d.waiver.test, d.waiver.platform): (d, test) for d, test in found}
    for identity in known.keys() - present.keys():
        session.delete(known[identity])
    bugs = select(Bug.test, Bug.id).filter_by(repository_id=repository.id)
    bug_ids = dict(session.execute(bugs).all())
    for (path, test, platform), (dated, runnable) in present.items():
        row = known.get((path, test, platform)) or WaiverRow(
            repository_id=repository.id, path=path, test=test, platform=platform
        )
        waiver = dated.waiver
        row.line, row.reason, row.bug_url = waiver.line, waiver.reason, waiver.bug_url
        row.commit, row.waived_at, row.seen_at = dated.commit, dated.added_at, now()
        row.runnable, row.bug_id = runnable, bug_ids.get(runnable or "")
        session.add(row)
        if row.bug_id and waiver.bug_url:
            unlinked = update(Bug).filter_by(id=row.bug_id, bug_url=None)
            session.execute(unlinked.values(bug_url=waiver.bug_url))
