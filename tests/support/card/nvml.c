/* libnvidia-ml for the simulated cards: it reads the ledger.
 *
 * $SIMULATED_KIND may be "container" (the host's pids), "mig" (one instance fills each card),
 * "unified" (no memory figures) or "old" (a driver before 510).
 */
#include "card.h"

enum { OK, INVALID = 2, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, NO_DRIVER = 9, NO_FUNCTION = 13 };
#define RESERVED (1024 * MIB)
#define RETURNS(name, code) int name(void) { return code; }
#define INIT(name) RETURNS(name, card_count() ? OK : NO_DRIVER)
INIT(nvmlInit) INIT(nvmlInit_v2) INIT(nvmlInitWithFlags) RETURNS(nvmlShutdown, OK)
RETURNS(nvmlDeviceGetGpuFabricInfoV, NOT_SUPPORTED)
RETURNS(nvmlDeviceGetNvLinkRemoteDeviceType, NOT_SUPPORTED) RETURNS(nvmlDeviceGetNvLinkRemotePciInfo_v2, NOT_SUPPORTED)

/* A handle is 1 + the card's index, and INSTANCE more for its MIG instance. */
#define INSTANCE 100
static int card(long handle) { return handle % INSTANCE - 1; }
static int is(const char *kind) { return !strcmp(getenv("SIMULATED_KIND") ?: "", kind); }
static int handle_of(int index, long *handle) { *handle = index + 1; return index < 0 || index >= card_count() ? INVALID : OK; }

const char *nvmlErrorString(int code) { return "error"; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 13000; return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = card_count(); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { return handle_of(index, handle); }
int nvmlDeviceGetHandleByUUID(const char *uuid, long *handle) { return handle_of(card_named(uuid, strlen(uuid)), handle); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, long *handle) { return handle_of(0, handle); }
int nvmlDeviceGetIndex(long handle, unsigned *index) { *index = card(handle); return OK; }
int nvmlDeviceGetName(long handle, char *name, unsigned size) { snprintf(name, size, CARD_NAME); return OK; }
int nvmlDeviceGetUUID(long handle, char *uuid) { card_uuid(card(handle), handle > INSTANCE, uuid); return OK; }
int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) { *major = 9, *minor = 0; return OK; }
int nvmlDeviceGetMaxMigDeviceCount(long handle, unsigned *count) { *count = 7; return OK; }

int nvmlDeviceGetMigMode(long handle, unsigned *current, unsigned *pending) {
    *current = *pending = 1;
    return is("mig") ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMigDeviceHandleByIndex(long handle, unsigned slot, long *instance) {
    *instance = handle + INSTANCE;
    return slot == 2 ? OK : NOT_FOUND;
}

static int memory_status(long handle) {
    return is("unified") ? NOT_SUPPORTED : is("mig") && handle < INSTANCE ? NO_PERMISSION : OK;
}

typedef struct { u64 total, free, used; } memory_v1;
int nvmlDeviceGetMemoryInfo(long handle, memory_v1 *out) {
    u64 used = bytes_held_except(card(handle), 0);
    *out = (memory_v1){CAPACITY + RESERVED, CAPACITY - used, used + RESERVED};
    return memory_status(handle);
}

typedef struct { unsigned version; u64 total, reserved, free, used; } memory_v2;
int nvmlDeviceGetMemoryInfo_v2(long handle, memory_v2 *out) {
    u64 used = bytes_held_except(card(handle), 0);
    *out = (memory_v2){out->version, CAPACITY + RESERVED, RESERVED, CAPACITY - used, used};
    return is("old") ? NO_FUNCTION : memory_status(handle);
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, holder *out) {
    holder found[MAX_HOLDERS];
    unsigned room = *count;
    *count = list_holders(card(handle), found);
    if (*count > room) return TOO_SMALL;
    for (unsigned i = 0; i < *count; i++) out[i] = found[i], out[i].pid += is("container") ? 5000000 : 0;
    return OK;
}

/* PyTorch asks this only to name other processes in its OOM message. */
int nvmlDeviceGetComputeRunningProcesses(long handle, unsigned *count) { *count = 0; return OK; }
