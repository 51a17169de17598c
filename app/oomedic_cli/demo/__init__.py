"""`oomedic demo`: the whole loop on one machine, with a sample repository of our own."""
