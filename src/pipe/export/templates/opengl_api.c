/* ---- The part of OpenGL and EGL that is used, so that no headers are needed ---- */

/* What only some desktop contexts have: the compatibility profile, and version 4.5. */
enum { LEGACY = 100, CLIP_CONTROL };

/* Each has the version of OpenGL ES that first has it, times ten, or 99 if only desktop OpenGL does, or one of those. */
#define OPENGL_FUNCTIONS(F) \
    F(20, const char *, GetString, (unsigned)) \
    F(20, unsigned, GetError, (void)) \
    F(20, void, GetIntegerv, (unsigned, int *)) \
    F(20, unsigned char, IsEnabled, (unsigned)) \
    F(20, void, Enable, (unsigned)) \
    F(20, void, Disable, (unsigned)) \
    F(20, void, ColorMask, (unsigned char, unsigned char, unsigned char, unsigned char)) \
    F(20, void, Viewport, (int, int, int, int)) \
    F(20, void, PixelStorei, (unsigned, int)) \
    F(20, void, GenTextures, (int, unsigned *)) \
    F(20, void, DeleteTextures, (int, const unsigned *)) \
    F(20, unsigned char, IsTexture, (unsigned)) \
    F(20, void, ActiveTexture, (unsigned)) \
    F(20, void, BindTexture, (unsigned, unsigned)) \
    F(20, void, TexParameteri, (unsigned, unsigned, int)) \
    F(20, void, GetTexParameteriv, (unsigned, unsigned, int *)) \
    F(20, void, TexImage2D, (unsigned, int, int, int, int, int, unsigned, unsigned, const void *)) \
    F(20, void, TexSubImage2D, (unsigned, int, int, int, int, int, unsigned, unsigned, const void *)) \
    F(20, void, GenFramebuffers, (int, unsigned *)) \
    F(20, void, DeleteFramebuffers, (int, const unsigned *)) \
    F(20, void, BindFramebuffer, (unsigned, unsigned)) \
    F(20, void, FramebufferTexture2D, (unsigned, unsigned, unsigned, unsigned, int)) \
    F(20, unsigned, CheckFramebufferStatus, (unsigned)) \
    F(20, void, GetFramebufferAttachmentParameteriv, (unsigned, unsigned, unsigned, int *)) \
    F(20, void, ReadPixels, (int, int, int, int, unsigned, unsigned, void *)) \
    F(20, void, GenBuffers, (int, unsigned *)) \
    F(20, void, DeleteBuffers, (int, const unsigned *)) \
    F(20, void, BindBuffer, (unsigned, unsigned)) \
    F(20, void, BufferData, (unsigned, ptrdiff_t, const void *, unsigned)) \
    F(20, void, VertexAttribPointer, (unsigned, int, unsigned, unsigned char, int, const void *)) \
    F(20, void, EnableVertexAttribArray, (unsigned)) \
    F(20, void, DisableVertexAttribArray, (unsigned)) \
    F(20, void, GetVertexAttribiv, (unsigned, unsigned, int *)) \
    F(20, void, GetVertexAttribPointerv, (unsigned, unsigned, void **)) \
    F(20, unsigned, CreateShader, (unsigned)) \
    F(20, void, ShaderSource, (unsigned, int, const char *const *, const int *)) \
    F(20, void, CompileShader, (unsigned)) \
    F(20, void, GetShaderInfoLog, (unsigned, int, int *, char *)) \
    F(20, void, DeleteShader, (unsigned)) \
    F(20, unsigned, CreateProgram, (void)) \
    F(20, void, AttachShader, (unsigned, unsigned)) \
    F(20, void, BindAttribLocation, (unsigned, unsigned, const char *)) \
    F(20, void, LinkProgram, (unsigned)) \
    F(20, void, GetProgramiv, (unsigned, unsigned, int *)) \
    F(20, void, GetProgramInfoLog, (unsigned, int, int *, char *)) \
    F(20, unsigned char, IsProgram, (unsigned)) \
    F(20, void, UseProgram, (unsigned)) \
    F(20, void, DeleteProgram, (unsigned)) \
    F(20, int, GetUniformLocation, (unsigned, const char *)) \
    F(20, void, Uniform1i, (int, int)) \
    F(20, void, Uniform1f, (int, float)) \
    F(20, void, Uniform4f, (int, float, float, float, float)) \
    F(20, void, DrawArrays, (unsigned, int, int)) \
    F(30, void, Uniform1ui, (int, unsigned)) \
    F(30, void, GenVertexArrays, (int, unsigned *)) \
    F(30, void, DeleteVertexArrays, (int, const unsigned *)) \
    F(30, void, BindVertexArray, (unsigned)) \
    F(30, void, BindSampler, (unsigned, unsigned)) \
    F(31, void, GetTexLevelParameteriv, (unsigned, int, unsigned, int *)) \
    F(99, void, PolygonMode, (unsigned, unsigned)) \
    F(99, void, ClampColor, (unsigned, unsigned)) \
    F(LEGACY, void, GetFloatv, (unsigned, float *)) \
    F(LEGACY, void, PixelTransferf, (unsigned, float)) \
    F(CLIP_CONTROL, void, ClipControl, (unsigned, unsigned))

#define EGL_FUNCTIONS(F) \
    F(void *, GetProcAddress, (const char *)) \
    F(void *, GetDisplay, (void *)) \
    F(unsigned, Initialize, (void *, int32_t *, int32_t *)) \
    F(unsigned, QueryAPI, (void)) \
    F(unsigned, BindAPI, (unsigned)) \
    F(unsigned, ChooseConfig, (void *, const int32_t *, void **, int32_t, int32_t *)) \
    F(void *, CreateContext, (void *, void *, void *, const int32_t *)) \
    F(unsigned, DestroyContext, (void *, void *)) \
    F(void *, CreatePbufferSurface, (void *, void *, const int32_t *)) \
    F(unsigned, DestroySurface, (void *, void *)) \
    F(unsigned, MakeCurrent, (void *, void *, void *, void *)) \
    F(void *, GetCurrentContext, (void)) \
    F(void *, GetCurrentDisplay, (void)) \
    F(void *, GetCurrentSurface, (int32_t))

struct opengl {
#define OPENGL_MEMBER(version, result, name, parameters) result(DRIVER_CALL *name) parameters;
    OPENGL_FUNCTIONS(OPENGL_MEMBER)
};

struct egl {
#define EGL_MEMBER(result, name, parameters) result(DRIVER_CALL *name) parameters;
    EGL_FUNCTIONS(EGL_MEMBER)
};

enum {
    GL_TRIANGLES = 4, GL_FRONT_AND_BACK = 0x0408, GL_OUT_OF_MEMORY = 0x0505, GL_FILL = 0x1B02, GL_VERSION = 0x1F02,

    GL_BLEND = 0x0BE2, GL_SCISSOR_TEST = 0x0C11, GL_POLYGON_MODE = 0x0B40, GL_VIEWPORT = 0x0BA2,
    GL_COLOR_WRITEMASK = 0x0C23, GL_CLIP_ORIGIN = 0x935C, GL_CLIP_DEPTH_MODE = 0x935D, GL_LOWER_LEFT = 0x8CA1,
    GL_CONTEXT_PROFILE_MASK = 0x9126, GL_CONTEXT_COMPATIBILITY_PROFILE_BIT = 2,

    GL_MAX_TEXTURE_SIZE = 0x0D33, GL_MAX_VIEWPORT_DIMS = 0x0D3A, GL_RED_BITS = 0x0D52, GL_HIGH_FLOAT = 0x8DF2,

    GL_BYTE = 0x1400, GL_UNSIGNED_BYTE = 0x1401, GL_SHORT = 0x1402, GL_UNSIGNED_SHORT = 0x1403, GL_INT = 0x1404,
    GL_UNSIGNED_INT = 0x1405, GL_FLOAT = 0x1406, GL_HALF_FLOAT = 0x140B, GL_UNSIGNED_NORMALIZED = 0x8C17,
    GL_RED = 0x1903, GL_RG = 0x8227, GL_RGB = 0x1907, GL_RGBA = 0x1908,
    GL_RED_INTEGER = 0x8D94, GL_RG_INTEGER = 0x8228, GL_RGB_INTEGER = 0x8D98, GL_RGBA_INTEGER = 0x8D99,
    GL_R8 = 0x8229, GL_RG8 = 0x822B, GL_RGBA8 = 0x8058,
    GL_R16F = 0x822D, GL_RG16F = 0x822F, GL_RGBA16F = 0x881A, GL_R32F = 0x822E, GL_RG32F = 0x8230, GL_RGBA32F = 0x8814,
    GL_R8I = 0x8231, GL_RG8I = 0x8237, GL_RGBA8I = 0x8D8E,
    GL_R16I = 0x8233, GL_RG16I = 0x8239, GL_RGBA16I = 0x8D88, GL_R32I = 0x8235, GL_RG32I = 0x823B, GL_RGBA32I = 0x8D82,
    GL_R16UI = 0x8234, GL_RG16UI = 0x823A, GL_RGBA16UI = 0x8D76,
    GL_R32UI = 0x8236, GL_RG32UI = 0x823C, GL_RGBA32UI = 0x8D70,

    GL_TEXTURE_2D = 0x0DE1, GL_TEXTURE_WIDTH = 0x1000, GL_TEXTURE_HEIGHT = 0x1001, GL_NEAREST = 0x2600,
    GL_TEXTURE_MAG_FILTER = 0x2800, GL_TEXTURE_MIN_FILTER = 0x2801, GL_TEXTURE_WRAP_S = 0x2802,
    GL_TEXTURE_WRAP_T = 0x2803, GL_CLAMP_TO_EDGE = 0x812F, GL_TEXTURE_BASE_LEVEL = 0x813C,
    GL_TEXTURE_SWIZZLE_R = 0x8E42, GL_TEXTURE0 = 0x84C0, GL_ACTIVE_TEXTURE = 0x84E0, GL_TEXTURE_BINDING_2D = 0x8069,
    GL_SAMPLER_BINDING = 0x8919,

    GL_FRAMEBUFFER = 0x8D40, GL_READ_FRAMEBUFFER = 0x8CA8, GL_FRAMEBUFFER_BINDING = 0x8CA6,
    GL_READ_FRAMEBUFFER_BINDING = 0x8CAA, GL_COLOR_ATTACHMENT0 = 0x8CE0, GL_FRAMEBUFFER_COMPLETE = 0x8CD5,
    GL_FRAMEBUFFER_ATTACHMENT_COLOR_ENCODING = 0x8210, GL_FRAMEBUFFER_ATTACHMENT_COMPONENT_TYPE = 0x8211,
    GL_FRAMEBUFFER_ATTACHMENT_RED_SIZE = 0x8212, GL_SRGB = 0x8C40,
    GL_IMPLEMENTATION_COLOR_READ_TYPE = 0x8B9A, GL_IMPLEMENTATION_COLOR_READ_FORMAT = 0x8B9B,

    GL_ARRAY_BUFFER = 0x8892, GL_ARRAY_BUFFER_BINDING = 0x8894, GL_STATIC_DRAW = 0x88E4,
    GL_PIXEL_PACK_BUFFER = 0x88EB, GL_PIXEL_PACK_BUFFER_BINDING = 0x88ED,
    GL_PIXEL_UNPACK_BUFFER = 0x88EC, GL_PIXEL_UNPACK_BUFFER_BINDING = 0x88EF, GL_VERTEX_ARRAY_BINDING = 0x85B5,
    GL_VERTEX_ATTRIB_ARRAY_ENABLED = 0x8622, GL_VERTEX_ATTRIB_ARRAY_SIZE = 0x8623,
    GL_VERTEX_ATTRIB_ARRAY_STRIDE = 0x8624, GL_VERTEX_ATTRIB_ARRAY_TYPE = 0x8625,
    GL_VERTEX_ATTRIB_ARRAY_NORMALIZED = 0x886A, GL_VERTEX_ATTRIB_ARRAY_BUFFER_BINDING = 0x889F,
    GL_VERTEX_ATTRIB_ARRAY_POINTER = 0x8645,

    GL_FRAGMENT_SHADER = 0x8B30, GL_VERTEX_SHADER = 0x8B31, GL_LINK_STATUS = 0x8B82, GL_CURRENT_PROGRAM = 0x8B8D,

    EGL_SURFACE_TYPE = 0x3033, EGL_PBUFFER_BIT = 1, EGL_NONE = 0x3038, EGL_RENDERABLE_TYPE = 0x3040,
    EGL_OPENGL_ES2_BIT = 4, EGL_OPENGL_BIT = 8, EGL_HEIGHT = 0x3056, EGL_WIDTH = 0x3057, EGL_DRAW = 0x3059,
    EGL_READ = 0x305A, EGL_OPENGL_ES_API = 0x30A0, EGL_OPENGL_API = 0x30A2, EGL_CONTEXT_MAJOR_VERSION = 0x3098,
    EGL_CONTEXT_MINOR_VERSION = 0x30FB, EGL_PLATFORM_DEVICE_EXT = 0x313F, EGL_OPENGL_ES3_BIT = 0x40
};

#if defined(_WIN32)
#define LIBRARY_FILES(stem, version) {stem ".dll", NULL}
#elif defined(__APPLE__)
#define LIBRARY_FILES(stem, version) {stem ".dylib", NULL}
#else
#define LIBRARY_FILES(stem, version) {stem ".so." version, stem ".so", NULL}
#endif

static const char *const egl_libraries[] = LIBRARY_FILES("libEGL", "1");
static const char *const es_libraries[] = LIBRARY_FILES("libGLESv2", "2");
