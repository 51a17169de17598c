"""Compares and edits Python source across commits. It only ever reads what it is given."""
