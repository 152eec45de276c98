/* Whole files, for start-up, reloads and commands. These block. On failure errno says why. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

/* Appends the file. It stops soon after `limit` bytes, so a longer result means too large. */
bool file_read(const char *path, size_t limit, struct buf *);

/*
 * Fails if the path exists. The mode is exact, whatever the umask. Waits until the content is on
 * the disk, and leaves nothing on failure.
 */
bool file_create(const char *path, struct slice content, mode_t);

/* Creates or replaces a file, such that a reader sees all of the old one or all of the new. */
bool file_replace(const char *path, struct slice content, mode_t);

/* A descriptor for a file that is in no folder, or -1. The label is only for debugging. */
int file_open_nameless(const char *label);

/* Makes a folder and its missing parents, open for everyone to read. */
bool folder_make(const char *path);
