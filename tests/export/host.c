/* host STATE TICKS_IN COMMANDS_OUT SAVE_TO [saving]: runs the ticks, and prints how many page faults they caused.
 * With `saving`, another thread saves to SAVE_TO.0, .1, ... meanwhile, and the ticks repeat until it has done. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "cmacrt.h"

enum { MAX_TICKS = 4000, N = CMACRT_JOINTS, SAVES = 8 };
static double in[MAX_TICKS][5][N], out[MAX_TICKS][N];
static cmacrt *c;
static int saved;

static void *save_repeatedly(void *stem) {
    char path[4096];
    for (int k = 0; k < SAVES; k++) {
        snprintf(path, sizeof path, "%s.%d", (char *)stem, k);
        cmacrt_save(c, path);
    }
    __atomic_store_n(&saved, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

static long count_page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

static void touch_stack(void) {
    volatile char stack[1 << 16];
    for (size_t offset = 0; offset < sizeof stack; offset++) stack[offset] = 0;
}

static int run_ticks(size_t ticks) {
    int status = 0;
    for (size_t t = 0; t < ticks; t++) status |= cmacrt_step(c, in[t][0], in[t][1], in[t][2], in[t][3], in[t][4], out[t]);
    return status;
}

int main(int argc, char **argv) {
    const char *names[] = CMACRT_JOINT_NAMES;
    if (!(c = cmacrt_open(argv[1]))) return puts(cmacrt_error()), 3;
    size_t ticks = fread(in, sizeof *in, MAX_TICKS, fopen(argv[2], "rb"));
    memset(out, 1, sizeof out);
    touch_stack();
    count_page_faults();
    long before = count_page_faults();
    int status = run_ticks(ticks);
    printf("%ld\n", count_page_faults() - before);
    if (argc > 5) {
        pthread_t saver;
        pthread_create(&saver, NULL, save_repeatedly, argv[4]);
        while (!__atomic_load_n(&saved, __ATOMIC_SEQ_CST)) status |= cmacrt_reset(c, NULL) | run_ticks(ticks);
        pthread_join(saver, NULL);
    }
    for (int j = 0; j < N; j++) puts(names[j]);
    fwrite(out, sizeof *out, ticks, fopen(argv[3], "wb"));
    int failed = cmacrt_save(c, argv[4]);
    cmacrt_close(c);
    return failed ? 4 : status ? 5 : 0;
}
