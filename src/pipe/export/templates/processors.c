/* ---- How many processors the program may use ---- */

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static int count_processors(void)
{
    return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

#elif defined(__linux__)
#include <sched.h>

#ifndef PIPE_PROCESS_FOLDER
#define PIPE_PROCESS_FOLDER "/proc/self"
#endif

/* Reads the numbers that a file begins with, and tells how many there were, up to 2. */
static int read_numbers(const char *folder, const char *name, long long *first, long long *second)
{
    char *path;
    if (asprintf(&path, "%s/%s", folder, name) < 0) return 0;
    FILE *file = fopen(path, "re");
    const int count = file ? fscanf(file, "%lld %lld", first, second) : 0;
    if (file) fclose(file);
    free(path);
    return count;
}

/* Lowers a count of processors to the quota of one control group. One with none says "max" or -1. */
static int within_quota(int count, const char *folder)
{
    long long time = 0, period = 0, unused;
    if (read_numbers(folder, "cpu.max", &time, &period) < 2) {
        read_numbers(folder, "cpu.cfs_quota_us", &time, &unused);
        read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
    }
    return time > 0 && period > 0 && (time - 1) / period < count ? (int)((time - 1) / period) + 1 : count;
}

/* Lowers it to the quotas of a group and of all that enclose it, in each file system of this kind. */
static int within_quotas(int count, const char *kind, const char *group)
{
    FILE *mounts = fopen(PIPE_PROCESS_FOLDER "/mountinfo", "re");
    char *line = NULL, *folder;
    size_t room = 0;
    while (mounts && getline(&line, &room, mounts) > 0) {
        char *rest = line, *fields[5];
        if (!strstr(line, kind)) continue;
        for (int i = 0; i < 5; i++) fields[i] = strsep(&rest, " ");
        if (!rest) continue;
        /* A container mounts only its own part of the tree. */
        const char *root = fields[3], *mount_point = fields[4];
        const size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
        const bool is_inside = strncmp(group, root, hidden) == 0 && group[hidden] == '/';
        if (asprintf(&folder, "%s%s", mount_point, is_inside ? group + hidden : "") < 0) break;
        for (char *end = folder + strlen(folder); end; end = strrchr(folder + strlen(mount_point), '/')) {
            *end = '\0';
            count = within_quota(count, folder);
        }
        free(folder);
    }
    if (mounts) fclose(mounts);
    free(line);
    return count;
}

static int count_processors(void)
{
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    FILE *groups = fopen(PIPE_PROCESS_FOLDER "/cgroup", "re");
    char *line = NULL;
    size_t room = 0;
    while (groups && getline(&line, &room, groups) > 0) { /* NUMBER:CONTROLLERS:GROUP */
        char *group = line;
        line[strcspn(line, "\n")] = '\0';
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group) continue;
        if (!*controllers) count = within_quotas(count, " - cgroup2 ", group);
        while (controllers)
            if (strcmp(strsep(&controllers, ","), "cpu") == 0) count = within_quotas(count, " - cgroup ", group);
    }
    if (groups) fclose(groups);
    free(line);
    return count;
}

#else
#include <unistd.h>

static int count_processors(void)
{
    const long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (int)count : 1;
}
#endif
