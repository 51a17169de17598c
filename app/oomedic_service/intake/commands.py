"""`/oomedic ...` in a comment, from someone with write access."""

import re
from collections.abc import Callable

from sqlalchemy import select
from sqlalchemy.orm import Session

from oomedic.errors import InputError
from oomedic.report import code, escape
from oomedic_service.bugs import actions, ledger, proposals, replies, verifying
from oomedic_service.ci.events import Command
from oomedic_service.context import Context
from oomedic_service.intake.reasons import Decision, Effect, Reason
from oomedic_service.scheduling import queueing
from oomedic_service.store.models import Bug, Failure, Investigation, Repository

_HELP = """\
| Command | What it does |
|---|---|
| `/oomedic verify [TEST]` | Runs the test on this pull request's base and head, and says whether \
it is a real fix |
| `/oomedic retry [TEST]` | Investigates the bug afresh |
| `/oomedic approve SHA` | Lets that exact commit of a fork run on the project's GPUs |
| `/oomedic ignore [TEST]` | Stops all work on the bug, until someone retries it |
| `/oomedic help` | Shows this |

They are for people with write access."""

# Does the command's work, and returns the reply.
_Act = Callable[[Session], str]


def consider(context: Context, repository: Repository, command: Command) -> Decision | Effect:
    # No reply: anyone could otherwise make the bot write, until GitHub limits it.
    if not context.github.repository(repository.full_name).can_write(command.author):
        return Decision(Reason.NOT_ALLOWED, f"{command.author} does not have write access.")
    try:
        act = _VERBS.get(command.verb, _help)(context, repository, command)
    except InputError as error:
        act = _refusal(error)

    def effect(session: Session) -> Decision:
        said = f"{command.author} said /oomedic {command.verb} in #{command.number}."
        try:
            text, decision = act(session), Decision(Reason.COMMAND, said)
        except InputError as error:
            text, decision = escape(str(error)), Decision(Reason.REFUSED, f"{said} {error}")
        replies.reply(session, repository.id, command.number, f"reply-{command.comment_id}", text)
        return decision

    return effect


def _refusal(error: InputError) -> _Act:
    def refuse(session: Session) -> str:
        raise error

    return refuse


def _help(context: Context, repository: Repository, command: Command) -> _Act:
    unknown = "" if command.verb == "help" else f"There is no command {code(command.verb)}.\n\n"
    return lambda session: unknown + _HELP


def _verify(context: Context, repository: Repository, command: Command) -> _Act:
    if not command.on_pull_request:
        raise InputError("Only a pull request can be verified.")
    request = verifying.prepare(context, repository, command.number, command.argument)
    return lambda session: verifying.start(session, repository, request, command.author)


def _approve(context: Context, repository: Repository, command: Command) -> _Act:
    if not command.on_pull_request:
        raise InputError("Only a pull request's commit can be approved.")
    commit = command.argument.lower()
    # Another commit with the same first seven digits can be made in seconds.
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        raise InputError("Give the commit that you have read, with all 40 digits of its SHA.")
    pull = context.github.repository(repository.full_name).pull(command.number)

    def approve(session: Session) -> str:
        here = Investigation.repository_id == repository.id, Investigation.pr_number == pull.number
        waiting = {each.job["commit"] for each in queueing.unfinished(session, *here)}
        if commit not in (pull.head_sha, *waiting):
            raise InputError("That commit is not this pull request's head, and nothing awaits it.")
        released = actions.approve_commit(session, repository.id, commit, command.author)
        then = "Its trials are queued." if released else "Nothing was waiting for it."
        return f"{commit} may run. {then} A later push needs its own approval."

    return approve


def _retry(context: Context, repository: Repository, command: Command) -> _Act:
    def retry(session: Session) -> str:
        bug = ledger.lock_bug(session, _bug(session, repository, command))
        here = ledger.open_failures(session, bug, Failure.pr_number == command.number)
        if here and not bug.ignored_by:
            ledger.note(session, bug, "retried", f"#{command.number} is retried.", command.author)
            proposals.investigate(session, bug, here[0])
        else:
            actions.retry(session, bug, command.author)
        return f"{code(bug.test)} will be investigated afresh."

    return retry


def _ignore(context: Context, repository: Repository, command: Command) -> _Act:
    def ignore(session: Session) -> str:
        bug = _bug(session, repository, command)
        actions.ignore(session, bug, command.author)
        return f"{code(bug.test)} is now ignored on every branch. `/oomedic retry` undoes that."

    return ignore


def _bug(session: Session, repository: Repository, command: Command) -> Bug:
    """The one that is named, or that this issue or pull request is about."""
    ours = select(Bug).filter_by(repository_id=repository.id)
    if command.argument:
        bugs = session.scalars(ours.filter_by(test=command.argument)).all()
    else:
        number = command.number
        failed_here = select(Failure.bug_id).filter_by(pr_number=number)
        thread = (Bug.pr_number == number) | (Bug.issue_number == number)
        about = (thread & Bug.lead_id.is_(None)) | Bug.id.in_(failed_here)
        bugs = session.scalars(ours.where(about)).all()
    if not bugs:
        raise InputError("No bug is known for that. Give the test's id as the dashboard shows it.")
    if len(bugs) > 1:
        raise InputError(f"There are {len(bugs)} bugs here. Name the test.")
    return bugs[0]


_VERBS = {"verify": _verify, "approve": _approve, "retry": _retry, "ignore": _ignore}
