/* An OpenCL library that passes calls on to the real one, which it links. It logs each build, reports a device
 * with no doubles and small groups, allows each kernel still smaller ones, and with SPOIL_SOURCE set, gives the
 * compiler nonsense.
 */

#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define REAL(name) ((__typeof__(&name))dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t size, void *value, size_t *used)
{
    const cl_int code = REAL(clGetDeviceInfo)(device, what, size, value, used);
    if (what == CL_DEVICE_DOUBLE_FP_CONFIG) *(cl_device_fp_config *)value = 0;
    if (what == CL_DEVICE_MAX_WORK_GROUP_SIZE) *(size_t *)value = 256;
    return code;
}

enum { KERNEL_LIMIT = 128 };

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info what, size_t size,
                                void *value, size_t *used)
{
    const cl_int code = REAL(clGetKernelWorkGroupInfo)(kernel, device, what, size, value, used);
    if (what == CL_KERNEL_WORK_GROUP_SIZE) *(size_t *)value = KERNEL_LIMIT;
    return code;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                              const size_t *grid, const size_t *group, cl_uint count, const cl_event *waits,
                              cl_event *event)
{
    if (group[0] * group[1] * group[2] > KERNEL_LIMIT) return CL_INVALID_WORK_GROUP_SIZE;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, grid, group, count, waits, event);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **lines, const size_t *lengths,
                                     cl_int *code)
{
    const char *nonsense = "no such kernel";
    fputs("building\n", stderr);
    if (getenv("SPOIL_SOURCE")) count = 1, lines = &nonsense;
    return REAL(clCreateProgramWithSource)(context, count, lines, lengths, code);
}
