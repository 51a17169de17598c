"""An investigation on one runner. It needs a checkout and a device, and nothing of the service."""
