/* Calls that succeed and do nothing. */
#define NOOP(name) int name(void) { return 0; }

/* Kernels. */
NOOP(__cudaRegisterFatBinaryEnd) NOOP(__cudaUnregisterFatBinary) NOOP(__cudaRegisterFunction) NOOP(__cudaRegisterVar)
NOOP(__cudaLaunchKernel) NOOP(cudaLaunchKernel) NOOP(cudaLaunchKernelExC) NOOP(cudaLaunchCooperativeKernel)
NOOP(cuLaunchKernel) NOOP(cuLaunchCooperativeKernel)
NOOP(cudaFuncSetAttribute) NOOP(cudaKernelSetAttributeForDevice) NOOP(cuFuncSetAttribute) NOOP(cuFuncSetCacheConfig)
NOOP(cuModuleUnload) NOOP(cudaLibraryUnload) NOOP(cuTensorMapEncodeTiled) NOOP(cuTensorMapEncodeIm2col)
NOOP(cuLinkCreate_v2) NOOP(cuLinkAddData_v2) NOOP(cuLinkComplete)

/* Contexts, streams, events and graphs. */
NOOP(cuInit) NOOP(cuCtxSetCurrent) NOOP(cuCtxSetLimit) NOOP(cuCtxSynchronize)
NOOP(cuLogsRegisterCallback) NOOP(cuLogsUnregisterCallback)
NOOP(cudaStreamQuery) NOOP(cudaStreamDestroy)
NOOP(cudaEventSynchronize) NOOP(cudaEventQuery) NOOP(cudaEventDestroy)
NOOP(cudaThreadExchangeStreamCaptureMode) NOOP(cudaGraphLaunch) NOOP(cudaGraphDestroy) NOOP(cudaGraphExecDestroy)
NOOP(cudaGraphRetainUserObject) NOOP(cudaUserObjectRelease)

/* Memory. */
NOOP(cuMemMap) NOOP(cuMemSetAccess) NOOP(cuMemsetD32Async) NOOP(cudaMemcpyToSymbol) NOOP(cudaMemcpy2DAsync)

/* cuBLAS and cuBLASLt. */
NOOP(cublasDestroy_v2) NOOP(cublasSetStream_v2) NOOP(cublasSetWorkspace_v2) NOOP(cublasSetMathMode)
NOOP(cublasSetPointerMode_v2) NOOP(cublasSetSmCountTarget)
NOOP(cublasGemmEx) NOOP(cublasGemmStridedBatchedEx) NOOP(cublasSgemmEx) NOOP(cublasHgemm) NOOP(cublasDotEx)
NOOP(cublasSgemm_v2) NOOP(cublasSgemmStridedBatched) NOOP(cublasSgemv_v2) NOOP(cublasSdot_v2)
NOOP(cublasDgemm_v2) NOOP(cublasDgemmStridedBatched) NOOP(cublasDgemv_v2) NOOP(cublasDdot_v2)
NOOP(cublasLtMatmul) NOOP(cublasLtMatmulDescSetAttribute) NOOP(cublasLtMatmulDescDestroy)
NOOP(cublasLtMatmulPreferenceSetAttribute) NOOP(cublasLtMatmulPreferenceDestroy)
NOOP(cublasLtMatrixLayoutSetAttribute) NOOP(cublasLtMatrixLayoutDestroy)

/* cuDNN. */
NOOP(cudnnSetStream) NOOP(cudnnDestroy) NOOP(cudnnBackendSetAttribute) NOOP(cudnnBackendFinalize)
NOOP(cudnnBackendExecute) NOOP(cudnnBackendDestroyDescriptor)
