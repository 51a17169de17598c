"""The names that the probe and the worker agree on."""

# Holds the path of the trial's scratch folder.
VARIABLE = "_OOMEDIC_PROBE"
PLUGIN = "oomedic_probe.plugin"

# In the scratch folder.
ORDERS = "orders.json"
PYTEST_STARTED = "pytest-started"
PROCESSES = "processes"

# In PROCESSES, after the process's own name.
JOURNAL = ".jsonl"
CAPTURE = ".memray"
OUTPUT = ".out"
HISTORY = ".history"
PRESENCE = ".presence"

# When the probe reads PyTorch's allocator: all the time; at an OOM, before a kill and at the end
# of a test's body; or not at all.
READINGS = ("often", "asked", "never")

# Allocation records carry no time, so each mark brackets itself with a mapping of this odd size.
MARK_BYTES = 4093
ITEM_BANNER = "[oomedic] running "
END_BANNER = "[oomedic] tests done"
