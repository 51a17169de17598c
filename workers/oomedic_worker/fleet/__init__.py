"""The Celery worker: it claims work, keeps its leases and reports its presence."""
