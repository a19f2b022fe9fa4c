/* ---- The part of OpenCL 1.2 that is used, so that no headers are needed. Every handle is a void *. ---- */

#define OPENCL_FUNCTIONS(F) \
    F(int32_t, GetPlatformIDs, (uint32_t, void **, uint32_t *)) \
    F(int32_t, GetPlatformInfo, (void *, uint32_t, size_t, void *, size_t *)) \
    F(int32_t, GetDeviceIDs, (void *, uint64_t, uint32_t, void **, uint32_t *)) \
    F(int32_t, GetDeviceInfo, (void *, uint32_t, size_t, void *, size_t *)) \
    F(void *, CreateContext, (const intptr_t *, uint32_t, void *const *, void *, void *, int32_t *)) \
    F(int32_t, RetainContext, (void *)) \
    F(int32_t, ReleaseContext, (void *)) \
    F(void *, CreateCommandQueue, (void *, void *, uint64_t, int32_t *)) \
    F(int32_t, GetCommandQueueInfo, (void *, uint32_t, size_t, void *, size_t *)) \
    F(int32_t, RetainCommandQueue, (void *)) \
    F(int32_t, ReleaseCommandQueue, (void *)) \
    F(void *, CreateBuffer, (void *, uint64_t, size_t, void *, int32_t *)) \
    F(int32_t, GetMemObjectInfo, (void *, uint32_t, size_t, void *, size_t *)) \
    F(int32_t, ReleaseMemObject, (void *)) \
    F(void *, CreateProgramWithSource, (void *, uint32_t, const char *const *, const size_t *, int32_t *)) \
    F(int32_t, BuildProgram, (void *, uint32_t, void *const *, const char *, void *, void *)) \
    F(int32_t, GetProgramBuildInfo, (void *, void *, uint32_t, size_t, void *, size_t *)) \
    F(int32_t, ReleaseProgram, (void *)) \
    F(void *, CreateKernel, (void *, const char *, int32_t *)) \
    F(int32_t, GetKernelWorkGroupInfo, (void *, void *, uint32_t, size_t, void *, size_t *)) \
    F(int32_t, SetKernelArg, (void *, uint32_t, size_t, const void *)) \
    F(int32_t, ReleaseKernel, (void *)) \
    F(int32_t, EnqueueReadBuffer, (void *, void *, uint32_t, size_t, size_t, void *, uint32_t, void *, void *)) \
    F(int32_t, EnqueueWriteBuffer, (void *, void *, uint32_t, size_t, size_t, void *, uint32_t, void *, void *)) \
    F(int32_t, EnqueueNDRangeKernel, \
      (void *, void *, uint32_t, const size_t *, const size_t *, const size_t *, uint32_t, void *, void *)) \
    F(int32_t, Finish, (void *))

struct opencl {
#define MEMBER(result, name, parameters) result(DRIVER_CALL *name) parameters;
    OPENCL_FUNCTIONS(MEMBER)
};

enum {
    PLATFORM_NAME = 0x0902,
    DEVICE_TYPE = 0x1000,
    DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    DEVICE_SINGLE_FP_CONFIG = 0x101B,
    DEVICE_LOCAL_MEM_SIZE = 0x1023,
    DEVICE_AVAILABLE = 0x1027,
    DEVICE_COMPILER_AVAILABLE = 0x1028,
    DEVICE_NAME = 0x102B,
    DEVICE_DOUBLE_FP_CONFIG = 0x1032,
    DEVICE_HOST_UNIFIED_MEMORY = 0x1035,
    KERNEL_WORK_GROUP_SIZE = 0x11B0,
    QUEUE_CONTEXT = 0x1090,
    QUEUE_DEVICE = 0x1091,
    QUEUE_PROPERTIES = 0x1093,
    MEM_OBJECT_TYPE = 0x1100,
    MEM_OBJECT_SIZE = 0x1102,
    MEM_OBJECT_CONTEXT = 0x1106,
    MEM_OBJECT_BUFFER = 0x10F0,
    PROGRAM_BUILD_LOG = 0x1183,

    TYPE_GPU = 1 << 2,
    FLOATS_KEEP_DENORMALS = 1 << 0,
    FLOATS_ROUND_DIVISION = 1 << 7,
    QUEUE_OUT_OF_ORDER = 1 << 0,
    MEM_READ_WRITE = 1 << 0
};

static const char *const opencl_libraries[] = {
#if defined(_WIN32)
    "OpenCL.dll",
#elif defined(__APPLE__)
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
#else
    "libOpenCL.so.1", "libOpenCL.so",
#endif
    NULL
};

static const char *opencl_code_name(int32_t code)
{
    switch (code) {
    case -2: return "CL_DEVICE_NOT_AVAILABLE";
    case -4: return "CL_MEM_OBJECT_ALLOCATION_FAILURE";
    case -5: return "CL_OUT_OF_RESOURCES";
    case -6: return "CL_OUT_OF_HOST_MEMORY";
    case -11: return "CL_BUILD_PROGRAM_FAILURE";
    case -30: return "CL_INVALID_VALUE";
    case -34: return "CL_INVALID_CONTEXT";
    case -36: return "CL_INVALID_COMMAND_QUEUE";
    case -38: return "CL_INVALID_MEM_OBJECT";
    case -54: return "CL_INVALID_WORK_GROUP_SIZE";
    case -55: return "CL_INVALID_WORK_ITEM_SIZE";
    case -59: return "CL_INVALID_OPERATION";
    case -61: return "CL_INVALID_BUFFER_SIZE";
    case -63: return "CL_INVALID_GLOBAL_WORK_SIZE";
    default: return "error";
    }
}
