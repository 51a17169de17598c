"""The work that the database owns, and the leases on it."""
