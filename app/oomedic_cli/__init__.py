"""The `oomedic` command."""
