"""One module for each subcommand; its function `command` is the entry."""
