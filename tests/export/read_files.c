/* Reads each file as every input of an export's main.c, and writes what it got beside it: the size, then the samples. */

#define main run_the_program
#include "main.c"
#undef main

int main(int count, char **paths)
{
    for (int file = 1; file < count; file++) {
        for (int i = 0; i < INPUTS; i++) {
            pipe_buffer image = {0};
            char path[FILENAME_MAX];
            if (read_image(paths[file], i, &image)) {
                snprintf(path, sizeof path, "%s.%s", paths[file], specs[i].name);
                FILE *out = fopen(path, "wb");
                fwrite((int32_t[]){image.dim[1].extent, image.dim[0].extent, image.dim[2].extent}, 4, 3, out);
                fwrite(image.host, 1, pipe_bytes(&image), out);
                fclose(out);
            }
            free(image.host);
        }
    }
    return 0;
}
