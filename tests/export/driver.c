/* Serves calls of the export named `job`, which tests/export/running.py sends through standard input.
 * Each block of memory is allocated at its exact size, so that the sanitizers see any stray access.
 */

#include "job.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#define CHECK(holds) do { if (!(holds)) { fprintf(stderr, "driver: %s failed\n", #holds); exit(3); } } while (0)

#ifdef OWN_QUEUE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static cl_context own_context;
static cl_command_queue own_queue;

static cl_uint references(void)
{
    cl_uint count = 0;
    clGetContextInfo(own_context, CL_CONTEXT_REFERENCE_COUNT, sizeof count, &count, NULL);
    return count;
}
#endif

#ifdef OWN_STREAM
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxPushCurrent_v2(void *), cuMemFree_v2(void *);
int cuStreamCreate(void **, unsigned), cuStreamSynchronize(void *), cuMemAlloc_v2(void **, size_t);
int cuMemcpyHtoDAsync_v2(void *, void *, size_t, void *), cuMemcpyDtoHAsync_v2(void *, void *, size_t, void *);
static void *own_stream;
#endif

#ifdef OWN_CONTEXT
#include "driver_opengl.h"
#endif

static void receive(void *data, size_t size) { CHECK(fread(data, 1, size, stdin) == size); }

static int64_t receive_number(void)
{
    int64_t number;
    receive(&number, sizeof number);
    return number;
}

static void send(const void *data, int64_t size)
{
    fwrite(&size, sizeof size, 1, stdout);
    fwrite(data, 1, (size_t)size, stdout);
}

static void serve(job_context *context, int verb)
{
    job_params own = job_default_params(), *params = receive_number() ? &own : NULL;
    pipe_buffer arrays[ARRAY_COUNT];
    struct { void *host, *mem; int64_t size, form[5]; uint32_t texture; } blocks[ARRAY_COUNT];
    char watched[200] = "{}";
    for (int64_t fields = receive_number(); fields > 0; fields--) {
        const int64_t offset = receive_number();
        receive((char *)&own + offset, (size_t)receive_number());
    }
    const int64_t count = receive_number();
    for (int i = 0; i < count; i++) {
        blocks[i].size = receive_number();
        blocks[i].host = malloc((size_t)blocks[i].size);
        blocks[i].mem = NULL;
        blocks[i].texture = 0;
        receive(blocks[i].form, sizeof blocks[i].form);
        receive(blocks[i].host, (size_t)blocks[i].size);
        if (receive_number()) {
#ifdef OWN_QUEUE
            blocks[i].mem = clCreateBuffer(own_context, CL_MEM_COPY_HOST_PTR, blocks[i].size, blocks[i].host, NULL);
#elif defined(OWN_STREAM)
            CHECK(!cuMemAlloc_v2(&blocks[i].mem, blocks[i].size));
            CHECK(!cuMemcpyHtoDAsync_v2(blocks[i].mem, blocks[i].host, blocks[i].size, own_stream));
#elif defined(OWN_CONTEXT)
            blocks[i].texture = make_texture(blocks[i].form, blocks[i].host);
#endif
            CHECK(blocks[i].mem || blocks[i].texture);
        }
    }
    for (int i = 0; i < ARRAY_COUNT; i++) {
        const int64_t block = receive_number();
        receive(&arrays[i], sizeof arrays[i]);
        if (block >= 0 && blocks[block].mem) arrays[i].mem = blocks[block].mem;
        else if (block >= 0 && blocks[block].texture) arrays[i].texture += blocks[block].texture;
        else if (block >= 0) arrays[i].host = blocks[block].host;
    }
#ifdef OWN_CONTEXT
    set_awkward_state(true);
    const struct state before = current_state();
    seen.draws = seen.links = 0;
#endif
    const char status = (char)(verb == 'r' ? job_run(ARGUMENTS) : job_shape(ARGUMENTS));
#ifdef OWN_CONTEXT
    const struct state after = current_state();
    CHECK(!memcmp(&before, &after, sizeof before));
    sprintf(watched, "{\"largest\": %d, \"draws\": %d, \"links\": %d, \"version\": \"%.13s\"}", seen.largest, seen.draws,
            seen.links, glGetString(GL_VERSION));
#endif
    send(&status, 1);
    send(job_error(context), (int64_t)strlen(job_error(context)));
    send(job_variant(context), (int64_t)strlen(job_variant(context)));
    send(watched, (int64_t)strlen(watched));
    send(arrays, sizeof arrays);
    for (int i = 0; i < count; i++) {
#ifdef OWN_QUEUE
        if (blocks[i].mem) {
            CHECK(!clEnqueueReadBuffer(own_queue, blocks[i].mem, 1, 0, blocks[i].size, blocks[i].host, 0, NULL, NULL));
            clReleaseMemObject(blocks[i].mem);
        }
#elif defined(OWN_STREAM)
        if (blocks[i].mem) {
            CHECK(!cuMemcpyDtoHAsync_v2(blocks[i].host, blocks[i].mem, blocks[i].size, own_stream));
            CHECK(!cuStreamSynchronize(own_stream) && !cuMemFree_v2(blocks[i].mem));
        }
#elif defined(OWN_CONTEXT)
        if (blocks[i].texture) end_texture(blocks[i].texture, blocks[i].form, blocks[i].host);
#endif
        send(blocks[i].host, blocks[i].size);
        free(blocks[i].host);
    }
    fflush(stdout);
}

int main(void)
{
    job_options options = {OPTIONS};
    job_context *context;
#ifdef _WIN32
    _setmode(0, _O_BINARY);
    _setmode(1, _O_BINARY);
#endif
#ifdef OWN_QUEUE
    cl_platform_id platform;
    cl_device_id device;
    CHECK(!clGetPlatformIDs(1, &platform, NULL) && !clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    own_context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    options.queue = own_queue = clCreateCommandQueue(own_context, device, OWN_QUEUE, NULL);
    const cl_uint before = references();
#elif defined(OWN_STREAM)
    void *primary;
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&primary, 0) && !cuCtxPushCurrent_v2(primary));
    CHECK(!cuStreamCreate(&own_stream, 1));
    options.stream = own_stream;
#elif defined(OWN_CONTEXT)
    options.user = &seen;
    options.get_proc_address = find_watched;
    if (!options.make_context) CHECK(make_own_context(&seen));
#endif
    job_create(&context, &options); /* If that fails, each call reports why. */
    for (int verb; (verb = getchar()) != EOF;) serve(context, verb);
    job_destroy(context);
#ifdef OWN_QUEUE
    /* Every buffer, program and kernel holds a reference. The driver's threads let go of theirs a little late. */
    for (long tries = 0; references() != before; tries++) CHECK(tries < 200000000);
    clReleaseCommandQueue(own_queue);
    clReleaseContext(own_context);
#elif defined(OWN_CONTEXT)
    end_own_context();
#endif
    return 0;
}
