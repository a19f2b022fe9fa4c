// Stands in for the CUDA driver, with two small devices. A stream runs nothing until something waits for it,
// so work that was not put in order gives a wrong result.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

typedef std::function<void()> Work;
struct Dim { unsigned x, y, z; };
struct Function { void (*bind)(Work *, void **, Dim, Dim); unsigned shared_bytes = 0; };
struct Graph { std::vector<Work> work; std::vector<std::shared_ptr<void>> objects; uint64_t id = 0; };
struct Stream { std::deque<Work> pending; size_t queued = 0, started = 0; Graph *capture = nullptr; };
typedef std::vector<std::pair<Stream *, size_t>> Event;
struct Node { Function *function; Dim grid, block; unsigned shared_bytes; void **values; };
struct Memory { size_t size; int device; };
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, BAD_SOURCE = 300, IN_A_CAPTURE = 900 };

static const size_t TOTAL = 1 << 30, PAGE = 4096;
static auto &mutex = *new std::recursive_mutex;
static auto &streams = *new std::vector<Stream *>{new Stream, new Stream};  // Each device's default first.
static auto &allocations = *new std::map<char *, Memory>;
static size_t used, captures;
static thread_local intptr_t contexts[64];  // A context is its device's number plus one.
static thread_local int depth, capture_mode;

#define API extern "C" int
#define LOCKED std::lock_guard<std::recursive_mutex> lock(mutex);
#define IN_CONTEXT LOCKED if (!contexts[depth]) return INVALID_CONTEXT;
#define ON(stream) IN_CONTEXT if ((uintptr_t)stream <= 2) stream = streams[contexts[depth] - 1];

static void run(const Event &event)
{
    for (auto [stream, end] : event)
        while (stream->started < end) {
            Work work = std::move(stream->pending.front());
            stream->pending.pop_front(), stream->started++;
            work();
        }
}
static int push(Stream *stream, Work work)
{
    if (stream->capture) stream->capture->work.push_back(work);
    else stream->pending.push_back(work), stream->queued++;
    return 0;
}
static bool is_any_capturing()
{
    for (Stream *stream : streams) if (stream->capture) return true;
    return false;
}

API cuInit() { return 0; }
API cuDriverGetVersion(int *version) { return *version = 13000, 0; }
API cuGetErrorName(int, const char **name) { return *name = "a simulated error", 0; }
API cuDeviceGetCount(int *count) { return *count = 2, 0; }
API cuDeviceGet(int *device, int number) { return *device = number, number < 0 || number > 1 ? 101 : 0; }
API cuDeviceGetName(char *name, int, int) { return strcpy(name, "Simulator"), 0; }
API cuDeviceTotalMem(size_t *size) { return *size = TOTAL, 0; }
API cuDeviceGetAttribute(int *value, int which)
{
    return *value = std::map<int, int>{{1, 1024}, {16, 132}, {75, 9}, {76, 0}, {97, 227 << 10}}.at(which), 0;
}
API cuDevicePrimaryCtxRetain(intptr_t *context, int device) { return *context = device + 1, 0; }
API cuDevicePrimaryCtxRelease() { return 0; }
API cuCtxPushCurrent(intptr_t context) { return contexts[++depth] = context, 0; }
API cuCtxPopCurrent() { return depth--, 0; }
API cuCtxGetCurrent(intptr_t *context) { return *context = contexts[depth], 0; }
API cuCtxGetDevice(int *device) { IN_CONTEXT return *device = contexts[depth] - 1, 0; }
API cuCtxRecordEvent(intptr_t, Event *event)
{
    LOCKED event->clear();
    for (Stream *stream : streams) event->push_back({stream, stream->queued});
    return is_any_capturing() ? IN_A_CAPTURE : 0;
}
API cuCtxSynchronize() { IN_CONTEXT Event all; int status = cuCtxRecordEvent(0, &all); return run(all), status; }

API cuStreamCreate(Stream **stream) { IN_CONTEXT return streams.push_back(*stream = new Stream), 0; }
API cuStreamSynchronize(Stream *s) { ON(s) return s->capture ? IN_A_CAPTURE : (run({{s, s->queued}}), 0); }
API cuStreamQuery(Stream *stream) { return cuStreamSynchronize(stream); }
API cuStreamWaitEvent(Stream *stream, Event *event) { ON(stream) return push(stream, [e = *event] { run(e); }); }
API cuEventCreate(Event **event) { IN_CONTEXT return *event = new Event, 0; }
API cuEventDestroy(Event *event) { return delete event, 0; }
API cuEventRecord(Event *event, Stream *stream) { ON(stream) return *event = {{stream, stream->queued}}, 0; }
API cuEventSynchronize(Event *event) { LOCKED return run(*event), 0; }
API cuEventQuery(Event *event)
{
    // Only a loop that keeps asking counts as a wait.
    static thread_local Event last;
    static thread_local int times;
    LOCKED times = last == *event ? times + 1 : 0, last = *event;
    if (times > 200) run(*event);
    for (auto [stream, end] : *event) if (stream->started < end) return 600;
    return 0;
}

API cuMemAlloc(char **address, size_t size)
{
    IN_CONTEXT if (is_any_capturing() && capture_mode != 2) return IN_A_CAPTURE;
    if (used + size > TOTAL) return OUT_OF_MEMORY;
    // It ends at a page that cannot be accessed, and is never accessible again once it is freed.
    const size_t room = (size + PAGE - 1) / PAGE * PAGE;
    char *start = (char *)mmap(nullptr, room + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
    mprotect(start, room, PROT_READ | PROT_WRITE);
    allocations[*address = start + (room - size) / 256 * 256] = {size, int(contexts[depth] - 1)};
    return memset(*address, 0xA5, size < 1 << 24 ? size : 0), used += size, 0;
}
API cuMemFree(char *address)
{
    IN_CONTEXT if (int status = cuCtxSynchronize()) return status;
    const size_t size = allocations.at(address).size;
    mmap(address - (uintptr_t)address % PAGE, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    return used -= size, allocations.erase(address), 0;
}
API cuMemHostAlloc(void **address, size_t size) { IN_CONTEXT return *address = malloc(size), 0; }
API cuMemFreeHost(void *address) { return cuCtxSynchronize(), free(address), 0; }
API cuPointerGetAttribute(int *device, int, char *address)
{
    LOCKED auto found = allocations.upper_bound(address);
    if (found == allocations.begin() || (--found, address >= found->first + found->second.size)) return INVALID_VALUE;
    return *device = found->second.device, 0;
}
#define COPY(name) API name(void *to, void *from, size_t n, Stream *s) { ON(s) return push(s, [=] { memcpy(to, from, n); }); }
COPY(cuMemcpyHtoDAsync) COPY(cuMemcpyDtoHAsync) COPY(cuMemcpyDtoDAsync)

API cuModuleLoadData(std::string **module, const char *source) { IN_CONTEXT return *module = new std::string(source), 0; }
API cuModuleUnload(std::string *module) { return delete module, 0; }
API cuModuleGetFunction(Function **function, std::string *module, const char *name)
{
    std::string has_barriers = module->find("__syncthreads") == std::string::npos ? "false" : "true";
    std::string text = "#include \"kernel.h\"\n" + *module + "extern \"C\" void bind_launch(std::function<void()> *work, "
        "void **values, Dim grid, Dim block) { *work = bound(" + name + ", values, grid, block, " + has_barriers + "); }\n";
    std::string built = FOLDER "/" + std::to_string(std::hash<std::string>()(text)), own = built + "." + std::to_string(gettid());
    if (access(built.c_str(), F_OK)) {
        std::ofstream(own + ".cpp") << text;
        std::string command = COMPILER " -I" FOLDER " -shared -o " + own + " " + own + ".cpp && mv " + own + " " + built;
        if (system(command.c_str())) return BAD_SOURCE;
    }
    *function = new Function{(decltype(Function::bind))dlsym(dlopen(built.c_str(), RTLD_NOW), "bind_launch")};
    return 0;
}
API cuFuncSetAttribute(Function *function, int, int bytes) { return function->shared_bytes = bytes, 0; }
static int prepare(const Node &node, Work *work)
{
    if (!node.grid.x || !node.grid.y || !node.grid.z || node.grid.y > 65535 || node.grid.z > 65535) return INVALID_VALUE;
    if (node.shared_bytes > node.function->shared_bytes) return INVALID_VALUE;
    return node.function->bind(work, node.values, node.grid, node.block), 0;
}
API cuLaunchKernel(Function *function, unsigned x, unsigned y, unsigned z, unsigned across, unsigned down, unsigned deep,
                   unsigned shared_bytes, Stream *stream, void **values)
{
    ON(stream) Work work;
    int status = prepare({function, {x, y, z}, {across, down, deep}, shared_bytes, values}, &work);
    return status ? status : push(stream, work);
}

API cuGraphCreate(Graph **graph) { return *graph = new Graph, 0; }
API cuGraphAddKernelNode(void **, Graph *graph, void *, size_t, Node *node) { return prepare(*node, &graph->work.emplace_back()); }
API cuGraphInstantiateWithFlags(Graph **copy, Graph *graph) { return *copy = new Graph(*graph), 0; }
API cuGraphDestroy(Graph *graph) { return delete graph, 0; }
API cuGraphExecDestroy(Graph *graph) { return delete graph, 0; }
API cuGraphLaunch(Graph *graph, Stream *stream)
{
    ON(stream)
    return push(stream, [copy = *graph] { for (const Work &work : copy.work) work(); });
}
API cuThreadExchangeStreamCaptureMode(int *mode) { return std::swap(*mode, capture_mode), 0; }
API cuStreamBeginCapture(Stream *stream) { ON(stream) return (stream->capture = new Graph)->id = ++captures, 0; }
API cuStreamEndCapture(Stream *stream, Graph **graph) { ON(stream) return *graph = stream->capture, stream->capture = nullptr, 0; }
API cuStreamIsCapturing(Stream *stream, int *status) { return *status = (uintptr_t)stream > 2 && stream->capture, 0; }
API cuStreamGetCaptureInfo(Stream *stream, int *status, uint64_t *id, Graph **graph)
{
    return *id = stream->capture->id, *graph = stream->capture, cuStreamIsCapturing(stream, status);
}
API cuUserObjectCreate(std::shared_ptr<void> **object, void *data, void (*destroy)(void *))
{
    return *object = new std::shared_ptr<void>(data, destroy), 0;
}
API cuGraphRetainUserObject(Graph *graph, std::shared_ptr<void> *object) { return graph->objects.push_back(*object), delete object, 0; }

API cuGetProcAddress_v2(const char *name, void **function)
{
    static void *library = dlopen("libcuda.so.1", RTLD_NOW);
    return *function = dlsym(library, name), 0;
}

// The names that a program which does not go through cuGetProcAddress uses.
#define V2(name) API name##_v2() __attribute__((alias(#name)));
V2(cuDevicePrimaryCtxRelease) V2(cuCtxPushCurrent) V2(cuCtxPopCurrent) V2(cuMemAlloc) V2(cuMemFree)
V2(cuMemcpyHtoDAsync) V2(cuMemcpyDtoHAsync)
