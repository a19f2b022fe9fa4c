/* Runs the pipeline NAME on PPM and PGM files, and shows how to call it. */

#include "NAME.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { INPUTS = @input_count@, ARRAYS = @array_count@ };

static const char usage[] =
    @usage@;

/* The inputs, then the outputs. `channels` is the fewest that the pipeline works with. */
static const struct {
    const char *name;
    pipe_type type;
    int dimensions, channels;
} specs[] = {
    @specs@
};

#define FIELD(field) offsetof(NAME_params, field), sizeof(((NAME_params *)0)->field)

static const struct {
    const char *name;
    pipe_type type;
    size_t offset, size;
    bool is_required;
} settings[] = {
    @settings@
    {NULL, PIPE_BOOL, 0, 0, false}
};

static pipe_status shape(NAME_context *context, const NAME_params *params, pipe_buffer *arrays)
{
    return NAME_shape(@call_arguments@);
}

static pipe_status run(NAME_context *context, const NAME_params *params, pipe_buffer *arrays)
{
    return NAME_run(@call_arguments@);
}

/* Prints an error, and gives false. */
static bool complain(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    fputs("NAME: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    return false;
}

/* ---- Files. Their samples are 8 or 16 bits. White becomes the type's highest value, or 1 for a float. ---- */

/* The next number of a header or a plain file, or -1. It leaves the space that follows. */
static long read_number(FILE *file)
{
    long number = -1;
    for (int c = getc(file);; c = getc(file)) {
        while (c == '#')
            for (int skipped = c; skipped != '\n' && skipped != '\r' && skipped != EOF; c = skipped) skipped = getc(file);
        if (isdigit(c) && number < INT32_MAX / 10) number = (number < 0 ? 0 : 10 * number) + (c - '0');
        else if (!isspace(c)) return c == EOF ? number : -1;
        else if (number >= 0) return ungetc(c, file), number;
    }
}

/* One space ends a header. After a CR, an LF is the first sample by the standard, but not if that leaves a byte over. */
static void end_header(FILE *file, double raster_bytes)
{
    const long start = getc(file) == '\r' ? ftell(file) : -1;
    if (start < 0) return;
    const bool has_line_feed = getc(file) == '\n' && fseek(file, 0, SEEK_END) == 0;
    fseek(file, start + (has_line_feed && (double)(ftell(file) - start) > raster_bytes), SEEK_SET);
}

static long read_sample(FILE *file, bool is_plain, long white)
{
    if (is_plain) return read_number(file);
    const int high = white > 255 ? getc(file) : 0, low = getc(file);
    return low == EOF ? -1 : high << 8 | low;
}

static bool read_pixels(FILE *file, const char *path, int i, pipe_buffer *image)
{
    int first = getc(file);
    if (first == 0xef && getc(file) == 0xbb && getc(file) == 0xbf) first = getc(file); /* an editor's byte order mark */
    const int kind = first == 'P' ? getc(file) - '0' : 0, next = ungetc(getc(file), file);
    if ((kind != 2 && kind != 3 && kind != 5 && kind != 6) || isdigit(next))
        return complain("%s is not a PPM or PGM file", path);
    const long width = read_number(file), height = read_number(file), white = read_number(file);
    const int held = kind % 3 ? 1 : 3, channels = specs[i].channels > held ? specs[i].channels : held;
    const pipe_type type = specs[i].type;
    if (width < 1 || height < 1 || white < 1 || white > 65535) return complain("%s has a damaged header", path);
    if (type != PIPE_F32 && (type == PIPE_U16) != (white > 255))
        return complain("%s has %d bits, but '%s' takes %d; convert it", path, white > 255 ? 16 : 8, specs[i].name,
                        white > 255 ? 8 : 16);
    *image = pipe_interleaved(NULL, type, (int32_t)width, (int32_t)height, channels);
    const size_t bytes = pipe_bytes(image);
    if (bytes >= SIZE_MAX / 2 || !(image->host = malloc(bytes))) return complain("there is no memory for %s", path);
    end_header(file, (double)width * (double)height * held * (white > 255 ? 2 : 1));
    int64_t sample = 0;
    for (size_t at = 0; at < bytes / (type & 0xff); at++) {
        /* Grey is repeated for a pipeline that needs colour, and alpha is opaque. */
        const int channel = (int)(at % (size_t)channels);
        sample = channel < held ? read_sample(file, kind < 5, white) : channel < 3 ? sample : white;
        if (sample < 0 || sample > white) return complain("%s is cut short or damaged", path);
        if (type == PIPE_U8) ((uint8_t *)image->host)[at] = (uint8_t)((sample * 255 + white / 2) / white);
        else if (type == PIPE_U16) ((uint16_t *)image->host)[at] = (uint16_t)((sample * 65535 + white / 2) / white);
        else ((float *)image->host)[at] = (float)sample / (float)white;
    }
    return true;
}

static bool read_image(const char *path, int i, pipe_buffer *image)
{
    FILE *file = fopen(path, "rb");
    if (!file) return complain("cannot read %s: %s", path, strerror(errno));
    const bool is_read = read_pixels(file, path, i, image);
    fclose(file);
    return is_read;
}

static bool write_image(const char *path, const pipe_buffer *image)
{
    const int channels = image->dim[2].extent, white = image->type == PIPE_U16 ? 65535 : 255;
    const size_t count = pipe_bytes(image) / (image->type & 0xff);
    if (count == 0) return complain("the result for %s is empty; give it a larger input", path);
    if (channels != 1 && channels != 3 && channels != 4)
        return complain("%s cannot hold the result's %d channels", path, channels);
    if (channels == 4) complain("note: %s cannot hold alpha, which is left out", path);
    FILE *file = fopen(path, "wb");
    if (!file) return complain("cannot write %s: %s", path, strerror(errno));
    fprintf(file, "P%d\n%d %d\n%d\n", channels == 1 ? 5 : 6, (int)image->dim[0].extent, (int)image->dim[1].extent, white);
    for (size_t at = 0; at < count; at++) {
        if (channels == 4 && at % 4 == 3) continue;
        if (image->type == PIPE_F32) {
            const float value = ((const float *)image->host)[at];
            putc(value >= 1 ? 255 : value > 0 ? (int)(value * 255 + 0.5f) : 0, file);
        } else if (image->type == PIPE_U16) {
            putc(((const uint16_t *)image->host)[at] >> 8, file);
            putc(((const uint16_t *)image->host)[at] & 0xff, file);
        } else {
            putc(((const uint8_t *)image->host)[at], file);
        }
    }
    const bool has_failed = ferror(file);
    return (fclose(file) == 0 && !has_failed) || complain("cannot write %s: %s", path, strerror(errno));
}

/* ---- Params ---- */

union field {
    bool flag;
    float f32;
    double f64;
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
};

static bool parse_value(const char *text, pipe_type type, union field *field)
{
    const int bits = 8 * (type & 0xff);
    char *end = NULL;
    errno = 0;
    if (type == PIPE_BOOL) {
        field->flag = !strcmp(text, "true") || !strcmp(text, "1");
        return field->flag || !strcmp(text, "false") || !strcmp(text, "0");
    }
    if (type >= PIPE_F16) {
        const double value = strtod(text, &end);
        if (type == PIPE_F64) field->f64 = value;
        else field->f32 = (float)value;
        return end != text && !*end;
    }
    const bool is_signed = type < PIPE_U8;
    const uint64_t value = is_signed ? (uint64_t)strtoll(text, &end, 10) : strtoull(text, &end, 10);
    const uint64_t above_lowest = value + ((uint64_t)is_signed << (bits - 1));
    if (bits == 8) field->u8 = (uint8_t)value;
    else if (bits == 16) field->u16 = (uint16_t)value;
    else if (bits == 32) field->u32 = (uint32_t)value;
    else field->u64 = value;
    return end != text && !*end && !errno && (is_signed || !strchr(text, '-')) && (bits == 64 || !(above_lowest >> bits));
}

/* `size` is 0 by 0 if it is not given. */
static bool parse_settings(char **words, NAME_params *params, int *size)
{
    bool is_set[sizeof settings / sizeof *settings] = {false};
    for (; *words; words++) {
        const char *equals = strrchr(*words, '=');
        int i = 0;
        char extra;
        if (!equals) return complain("%s: write a setting as PARAM=VALUE\n%s", *words, usage);
        const size_t length = (size_t)(equals - *words);
        while (settings[i].name && (strlen(settings[i].name) != length || strncmp(settings[i].name, *words, length))) i++;
        is_set[i] = true;
        if (settings[i].name) {
            union field field;
            if (!parse_value(equals + 1, settings[i].type, &field))
                return complain("%s: that is not a value of the Param's type\n%s", *words, usage);
            memcpy((char *)params + settings[i].offset, &field, settings[i].size);
        } else if (strncmp(*words, "size=", 5) != 0) {
            return complain("%s: there is no such Param\n%s", *words, usage);
        } else if (sscanf(equals, "=%9dx%9d%c", &size[0], &size[1], &extra) != 2 || size[0] < 1 || size[1] < 1) {
            return complain("%s: write it as WxH, such as size=1920x1080", *words);
        }
    }
    for (int i = 0; settings[i].name; i++)
        if (settings[i].is_required && !is_set[i])
            return complain("the Param '%s' has no default; give it as %s=VALUE", settings[i].name, settings[i].name);
    return true;
}

/* ---- The call. A pipeline of two dimensions runs on each channel of a colour image. ---- */

static void pick_channel(const pipe_buffer *images, int channel, pipe_buffer *arrays)
{
    for (int i = 0; i < ARRAYS; i++) {
        arrays[i] = images[i];
        arrays[i].dimensions = specs[i].dimensions;
        if (specs[i].dimensions == 2 && images[i].dim[2].extent > 1) arrays[i].offset = channel;
    }
}

static bool filter(NAME_context *context, const NAME_params *params, const int *size, pipe_buffer *images)
{
    pipe_buffer arrays[ARRAYS];
    int turns = 1;
    for (int i = 0; i < ARRAYS; i++)
        if (specs[i].dimensions == 2 && images[i].dim[2].extent > 1) turns = 3;
    pick_channel(images, 0, arrays);
    const bool is_shaped = shape(context, params, arrays) == PIPE_OK;
    if (!is_shaped && !size[0]) return complain("%s\n%s", NAME_error(context), usage);
    for (int i = INPUTS; i < ARRAYS; i++) {
        const pipe_dim *dim = arrays[i].dim;
        const int channels = specs[i].dimensions == 2 ? turns : is_shaped ? dim[2].extent : specs[i].channels == 4 ? 4 : 3;
        if (turns > 1 && specs[i].dimensions == 3) return complain("the pipeline takes one channel; give it a PGM file");
        images[i] = pipe_interleaved(NULL, specs[i].type, size[0] ? size[0] : dim[0].extent,
                                     size[0] ? size[1] : dim[1].extent, channels);
        for (int d = 0; is_shaped && d < specs[i].dimensions; d++) images[i].dim[d].min = dim[d].min;
        const size_t bytes = pipe_bytes(&images[i]);
        if (bytes >= SIZE_MAX / 2 || !(images[i].host = malloc(bytes + 1)))
            return complain("there is no memory for the result");
    }
    for (int channel = 0; channel < turns; channel++) {
        pick_channel(images, channel, arrays);
        if (run(context, params, arrays) != PIPE_OK) return complain("%s", NAME_error(context));
    }
    return true;
}

static bool fits_a_file(int i)
{
    const pipe_type type = specs[i].type;
    if ((type == PIPE_U8 || type == PIPE_U16 || type == PIPE_F32) && specs[i].dimensions / 2 == 1) return true;
    return complain("no PPM or PGM file can hold '%s'; call NAME_run from a program of your own", specs[i].name);
}

int main(int count, char **words)
{
    NAME_params params = NAME_default_params();
    NAME_context *context = NULL;
    pipe_buffer images[ARRAYS];
    int size[2] = {0, 0};
    if (count == 2 && (!strcmp(words[1], "-h") || !strcmp(words[1], "--help"))) return puts(usage) == EOF;
    if (count <= ARRAYS) return fprintf(stderr, "%s\n", usage), 2;
    if (!parse_settings(words + 1 + ARRAYS, &params, size)) return 2;

    bool is_well = true;
    memset(images, 0, sizeof images);
    for (int i = 0; is_well && i < ARRAYS; i++)
        is_well = fits_a_file(i) && (i >= INPUTS || read_image(words[1 + i], i, &images[i]));
    if (is_well && NAME_create(&context, NULL) != PIPE_OK) is_well = complain("%s", NAME_error(context));
    is_well = is_well && filter(context, &params, size, images);
    for (int i = INPUTS; is_well && i < ARRAYS; i++) is_well = write_image(words[1 + i], &images[i]);

    NAME_destroy(context);
    for (int i = 0; i < ARRAYS; i++) free(images[i].host);
    return !is_well;
}
