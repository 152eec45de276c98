/* Runs a fuzz target on every file in a folder, with any compiler and no libFuzzer. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "fuzz.h"

static void replay(const char *path)
{
    struct buf bytes = {0};
    FILE *file = fopen(path, "re");
    REQUIRE(file);
    while (!feof(file) && !ferror(file))
        buf_commit(&bytes, fread(buf_reserve(&bytes, BUFSIZ), 1, BUFSIZ, file));
    REQUIRE(!ferror(file) && fclose(file) == 0);
    (void)fprintf(stderr, "%s\n", path);
    check_input(buf_slice(&bytes));
    buf_clear(&bytes);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    char *pattern = xasprintf("%s/*", argv[1]);
    glob_t files;
    REQUIRE(glob(pattern, 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        replay(files.gl_pathv[i]);
    globfree(&files);
    free(pattern);
    return 0;
}
