"""`python -m oomedic_cli` is the `oomedic` command."""

from oomedic_cli.main import main

main()
