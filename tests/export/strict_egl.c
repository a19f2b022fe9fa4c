/* Stands in for dlsym, to make EGL give a program for OpenGL ES no more than version 1.4 promises. */

#include <EGL/egl.h>
#include <dlfcn.h>
#include <string.h>

static PFNEGLGETPROCADDRESSPROC real_find;
static PFNEGLCHOOSECONFIGPROC real_choose;
static PFNEGLCREATECONTEXTPROC real_create;
static EGLint renderable;

static EGLint value_of(const EGLint *list, EGLint name)
{
    while (*list != EGL_NONE && *list != name) list += 2;
    return *list == name ? list[1] : 0;
}

static void (*find(const char *name))(void)
{
    return strstr(name, "EXT") ? real_find(name) : NULL;
}

static EGLBoolean choose(EGLDisplay display, const EGLint *wanted, EGLConfig *configs, EGLint room, EGLint *count)
{
    renderable = value_of(wanted, EGL_RENDERABLE_TYPE);
    return real_choose(display, wanted, configs, room, count);
}

/* A config serves only the versions that it was chosen for. */
static EGLContext create(EGLDisplay display, EGLConfig config, EGLContext shared, const EGLint *wanted)
{
    const EGLint bit = value_of(wanted, EGL_CONTEXT_MAJOR_VERSION) == 3 ? EGL_OPENGL_ES3_BIT : EGL_OPENGL_ES2_BIT;
    return renderable & bit ? real_create(display, config, shared, wanted) : EGL_NO_CONTEXT;
}

void *strict_dlsym(void *library, const char *name)
{
    void *found = dlsym(library, name);
#define REPLACE(wanted, ours) \
    if (!strcmp(name, wanted)) { \
        memcpy(&real_##ours, &found, sizeof found); \
        memcpy(&found, &(void (*)(void)){(void (*)(void))ours}, sizeof found); \
    }
    REPLACE("eglGetProcAddress", find) REPLACE("eglChooseConfig", choose) REPLACE("eglCreateContext", create)
    return found;
}
