/* What the card says about itself, and streams, events, graphs and kernels that do no work. */
#include "card.h"
#include <dlfcn.h>
#include <driver_types.h>
#include <pthread.h>

enum { OK, NOT_SUPPORTED = 801 };
#define SHARED_OPT_IN 232448
static int handle(void **out) { *out = calloc(1, 64); return OK; } /* never freed */

/* The runtime and the driver number their attributes alike. */
static const int ATTRIBUTES[256] = {
    [cudaDevAttrMaxThreadsPerBlock] = 1024, [cudaDevAttrWarpSize] = 32,
    [cudaDevAttrMaxBlockDimX] = 1024, [cudaDevAttrMaxBlockDimY] = 1024, [cudaDevAttrMaxBlockDimZ] = 64,
    [cudaDevAttrMaxGridDimX] = 2147483647, [cudaDevAttrMaxGridDimY] = 65535, [cudaDevAttrMaxGridDimZ] = 65535,
    [cudaDevAttrMaxSharedMemoryPerBlock] = 49152, [cudaDevAttrMaxSharedMemoryPerBlockOptin] = SHARED_OPT_IN,
    [cudaDevAttrMaxSharedMemoryPerMultiprocessor] = 233472, [cudaDevAttrReservedSharedMemoryPerBlock] = 1024,
    [cudaDevAttrMaxRegistersPerBlock] = 65536, [cudaDevAttrMaxRegistersPerMultiprocessor] = 65536,
    [cudaDevAttrMultiProcessorCount] = 132, [cudaDevAttrMaxThreadsPerMultiProcessor] = 2048,
    [cudaDevAttrMaxBlocksPerMultiprocessor] = 32, [cudaDevAttrL2CacheSize] = 50 * MIB,
    [cudaDevAttrComputeCapabilityMajor] = 9, [cudaDevAttrUnifiedAddressing] = 1,
    [cudaDevAttrCanMapHostMemory] = 1, [cudaDevAttrCooperativeLaunch] = 1, [cudaDevAttrClusterLaunch] = 1,
    [cudaDevAttrClockRate] = 1980000, [cudaDevAttrMemoryClockRate] = 2619000, [cudaDevAttrGlobalMemoryBusWidth] = 5120,
    [102] = 1, /* virtual memory management */
};
int cudaDeviceGetAttribute(int *value, unsigned which) { *value = which < 256 ? ATTRIBUTES[which] : 0; return OK; }
int cuDeviceGetAttribute(int *value, unsigned which) { return cudaDeviceGetAttribute(value, which); }

int cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
    *out = (struct cudaDeviceProp){
        .name = CARD_NAME, .totalGlobalMem = CAPACITY, .major = 9, .warpSize = 32,
        .multiProcessorCount = 132, .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {2147483647, 65535, 65535},
        .sharedMemPerBlock = 49152, .sharedMemPerBlockOptin = SHARED_OPT_IN, .sharedMemPerMultiprocessor = 233472,
        .regsPerBlock = 65536, .regsPerMultiprocessor = 65536, .maxBlocksPerMultiProcessor = 32,
        .l2CacheSize = 50 * MIB, .memoryBusWidth = 5120, .unifiedAddressing = 1, .canMapHostMemory = 1,
        .cooperativeLaunch = 1, .clusterLaunch = 1};
    char uuid[41], *digits = uuid + strlen("GPU");
    card_uuid(card_of(device), 0, uuid);
    for (int i = 0; i < 16; i++, digits += 2) sscanf(digits += *digits == '-', "%2hhx", &out->uuid.bytes[i]);
    return OK;
}

/* Calls whose whole answer is one number, or one new handle, in their first argument. */
#define ANSWER(name, value) int name(int *out) { *out = value; return OK; }
#define HANDLE(name) int name(void **out) { return handle(out); }
ANSWER(cudaDeviceCanAccessPeer, 0)
ANSWER(cudaDriverGetVersion, 13000) ANSWER(cuDriverGetVersion, 13000) ANSWER(cudaRuntimeGetVersion, 13000)
ANSWER(cudaOccupancyMaxActiveBlocksPerMultiprocessor, 2) ANSWER(cuOccupancyMaxActiveBlocksPerMultiprocessor, 2)
ANSWER(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
ANSWER(cudaOccupancyMaxActiveClusters, 16) ANSWER(cuOccupancyMaxActiveClusters, 16)
HANDLE(cudaStreamCreate) HANDLE(cudaStreamCreateWithFlags) HANDLE(cudaStreamCreateWithPriority)
HANDLE(cudaEventCreate) HANDLE(cudaEventCreateWithFlags) HANDLE(cudaGraphInstantiateWithFlags)
HANDLE(cudaUserObjectCreate) HANDLE(cudaGetSymbolAddress) HANDLE(cudaLibraryLoadData) HANDLE(cudaLibraryGetKernel)
HANDLE(cuModuleLoad) HANDLE(cuModuleLoadData) HANDLE(cuModuleLoadDataEx)
HANDLE(cublasCreate_v2) HANDLE(cublasLtMatmulDescCreate) HANDLE(cublasLtMatmulPreferenceCreate)
HANDLE(cublasLtMatrixLayoutCreate) HANDLE(cudnnCreate)

int cudaGetDeviceCount(int *count) { for (*count = 0; card_of(*count) >= 0;) ++*count; return OK; }
int cuDeviceGetCount(int *count) { return cudaGetDeviceCount(count); }
int cuDeviceGet(int *handle, int device) { *handle = device; return OK; }
int cuCtxGetCurrent(long *context) { *context = 1; return OK; }
int cuDevicePrimaryCtxRetain(long *context) { *context = 1; return OK; }
int cuCtxGetLimit(size_t *limit) { *limit = 64 * MIB; return OK; }
int cudaDeviceGetPCIBusId(char *id, int size) { snprintf(id, size, "0000:00:00.0"); return OK; }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *least = 0, *greatest = -5; return OK; }
int cudaStreamGetPriority(void *stream, int *priority) { *priority = 0; return OK; }
int cudaEventElapsedTime(float *milliseconds) { *milliseconds = 1; return OK; }
int cudaStreamAddCallback(void *stream, void (*call)(void *, int, void *), void *data) { call(stream, OK, data); return OK; }

/* A host function runs on a thread of the driver's. Synchronising waits for it, and so does cudaFree. */
typedef struct { void (*call)(void *), *data; } host_function;
static _Atomic int host_functions;
int cudaDeviceSynchronize(void) { while (host_functions) usleep(100); return OK; }
int cudaStreamSynchronize(void) { return cudaDeviceSynchronize(); }

static void *run_on_host(void *given) {
    host_function *function = given;
    function->call(function->data);
    free(function);
    host_functions--;
    return NULL;
}

int cudaLaunchHostFunc(void *stream, void (*call)(void *), void *data) {
    pthread_t thread;
    host_function *function = malloc(sizeof *function);
    *function = (host_function){call, data};
    host_functions++;
    return pthread_create(&thread, NULL, run_on_host, function) ?: pthread_detach(thread);
}

int cuGetErrorString(int code, const char **text) {
    *text = code == 2 ? "out of memory" : code == NOT_SUPPORTED ? "operation not supported" : "invalid argument";
    return OK;
}

/* Kernels. */
void *__cudaRegisterFatBinary(void *binary) { return binary; }
int __cudaGetKernel(void **kernel, void *function) { *kernel = function; return OK; }
int cuFuncGetAttribute(int *value, int which) { *value = which == 0 ? 1024 : which == 4 ? 32 : 0; return OK; }
int cudaFuncGetAttributes(struct cudaFuncAttributes *out) {
    out->sharedSizeBytes = out->constSizeBytes = out->localSizeBytes = 0;
    out->maxThreadsPerBlock = 1024, out->numRegs = 32, out->maxDynamicSharedSizeBytes = SHARED_OPT_IN;
    out->ptxVersion = out->binaryVersion = 90;
    return OK;
}

/* Graph capture, one at a time. A stream joins it by waiting for an event that was recorded in it. */
typedef struct { u64 capture; } member;
static u64 capture, captures;
static int captured(member *it) { return capture && (u64)it > 2 && it->capture == capture; } /* 0-2: default streams */
int cudaStreamBeginCapture(member *stream) { stream->capture = capture = ++captures; return OK; }
int cudaStreamEndCapture(member *stream, u64 *graph) { *graph = capture, capture = 0; return OK; }
int cudaStreamIsCapturing(member *stream, int *status) { *status = captured(stream); return OK; }
int cudaEventRecord(member *event, member *stream) { event->capture = captured(stream) ? capture : 0; return OK; }
int cudaEventRecordWithFlags(member *event, member *stream) { return cudaEventRecord(event, stream); }
int cudaGraphGetNodes(u64 graph, void **nodes, size_t *count) { *count = !nodes; return OK; }

int cudaStreamWaitEvent(member *stream, member *event) {
    if (captured(event) && (u64)stream > 2) stream->capture = capture;
    return OK;
}

int cudaStreamGetCaptureInfo(member *stream, int *status, u64 *id, u64 *graph, void **nodes, void **edges, size_t *count) {
    *status = captured(stream);
    if (id) *id = capture;
    if (graph) *graph = capture;
    if (nodes) *nodes = NULL;
    if (edges) *edges = NULL;
    if (count) *count = 0;
    return OK;
}

/* cuBLAS. PyTorch allocates the workspaces itself, so those are real. */
int cublasGetMathMode(void *blas, int *mode) { *mode = 0; return OK; }
int cublasGetPointerMode_v2(void *blas, int *mode) { *mode = 0; return OK; }
int cublasLtMatmulAlgoGetHeuristic(void *blas, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
    memset(results, 0, 96); /* one cublasLtMatmulHeuristicResult_t */
    *found = 1;
    return OK;
}

/* cuDNN's graph API: every graph has one engine, and it needs no workspace. A real one often does. */
int cudnnGetStream(void *dnn, void **stream) { *stream = NULL; return OK; }
int cudnnBackendCreateDescriptor(int type, void **out) { return handle(out); }
int cudnnBackendGetAttribute(void *descriptor, int name, int type, long wanted, long *count, void *out) {
    enum { INT64 = 3, INT32 = 23, HEURISTIC_RESULTS = 202, ENGINE = 300 };
    if (type == INT64 && out && wanted) *(long *)out = 0;
    if (type == INT32 && out && wanted) *(int *)out = 0;
    if (count) *count = type == INT64 || type == INT32 || name == HEURISTIC_RESULTS || name == ENGINE;
    return OK;
}

/* Driver calls looked up by name. One that is missing here fails when called; it does not pretend. */
static int unsupported(void) { return NOT_SUPPORTED; }
int cuGetProcAddress_v2(const char *name, void **function, int version, u64 flags, int *status) {
    char newer[256];
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    snprintf(newer, sizeof newer, "%s_v2", name);
    *function = dlsym(self, newer) ?: dlsym(self, name) ?: (void *)unsupported;
    if (status) *status = 0;
    return OK;
}
int cudaGetDriverEntryPointByVersion(const char *name, void **function, int version, u64 flags, int *status) {
    return cuGetProcAddress_v2(name, function, version, flags, status);
}
