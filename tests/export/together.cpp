// Uses the exports `first` and `second` (cpu) and `third` (opencl) of one pipeline, from C++ and from threads.

#include "first/first.h"
#include "second/second.h"
#include "third/third.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <dirent.h>
#include <thread>
#include <vector>

#define CHECK(holds) do { if (!(holds)) { std::printf("%s failed\n", #holds); std::exit(1); } } while (0)

static const int width = 2000, height = 1000;

static int count_threads()
{
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

// A thread that has been joined may stay in the list for a moment.
static bool threads_come_to(int count)
{
    for (int tries = 0; count_threads() != count && tries < 5000; tries++)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return count_threads() == count;
}

template <typename Run, typename Context> static void check(Run run, Context *context)
{
    std::vector<uint16_t> ramp((width + 1) * height), steps(width * height);
    for (size_t i = 0; i < ramp.size(); i++) ramp[i] = static_cast<uint16_t>(3 * i);
    const pipe_buffer src = pipe_plane(ramp.data(), PIPE_U16, width + 1, height);
    const pipe_buffer out = pipe_plane(steps.data(), PIPE_U16, width, height);
    CHECK(run(context, &src, nullptr, &out) == PIPE_OK);
    CHECK(steps == std::vector<uint16_t>(steps.size(), 3));
    CHECK(run(context, nullptr, nullptr, &out) == PIPE_ERROR_INPUT);
    CHECK(run(nullptr, &src, nullptr, &out) == PIPE_ERROR_INPUT);
}

static void use_first()
{
    first_context *context;
    const first_options options = {4};
    CHECK(first_create(&context, &options) == PIPE_OK);
    check(first_run, context);
    first_destroy(context);
}

int main()
{
    second_context *second;
    const second_options options = {3};
    CHECK(second_create(&second, &options) == PIPE_OK);
    check(second_run, second);
    CHECK(count_threads() == 3);
    for (int round = 0; round < 3; round++) {
        std::thread a(use_first), b(use_first);
        a.join();
        b.join();
        CHECK(threads_come_to(3));
    }
    second_destroy(second);
    CHECK(threads_come_to(1));

    third_context *third;
    CHECK(third_create(&third, nullptr) == PIPE_OK);
    check(third_run, third);
    third_destroy(third);
    third_destroy(nullptr);
    std::puts("all is well");
}
