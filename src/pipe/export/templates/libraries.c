/* ---- Drivers, which are loaded at run time so that the program starts without them ---- */

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#define DRIVER_CALL __stdcall
#else
#include <dlfcn.h>
#define DRIVER_CALL
#endif

/* The first of these that loads, or NULL. It stays loaded, since drivers leave threads and exit handlers behind. */
static void *load_library(const char *const *names)
{
    void *library = NULL;
    for (; *names && !library; names++) {
#ifdef _WIN32
        library = LoadLibraryA(*names);
#else
        library = dlopen(*names, RTLD_NOW | RTLD_LOCAL);
#endif
    }
    return library;
}

/* Sets a function pointer, and tells whether the library has the function. */
static bool find_function(void *library, const char *name, void *pointer)
{
#ifdef _WIN32
    const FARPROC found = GetProcAddress(library, name);
#else
    void *const found = dlsym(library, name);
#endif
    memcpy(pointer, &found, sizeof found);
    return found != NULL;
}
