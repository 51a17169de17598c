"""From a delivery to a failure: the inbox, trust and provenance."""
