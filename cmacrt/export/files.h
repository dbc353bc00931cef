#include <stddef.h>

/* Write data to a temporary file and rename it to path. Returns 0 or an errno. */
int replace_atomically(const char *path, const void *data, size_t size);
