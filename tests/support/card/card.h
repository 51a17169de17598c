/* Simulated H100s. $SIMULATED_CARDS/<card>/<pid> holds a process's bytes, which count while it lives. */
#pragma once
#define _GNU_SOURCE
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
#define MIB (1ULL << 20)
#define CARD_NAME "NVIDIA H100 80GB HBM3"
#define CAPACITY (79 * 1024 * MIB) /* 80 GiB less the driver's reserve */
#define CONTEXT (512 * MIB)        /* a guess; a real one grows as kernels load */
#define MAX_CARDS 8
#define MAX_HOLDERS 64

/* Laid out as NVML's nvmlProcessInfo_t. */
typedef struct { unsigned pid; u64 bytes; unsigned gpu_instance, compute_instance; } holder;

static inline const char *ledger(void) { return getenv("SIMULATED_CARDS") ?: "/nonexistent"; }

static inline int card_count(void) {
    char path[4096];
    int count = 0;
    do snprintf(path, sizeof path, "%s/%d", ledger(), count);
    while (!access(path, F_OK) && ++count < MAX_CARDS);
    return count;
}

/* From the ledger's path, so that two sets of cards do not share oomedic's locks. */
static inline void card_uuid(int card, int instance, char text[41]) {
    unsigned hash = 5381;
    for (const char *letter = ledger(); *letter; letter++) hash = hash * 33 + *letter;
    sprintf(text, "%s-%08x-0000-0000-0000-0000000000%d%d", instance ? "MIG" : "GPU", hash, !!instance, card & 7);
}

/* Returns -1 unless the first `length` letters are a card's index, or the start of its UUID. */
static inline int card_named(const char *name, size_t length) {
    char uuid[41];
    for (int card = card_count(); length && card--;) {
        card_uuid(card, *name == 'M', uuid);
        if ((length == 1 && *name == '0' + card) || !strncmp(name, uuid, length)) return card;
    }
    return -1;
}

/* The card of a CUDA device, by CUDA_VISIBLE_DEVICES, or -1. */
static inline int card_of(int device) {
    const char *names = getenv("CUDA_VISIBLE_DEVICES");
    if (!names) return device < card_count() ? device : -1;
    for (;; device--) {
        size_t length = strcspn(names, ",");
        int card = card_named(names, length);
        if (device == 0 || card < 0) return card;
        if (!names[length]) return -1;
        names += length + 1;
    }
}

static inline unsigned list_holders(int card, holder *found) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", ledger(), card);
    DIR *folder = opendir(path);
    unsigned count = 0;
    if (!folder) return 0;
    for (struct dirent *entry; count < MAX_HOLDERS && (entry = readdir(folder));) {
        int pid = atoi(entry->d_name);
        if (pid <= 0 || kill(pid, 0)) continue;
        snprintf(path, sizeof path, "%s/%d/%d", ledger(), card, pid);
        FILE *file = fopen(path, "re");
        if (!file) continue;
        found[count] = (holder){.pid = pid};
        if (fscanf(file, "%llu", &found[count].bytes) == 1) count++;
        fclose(file);
    }
    closedir(folder);
    return count;
}

static inline u64 bytes_held_except(int card, unsigned pid) {
    holder found[MAX_HOLDERS];
    u64 total = 0;
    for (unsigned i = list_holders(card, found); i--;)
        if (found[i].pid != pid) total += found[i].bytes;
    return total;
}
