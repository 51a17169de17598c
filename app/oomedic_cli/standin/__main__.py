"""The stand-in as a process, to rehearse a set-up on copies of your own repositories."""

import argparse
import secrets
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

from oomedic.errors import InputError
from oomedic_cli.standin import StandIn


def _serve(options: argparse.Namespace) -> None:
    with StandIn(options.directory, options.port) as hub:
        for given in options.repository:
            name, _, path = given.partition("=")
            hub.add_repository(name, Path(path or "."))
        secret = secrets.token_hex(20)
        hub.set_webhook(options.webhook, secret)
        variables = hub.environment() | {
            "OOMEDIC_WEBHOOK_SECRET": secret,
            "OOMEDIC_REPOSITORIES": ",".join(repo.full_name for repo in hub.repositories.values()),
        }
        print("\n".join(f"export {n}={shlex.quote(v)}" for n, v in variables.items()), flush=True)
        for repo in hub.repositories.values():
            print(
                f"{repo.full_name} is at {repo.html_url}. To report a failed job with its log:\n"
                '  curl -H "Authorization: Bearer $OOMEDIC_GITHUB_TOKEN" --data-binary @job.log '
                f"'{repo.html_url}/jobs?labels=self-hosted,gpu'",
                file=sys.stderr,
            )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser("python -m oomedic_cli.standin", description=__doc__)
    parser.add_argument("directory", type=Path, help="an empty folder for its git repositories")
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1; a free one by default")
    parser.add_argument("--repository", action="append", default=[], metavar="OWNER/NAME=PATH")
    parser.add_argument("--webhook", default="http://127.0.0.1:8000/webhooks/github", metavar="URL")
    try:
        _serve(parser.parse_args())
    except (InputError, OSError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
