/* Files and threads around the compiled tick. Nothing here computes a command. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "files.h"
#include "layout.h" /* before the header, since it gives the functions their prefix */

#pragma GCC visibility push(default)
#include "cmacrt.h"
#pragma GCC visibility pop

typedef const double *doubles;

#define CALL(c, kernel, result, ...) (c)->kernels->kernel(result, &(void *){NULL}, (c)->arena, ##__VA_ARGS__)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OPTIONAL(array, length) (array), (array) ? (length) : 0
#define HEADER_BYTES (sizeof FILE_HEADER - 1)
#define FILE_BYTES (HEADER_BYTES + ARENA_BYTES + sizeof(uint32_t))
#define HUGE_PAGE ((size_t)1 << 21)

enum { NOT_SAVING, HEAD_REQUESTED, HEAD_COPIED };

struct cmacrt {
    unsigned char *arena;
    const struct kernels *kernels;
    atomic_uint calls; /* odd during a call that changes the arena */
    atomic_int save;
    unsigned char head[LEARNER_START]; /* all before the learner, as the loop copied it for a save */
};

static _Thread_local char last_error[512];

static int report_error(int error_number, const char *path, const char *cause, const char *detail) {
    snprintf(last_error, sizeof last_error, "%.300s %s%s", path, cause, detail);
    errno = error_number;
    return -1;
}

const char *cmacrt_error(void) { return last_error; }

const char *cmacrt_status_text(int status) {
    return (size_t)status < COUNT(STATUS_TEXTS) && STATUS_TEXTS[status] ? STATUS_TEXTS[status] : "not a status";
}

/* zlib's CRC-32 of a file's bytes, but for the last four, which hold it. */
static uint32_t compute_checksum(const unsigned char *file) {
    uint32_t table[256], crc = UINT32_MAX;
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320 : 0);
    }
    for (size_t k = 0; k < HEADER_BYTES + ARENA_BYTES; k++) crc = table[(crc ^ file[k]) & 255] ^ crc >> 8;
    return ~crc;
}

static int read_file(const char *path, unsigned char *file) {
    struct stat info;
    if (stat(path, &info)) return report_error(errno, path, "cannot be read: ", strerror(errno));
    if (!S_ISREG(info.st_mode)) return report_error(EINVAL, path, "cannot be read: ", "it is not a regular file");
    FILE *stream = fopen(path, "rbe");
    if (!stream) return report_error(errno, path, "cannot be read: ", strerror(errno));
    size_t size = fread(file, 1, FILE_BYTES + 1, stream);
    int error_number = ferror(stream) ? errno : 0;
    fclose(stream);
    if (error_number) return report_error(error_number, path, "cannot be read: ", strerror(error_number));
    if (memcmp(file, FILE_HEADER, size < HEADER_BYTES ? size : HEADER_BYTES))
        return report_error(EINVAL, path, "is not this library's: ",
                            "it has another config or version, or is corrupted");
    if (size < FILE_BYTES) return report_error(EINVAL, path, "is cut short", "");
    uint32_t crc = compute_checksum(file);
    if (size > FILE_BYTES || memcmp(file + HEADER_BYTES + ARENA_BYTES, &crc, sizeof crc))
        return report_error(EINVAL, path, "is corrupted: ", "its checksum does not match its contents");
    return 0;
}

static void initialize_arena(unsigned char *arena) {
    memset(arena, 0, ARENA_BYTES); /* which also touches every page */
    for (size_t k = 0; k < COUNT(INITIAL_RUNS); k++)
        memcpy(arena + INITIAL_RUNS[k].start, INITIAL_RUNS[k].bytes, INITIAL_RUNS[k].size);
}

static double read_element(const struct range_check *check, const void *element) {
    switch (check->item_size) {
    case 1: return check->kind == 'i' ? *(const int8_t *)element : *(const uint8_t *)element;
    case 2: return check->kind == 'i' ? *(const int16_t *)element : *(const uint16_t *)element;
    case 4:
        if (check->kind == 'f') return *(const float *)element;
        return check->kind == 'i' ? (double)*(const int32_t *)element : (double)*(const uint32_t *)element;
    default:
        if (check->kind == 'f') return *(const double *)element;
        return check->kind == 'i' ? (double)*(const int64_t *)element : (double)*(const uint64_t *)element;
    }
}

/* The name of the first field that fails its range check, or NULL. */
static const char *find_invalid_field(const unsigned char *arena) {
    for (const struct range_check *check = RANGE_CHECKS; check < RANGE_CHECKS + COUNT(RANGE_CHECKS); check++)
        for (size_t offset = check->start; offset < check->stop; offset += check->item_size) {
            double value = read_element(check, arena + offset);
            if (!(value >= check->low && value <= check->high)) return check->name;
        }
    return NULL;
}

/* A callback for dl_iterate_phdr: if the shared object contains address, read each of its pages. */
static int touch_object_pages(struct dl_phdr_info *object, size_t size, void *address) {
    int contains = 0;
    const ElfW(Phdr) *first = object->dlpi_phdr, *end = first + object->dlpi_phnum;
    for (const ElfW(Phdr) *part = first; part < end; part++)
        contains |= part->p_type == PT_LOAD && (uintptr_t)address - object->dlpi_addr - part->p_vaddr < part->p_memsz;
    for (const ElfW(Phdr) *part = first; contains && part < end; part++)
        for (size_t offset = 0; part->p_type == PT_LOAD && part->p_flags & PF_R && offset < part->p_memsz; offset += 64)
            (void)*(volatile char *)(object->dlpi_addr + part->p_vaddr + offset);
    return contains;
}

/* Code is paged in when it first runs, which must not be in a tick: this library's, libm's and the clock's. */
static void page_in_code(void) {
    dl_iterate_phdr(touch_object_pages, (void *)FILE_HEADER);
    dl_iterate_phdr(touch_object_pages, (void *)log2);
    clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
}

static int load_state(cmacrt *c, const char *path, unsigned char *file) {
    if (!(c->kernels = select_kernels()))
        return report_error(ENOTSUP, "libcmacrt", "was exported for another kind of CPU", "");
    if (read_file(path, file)) return -1;
    size_t pages = (ARENA_BYTES + HUGE_PAGE - 1) & ~(HUGE_PAGE - 1);
    if (!(c->arena = aligned_alloc(HUGE_PAGE, pages))) return report_error(ENOMEM, path, "does not fit in memory", "");
#ifdef MADV_HUGEPAGE
    madvise(c->arena, pages, MADV_HUGEPAGE);
#endif
    initialize_arena(c->arena);
    for (size_t k = 0; k < COUNT(STORED_FIELDS); k++)
        memcpy(c->arena + STORED_FIELDS[k].start, file + HEADER_BYTES + STORED_FIELDS[k].start, STORED_FIELDS[k].size);
    const char *field = find_invalid_field(c->arena);
    if (field) return report_error(EINVAL, path, "is corrupted: there is an impossible value in ", field);
    memset(c->head, 1, sizeof c->head);
    page_in_code();
    cmacrt_freeze(c, !*LEARNING(c));
    return 0;
}

cmacrt *cmacrt_open(const char *path) {
    cmacrt *c = calloc(1, sizeof *c);
    unsigned char *file = malloc(FILE_BYTES + 1);
    int failed = !path ? report_error(EINVAL, "NULL", "names no file", "")
                 : c && file ? load_state(c, path, file)
                             : report_error(ENOMEM, path, "does not fit in memory", "");
    free(file);
    if (failed) cmacrt_close(c);
    return failed ? NULL : c;
}

void cmacrt_close(cmacrt *c) {
    if (c) free(c->arena);
    free(c);
}

/* Around each call that changes the arena. They never wait for a save. */
static void begin_call(cmacrt *c) {
    atomic_fetch_add(&c->calls, 1);
    int save = atomic_load(&c->save);
    *SAVING(c) = save != NOT_SAVING;
    if (save == HEAD_REQUESTED) {
        memcpy(c->head, c->arena, LEARNER_START);
        atomic_compare_exchange_strong(&c->save, &save, HEAD_COPIED);
    }
}

static int end_call(cmacrt *c, int64_t result) {
    atomic_fetch_add(&c->calls, 1);
    return (int)result;
}

/* The whole body of a function that only runs one kernel. */
#define RETURN_KERNEL_STATUS(c, has_arguments, kernel, ...)   \
    if (!(c) || !(has_arguments)) return CMACRT_WRONG_LENGTH; \
    int64_t status;                                           \
    begin_call(c);                                            \
    CALL(c, kernel, &status, ##__VA_ARGS__);                  \
    return end_call(c, status)

int cmacrt_step_with(cmacrt *c, doubles q, doubles qd, doubles q_ref, doubles qd_ref, doubles qdd_ref, double *tau,
                     doubles feedforward, doubles applied, double dt) {
    int64_t status;
    if (!(c && q && qd && tau) || !q_ref != !qd_ref || !q_ref != !qdd_ref) return CMACRT_WRONG_LENGTH;
    begin_call(c);
    CALL(c, set_step_inputs, &status, OPTIONAL(feedforward, CMACRT_JOINTS), OPTIONAL(applied, CMACRT_JOINTS), dt);
    CALL(c, step, &status, q, qd, OPTIONAL(q_ref, CMACRT_JOINTS), qd_ref, qdd_ref, tau);
    return end_call(c, status);
}

int cmacrt_step(cmacrt *c, doubles q, doubles qd, doubles q_ref, doubles qd_ref, doubles qdd_ref, double *tau) {
    return cmacrt_step_with(c, q, qd, q_ref, qd_ref, qdd_ref, tau, NULL, NULL, 0);
}

int cmacrt_reset(cmacrt *c, doubles tau) {
    RETURN_KERNEL_STATUS(c, 1, reset, OPTIONAL(tau, CMACRT_JOINTS));
}

int cmacrt_set_target(cmacrt *c, doubles q) {
    RETURN_KERNEL_STATUS(c, q, set_target, q);
}

int cmacrt_set_trajectory(cmacrt *c, int point_count, doubles times, doubles positions) {
    if (point_count > CMACRT_MAX_POINTS) return CMACRT_TOO_MANY_POINTS;
    RETURN_KERNEL_STATUS(c, point_count > 0 && times && positions, set_trajectory, point_count, times, positions);
}

int cmacrt_set_pose_target(cmacrt *c, doubles position, doubles quaternion) {
    RETURN_KERNEL_STATUS(c, position, set_pose_target, position, OPTIONAL(quaternion, 4));
}

int cmacrt_set_pose_trajectory(cmacrt *c, int point_count, doubles times, doubles positions, doubles quaternions) {
    if (point_count > CMACRT_MAX_POINTS) return CMACRT_TOO_MANY_POINTS;
    RETURN_KERNEL_STATUS(c, point_count > 0 && times && positions, set_pose_trajectory, point_count, times, positions,
                         OPTIONAL(quaternions, 4));
}

int cmacrt_stop_reference(cmacrt *c) {
    RETURN_KERNEL_STATUS(c, 1, stop_reference);
}

int cmacrt_set_gains(cmacrt *c, doubles kp, doubles kd, doubles stiffness, doubles damping, cmacrt_frame frame) {
    RETURN_KERNEL_STATUS(c, 1, set_gains, OPTIONAL(kp, CMACRT_JOINTS), OPTIONAL(kd, CMACRT_JOINTS),
                         OPTIONAL(stiffness, 6), OPTIONAL(damping, 6), frame);
}

int cmacrt_set_payload(cmacrt *c, double mass, doubles center_of_mass) {
    RETURN_KERNEL_STATUS(c, 1, set_payload, mass, OPTIONAL(center_of_mass, 3));
}

int cmacrt_freeze(cmacrt *c, int frozen) {
    int64_t is_frozen;
    if (!c) return -1;
    begin_call(c);
    CALL(c, set_frozen, &is_frozen, frozen);
    return end_call(c, is_frozen && !frozen ? -1 : 0);
}

void cmacrt_set_shedding(cmacrt *c, int on) {
    if (c) *SHEDDING(c) = on != 0;
}

cmacrt_stats cmacrt_get_stats(const cmacrt *c) {
    cmacrt_stats stats = {.fault_joint = -1};
    if (!c) return stats;
    for (size_t bin = 0; bin < HISTOGRAM_BINS; bin++) stats.ticks += TICK_HISTOGRAM(c)[bin];
    stats.overruns = *OVERRUN_COUNT(c);
    stats.shed = *SHED_COUNT(c);
    stats.worst_us = 1e-3 * (double)*WORST_NS(c);
    stats.familiarity = *FAMILIARITY(c);
    if ((uint64_t)*PAUSE(c) < COUNT(PAUSE_TEXTS)) stats.paused = PAUSE_TEXTS[*PAUSE(c)];
    if (*FAULT_CODE(c) && (uint64_t)*FAULT_JOINT(c) < CMACRT_JOINTS) stats.fault_joint = (int)*FAULT_JOINT(c);
    return stats;
}

cmacrt_contact cmacrt_get_contact(const cmacrt *c) {
    cmacrt_contact contact = {0};
    if (!c) return contact;
    memcpy(contact.external_torque, EXTERNAL_TORQUE(c), sizeof contact.external_torque);
    memcpy(contact.external_wrench, EXTERNAL_WRENCH(c), sizeof contact.external_wrench);
    contact.payload_mass = *PAYLOAD_MASS(c);
    contact.in_contact = *IN_CONTACT(c) != 0;
    return contact;
}

cmacrt_reference cmacrt_get_reference(const cmacrt *c) {
    cmacrt_reference reference = {0};
    if (!c) return reference;
    memcpy(reference.q, Q_REF(c), sizeof reference.q);
    memcpy(reference.qd, QD_REF(c), sizeof reference.qd);
    memcpy(reference.qdd, QDD_REF(c), sizeof reference.qdd);
    return reference;
}

/* Copy the arena as it was between two calls. During a save, ticks change only the head, and not the learner.
 * A running loop copies the head itself. An idle one's is read here, and again after a concurrent call (a seqlock). */
static void take_snapshot(cmacrt *c, unsigned char *copy) {
    const struct timespec poll_interval = {0, 50000};
    for (int idle = NOT_SAVING; !atomic_compare_exchange_strong(&c->save, &idle, HEAD_REQUESTED); idle = NOT_SAVING)
        nanosleep(&poll_interval, NULL);
    for (;; nanosleep(&poll_interval, NULL)) {
        unsigned calls = atomic_load(&c->calls);
        int copied = atomic_load(&c->save) == HEAD_COPIED;
        memcpy(copy, copied ? c->head : c->arena, LEARNER_START);
        atomic_thread_fence(memory_order_acquire);
        if (copied || (calls % 2 == 0 && calls == atomic_load(&c->calls))) break;
    }
    memcpy(copy + LEARNER_START, c->arena + LEARNER_START, ARENA_BYTES - LEARNER_START);
    atomic_store(&c->save, NOT_SAVING);
}

int cmacrt_save(cmacrt *c, const char *path) {
    if (!c || !path) return report_error(EINVAL, "NULL", "is neither a controller nor a file", "");
    unsigned char *file = malloc(FILE_BYTES);
    if (!file) return report_error(ENOMEM, path, "cannot be written: ", strerror(ENOMEM));
    memcpy(file, FILE_HEADER, HEADER_BYTES);
    memset(file + HEADER_BYTES, 1, ARENA_BYTES); /* Take the page faults before learning pauses. */
    take_snapshot(c, file + HEADER_BYTES);
    uint32_t crc = compute_checksum(file);
    memcpy(file + HEADER_BYTES + ARENA_BYTES, &crc, sizeof crc);
    int error_number = replace_atomically(path, file, FILE_BYTES);
    free(file);
    return error_number ? report_error(error_number, path, "cannot be written: ", strerror(error_number)) : 0;
}
