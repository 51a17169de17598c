"""Marks the stacks of a record that belong to a declared pool or cache."""

from oomedic.config.pool import Pool
from oomedic.memory.pool_frames import is_pool
from oomedic.memory.record import MemoryRecord, Rise


def mark_pools(record: MemoryRecord, declared: Pool) -> MemoryRecord:
    """A cache grows by design. Caches that pile up, one for each request, are still a leak."""

    def by_design(rise: Rise) -> bool:
        return is_pool(rise.stack, declared) and (rise.regrown or rise.shape != "growing")

    rises = record.rises and tuple(
        rise.model_copy(update={"shape": "pool"}) if by_design(rise) else rise
        for rise in record.rises
    )
    leaking = {rise.stack for rise in rises or () if rise.shape == "growing"}
    sites = tuple(
        site.model_copy(update={"pool": True})
        if site.stack not in leaking and is_pool(site.stack, declared)
        else site
        for site in record.sites
    )
    beside = tuple(mark_pools(other, declared) for other in record.beside)
    return record.model_copy(update={"rises": rises, "sites": sites, "beside": beside})
