"""The CI systems that are reached at an address of their own. Each module defines `SYSTEM`."""
