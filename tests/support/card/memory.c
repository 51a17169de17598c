/* Device memory: a byte ledger over mappings that cost nothing until they are written. */
#include "card.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

enum { OK, INVALID = 1, OUT_OF_MEMORY = 2, NOT_SUPPORTED = 801 };
enum { UNKNOWN, HOST, DEVICE }; /* as cudaMemoryType and CUmemorytype */
#define GRAIN (2 * MIB)
#define COPY_LIMIT (16 * MIB) /* larger copies and fills are dropped */
#define MAX_BLOCKS (1 << 16)

typedef struct { u64 start, size; int kind, charged, device; } block;
static block blocks[MAX_BLOCKS];
static int block_count;
/* By device. It has a context once `owner` is set. */
static struct { u64 used; int file, owner; } shares[MAX_CARDS];
static u64 next_address = 1ULL << 44;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int last_error, current;
int cudaDeviceSynchronize(void);

static void publish(int device) {
    char text[4096];
    if (shares[device].owner != getpid()) {
        shares[device].owner = getpid();
        snprintf(text, sizeof text, "%s/%d/%d", ledger(), card_of(device), getpid());
        shares[device].file = open(text, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    }
    int length = sprintf(text, "%020llu", CONTEXT + shares[device].used);
    if (pwrite(shares[device].file, text, length, 0) < 0) perror("simulated card: ledger");
}

static u64 free_bytes(int device) {
    u64 taken = CONTEXT + shares[device].used + bytes_held_except(card_of(device), getpid());
    return taken > CAPACITY ? 0 : CAPACITY - taken;
}

/* Adds `bytes` (or takes them off, if negative) unless the card is full. */
static int charge(int device, long long bytes) {
    pthread_mutex_lock(&lock);
    int fits = bytes <= 0 || (u64)bytes <= free_bytes(device);
    if (fits) shares[device].used += bytes;
    if (bytes || shares[device].owner != getpid()) publish(device);
    pthread_mutex_unlock(&lock);
    return fits ? OK : OUT_OF_MEMORY;
}

static int remember(block added) {
    pthread_mutex_lock(&lock);
    if (block_count == MAX_BLOCKS) abort();
    blocks[block_count++] = added;
    pthread_mutex_unlock(&lock);
    return OK;
}

static block find(u64 address, int forget) {
    block found = {0};
    pthread_mutex_lock(&lock);
    for (int i = block_count; i--;) {
        if (address - blocks[i].start >= blocks[i].size) continue;
        found = blocks[i];
        if (forget) blocks[i] = blocks[--block_count];
        break;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static int map(u64 *start, u64 size, int kind, int charged) {
    if (!size) return *start = 0, OK;
    size = (size + GRAIN - 1) / GRAIN * GRAIN;
    if (charged && charge(current, size)) return last_error = OUT_OF_MEMORY;
    *start = __sync_fetch_and_add(&next_address, size);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    if (mmap((void *)*start, size, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED)
        perror("simulated card: mmap"), abort(); /* never pass this off as the card's OOM */
    madvise((void *)*start, size, MADV_NOHUGEPAGE);
    return remember((block){*start, size, kind, charged, current});
}

static int unmap(u64 start) {
    block found = find(start, 1);
    if (found.size) munmap((void *)found.start, found.size);
    return found.charged ? charge(found.device, -found.size) : OK;
}

/* Writes only pages that differ, so copying untouched memory leaves both sides untouched. */
static int copy(char *to, const char *from, size_t size) {
    if (size > COPY_LIMIT) return OK;
    for (size_t at = 0; at < size; at += 4096) {
        size_t part = size - at < 4096 ? size - at : 4096;
        if (memcmp(to + at, from + at, part)) memmove(to + at, from + at, part);
    }
    return OK;
}

static int fill(char *to, int value, size_t size) {
    char page[4096];
    if (size > COPY_LIMIT) return OK;
    memset(page, value, sizeof page);
    for (size_t at = 0; at < size; at += 4096) copy(to + at, page, size - at < 4096 ? size - at : 4096);
    return OK;
}

/* The runtime API. */
int cudaSetDevice(int device) { return card_of(device) < 0 ? (last_error = 101) : charge(current = device, 0); }
int cudaGetDevice(int *device) { *device = current; return OK; }
int cuCtxGetDevice(int *device) { return cudaGetDevice(device); }
int cudaGetLastError(void) { int error = last_error; last_error = OK; return error; }
int cudaPeekAtLastError(void) { return last_error; }
int cudaMalloc(u64 *start, size_t size) { return map(start, size, DEVICE, 1); }
int cudaFree(u64 start) { cudaDeviceSynchronize(); return unmap(start); }
int cudaHostAlloc(u64 *start, size_t size) { return map(start, size, HOST, 0); }
int cudaFreeHost(u64 start) { return unmap(start); }
int cudaHostRegister(u64 start, size_t size) { return remember((block){start, size, HOST, 0}); }
int cudaHostUnregister(u64 start) { return find(start, 1).size ? OK : INVALID; }
int cudaHostGetDevicePointer(u64 *device, u64 host) { *device = host; return OK; }
int cudaMemcpy(char *to, const char *from, size_t size) { return copy(to, from, size); }
int cudaMemcpyAsync(char *to, const char *from, size_t size) { return copy(to, from, size); }
int cudaMemset(char *to, int value, size_t size) { return fill(to, value, size); }
int cudaMemsetAsync(char *to, int value, size_t size) { return fill(to, value, size); }

int cudaMemGetInfo(size_t *available, size_t *total) {
    charge(current, 0);
    *available = free_bytes(current), *total = CAPACITY;
    return OK;
}

typedef struct { int type, device; u64 device_pointer, host_pointer; } pointer_attributes;
int cudaPointerGetAttributes(pointer_attributes *out, u64 address) {
    block found = find(address, 0);
    *out = (pointer_attributes){found.kind, found.device, found.kind ? address : 0, found.kind == DEVICE ? 0 : address};
    return OK;
}

/* The driver API. Reserved addresses are free; a physical handle is its size plus its device. */
int cuMemAddressReserve(u64 *start, size_t size) { return map(start, size, DEVICE, 0); }
int cuMemAddressFree(u64 start) { return unmap(start); }
int cuMemCreate(u64 *handle, size_t size) { *handle = size + current; return charge(current, size); }
int cuMemGetAllocationGranularity(size_t *size) { *size = GRAIN; return OK; }
int cuMemGetInfo_v2(size_t *available, size_t *total) { return cudaMemGetInfo(available, total); }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *flags = 0, *active = !!shares[device].owner; return OK; }
int cuMemRelease(u64 handle) { return charge(handle % MAX_CARDS, -(handle - handle % MAX_CARDS)); }
int cuMemExportToShareableHandle(void) { return NOT_SUPPORTED; }
int cuMemImportFromShareableHandle(void) { return NOT_SUPPORTED; }
int cuMemUnmap(u64 start, size_t size) { madvise((void *)start, size, MADV_DONTNEED); return OK; }

int cuPointerGetAttribute(void *out, int attribute, u64 address) {
    block found = find(address, 0);
    if (!found.kind) return INVALID;
    switch (attribute) {
    case 2: *(unsigned *)out = found.kind; return OK; /* memory type */
    case 3: *(u64 *)out = address; return OK;         /* device pointer */
    case 9: *(int *)out = found.device; return OK;    /* device ordinal */
    case 11: *(u64 *)out = found.start; return OK;    /* range start */
    default: return INVALID;
    }
}
