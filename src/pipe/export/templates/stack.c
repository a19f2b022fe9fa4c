/* ---- The stack, on which kernels keep their small buffers ---- */

typedef int cpu_kernel(void *const *memory, const slot *arguments);

#if defined(__linux__) && !defined(__GLIBC__) && !defined(__ANDROID__)
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ENOUGH_STACK = 1 << 20, ROOMY_STACK = 8 << 20 };

struct kernel_call {
    cpu_kernel *kernel;
    void *const *memory;
    const slot *arguments;
    int status;
};

static void *make_kernel_call(void *data)
{
    struct kernel_call *call = data;
    call->status = call->kernel(call->memory, call->arguments);
    return NULL;
}

static bool has_enough_stack(void)
{
    pthread_attr_t attributes;
    size_t size = 0;
    if (syscall(SYS_gettid) == getpid()) return true; /* The main thread's grows. */
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return false;
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_destroy(&attributes);
    return size >= ENOUGH_STACK;
}

/* musl gives a thread only 128 KiB by default, so such a caller waits while another thread runs the kernel. */
static int call_kernel(cpu_kernel *kernel, void *const *memory, const slot *arguments)
{
    struct kernel_call call = {kernel, memory, arguments, 1};
    pthread_attr_t attributes;
    pthread_t thread;
    if (has_enough_stack()) return kernel(memory, arguments);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, ROOMY_STACK);
    if (pthread_create(&thread, &attributes, make_kernel_call, &call) == 0) pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    return call.status;
}

#else
static int call_kernel(cpu_kernel *kernel, void *const *memory, const slot *arguments)
{
    return kernel(memory, arguments);
}
#endif
