/* Atomic file replacement. Temporaries are named and locked as in files.py, so either side removes the stale ones. */
#define _GNU_SOURCE
#include "files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TOKEN_LENGTH = 8 };

/* A temporary for directory/stem.suffix is directory/.stem.TOKEN.part.suffix, with a hexadecimal TOKEN. */
struct temporary { char path[PATH_MAX + 32], *name, *token; };

static void name_temporary(struct temporary *temporary, const char *path) {
    const char *name = basename(path), *suffix = strrchr(name + strspn(name, "."), '.');
    if (!suffix) suffix = strchr(name, '\0');
    sprintf(temporary->path, "%.*s.%.*s.00000000.part%s", (int)(name - path), path, (int)(suffix - name), name, suffix);
    temporary->name = temporary->path + (name - path);
    temporary->token = temporary->path + (suffix - path) + 2;
}

/* A live writer holds a lock on its temporary, which the kernel releases on a kill. */
static void remove_stale_temporaries(struct temporary *temporary) {
    char directory_path[PATH_MAX + 2];
    sprintf(directory_path, "%.*s.", (int)(temporary->name - temporary->path), temporary->path);
    DIR *directory = opendir(directory_path);
    if (!directory) return;
    size_t token_offset = (size_t)(temporary->token - temporary->name);
    for (struct dirent *entry; (entry = readdir(directory));) {
        const char *name = entry->d_name;
        if (strncmp(name, temporary->name, token_offset) ||
            strspn(name + token_offset, "0123456789abcdef") != TOKEN_LENGTH ||
            strcmp(name + token_offset + TOKEN_LENGTH, temporary->token + TOKEN_LENGTH))
            continue;
        int descriptor = openat(dirfd(directory), name, O_RDWR | O_CLOEXEC);
        if (descriptor < 0) continue;
        if (!flock(descriptor, LOCK_EX | LOCK_NB)) unlinkat(dirfd(directory), name, 0);
        close(descriptor);
    }
    closedir(directory);
}

/* An empty, locked file, or NULL. */
static FILE *create_temporary(struct temporary *temporary) {
    static atomic_uint counter;
    for (;;) {
        char token[TOKEN_LENGTH + 1];
        sprintf(token, "%08x", (unsigned)getpid() * 0x9E3779B1u + atomic_fetch_add(&counter, 1));
        memcpy(temporary->token, token, TOKEN_LENGTH);
        FILE *stream = fopen(temporary->path, "wbxe");
        if (!stream && errno == EEXIST) continue;
        if (!stream) return NULL;
        while (flock(fileno(stream), LOCK_EX) && errno == EINTR) continue;
        if (!access(temporary->path, F_OK)) return stream;
        fclose(stream); /* Another writer removed it before it was locked. */
    }
}

int replace_atomically(const char *path, const void *data, size_t size) {
    char resolved[PATH_MAX];
    if (realpath(path, resolved)) path = resolved; /* A symbolic link is kept. */
    struct stat old;
    int exists = !stat(path, &old);
    if (exists && !S_ISREG(old.st_mode)) return S_ISDIR(old.st_mode) ? EISDIR : EINVAL;
    if (exists && access(path, W_OK)) return errno; /* A rename ignores the file's permissions. */
    if (strlen(path) >= PATH_MAX) return ENAMETOOLONG;
    struct temporary temporary;
    name_temporary(&temporary, path);
    remove_stale_temporaries(&temporary);
    FILE *stream = create_temporary(&temporary);
    if (!stream) return errno;
    if (exists) fchmod(fileno(stream), old.st_mode & 0777);
    int failed = fwrite(data, 1, size, stream) != size || fflush(stream) || fsync(fileno(stream)) ||
                 rename(temporary.path, path);
    int error_number = failed ? errno : 0;
    if (failed) unlink(temporary.path);
    fclose(stream); /* last, since it releases the lock */
    return error_number;
}
