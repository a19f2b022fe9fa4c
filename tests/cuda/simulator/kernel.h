// Makes one CUDA kernel a C++ function for the host. The threads of a block take turns between barriers.
#include <ucontext.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <tuple>
#include <vector>

#define __global__
#define __device__
#define __constant__
#define __shared__ thread_local
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(...)
#define __expf expf
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __popcll __builtin_popcountll
#define asm(...) result = converted(#__VA_ARGS__, value)

struct Dim { unsigned x, y, z; };
static Dim threadIdx, blockIdx, blockDim;
__shared__ __align__(16) unsigned char SHARED[1 << 18];

template <class To, class From> static To bits_of(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
static float __uint_as_float(unsigned a) { return bits_of<float>(a); }
static unsigned __float_as_uint(float a) { return bits_of<unsigned>(a); }
static double __longlong_as_double(long long a) { return bits_of<double>(a); }
static long long __double_as_longlong(double a) { return bits_of<long long>(a); }
// A thread runs alone, as if its warp had diverged.
static unsigned __activemask() { return 1; }
static unsigned __ballot_sync(unsigned, bool) { abort(); }
template <class T> static T __shfl_up_sync(unsigned, T, int) { abort(); }
template <class T> static T __shfl_down_sync(unsigned, T, int) { abort(); }
static int __float2int_rz(float a) { return a != a ? 0 : a >= 0x1p31f ? 0x7fffffff : fmaxf(a, -0x1p31f); }
static int __clz(int a) { return a ? __builtin_clz(a) : 32; }
static int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
static float converted(const char *, unsigned short half) { return bits_of<_Float16>(half); }
static unsigned converted(const char *instruction, float a)
{
    if (strstr(instruction, "f16")) return bits_of<unsigned short>((_Float16)a);
    return fminf(fmaxf(a, 0), strstr(instruction, "u8") ? 255 : 65535);
}

#define ATOMIC(T, name, result) static T atomic##name(T *p, T b) { T a = *p; *p = result; return a; }
#define INTEGER(T) \
    static T min(T a, T b) { return a < b ? a : b; } \
    static T max(T a, T b) { return a < b ? b : a; } \
    static T atomicCAS(T *p, T seen, T b) { T a = *p; if (a == seen) *p = b; return a; } \
    ATOMIC(T, Add, 0ull + a + b) ATOMIC(T, Min, min(a, b)) ATOMIC(T, Max, max(a, b)) \
    ATOMIC(T, And, a & b) ATOMIC(T, Or, a | b) ATOMIC(T, Xor, a ^ b)
INTEGER(int) INTEGER(unsigned) INTEGER(long long) INTEGER(unsigned long long)
ATOMIC(float, Add, a + b) ATOMIC(double, Add, a + b)

struct Thread { ucontext_t context; Dim index; bool is_done; };
static ucontext_t scheduler;
static Thread *running;
static std::function<void()> *body;
static void __syncthreads() { swapcontext(&running->context, &scheduler); }

static void run_block(Dim block, bool has_barriers)
{
    const size_t count = block.x * block.y * block.z, stack = 1 << 17;
    static char *stacks = has_barriers ? (char *)malloc(count * stack) : nullptr;
    std::vector<Thread> threads(has_barriers ? count : 0);
    for (unsigned i = 0; i < count; i++) {
        threadIdx = {i % block.x, i / block.x % block.y, i / block.x / block.y};
        if (!has_barriers) { (*body)(); continue; }
        getcontext(&threads[i].context);
        threads[i].context.uc_stack = {stacks + i * stack, 0, stack};
        threads[i].context.uc_link = &scheduler;
        threads[i].index = threadIdx;
        makecontext(&threads[i].context, [] { (*body)(); running->is_done = true; }, 0);
    }
    for (bool is_busy = true; is_busy;) {
        is_busy = false;
        for (Thread &thread : threads) {
            if (thread.is_done) continue;
            running = &thread, threadIdx = thread.index, is_busy = true;
            swapcontext(&scheduler, &thread.context);
        }
    }
}

// Copies a launch's arguments, as the driver does, and gives the work that is left to do.
template <class... A>
static std::function<void()> bound(void (*kernel)(A...), void **values, Dim grid, Dim block, bool has_barriers)
{
    std::tuple<A...> arguments{*(A *)*values++...};
    return [=] {
        std::function<void()> call = [&] { std::apply(kernel, arguments); };
        body = &call;
        for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
            for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
                for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block(block, has_barriers);
    };
}
