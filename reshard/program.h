/* An expression compiled for reading: a gather for each part, and where each input of a
 * concatenation lies. It reads any byte range, and gets stored bytes through its caller. */
#ifndef RESHARD_PROGRAM_H
#define RESHARD_PROGRAM_H

#include "base/buffer.h"
#include "reshard/expr.h"

struct program;

/* How a leaf is stored. */
struct program_storage {
    const struct selection *slices;
    size_t count;                   /* 0 means that slice 0 is the whole tensor. */
    const uint64_t *const *strides; /* As in struct gather_spec. */
    enum dtype dtype;               /* Of the stored elements if it is not the leaf's, or else 0. */
};

/* Fills a zeroed *out, from the arena. */
typedef int program_slices(const void *leaf, struct arena *arena, struct program_storage *out,
                           struct error *err);

/* The program lives in the arena and borrows the expression. Fails as gather_compile does. */
int program_compile(const struct expr *expr, program_slices *list_slices, struct arena *arena,
                    const struct program **out, struct error *err);

/* One stored slice of one part. */
struct program_source {
    const void *leaf;
    size_t slice;
    /* Parts that a read alternates between have different lanes. Those that follow one another may
     * share one. */
    size_t lane;
};

/* These are as gather_window and gather_span_visitor. */
typedef int program_window(void *context, struct program_source source, uint64_t offset,
                           uint64_t reach, struct bytes *out, struct error *err);
typedef void program_span_visitor(void *context, struct program_source source, uint64_t start,
                                  uint64_t end);

/* These are as gather_transposes, gather_read and gather_spans. */
bool program_transposes(const struct program *program);
int program_read(const struct program *program, uint64_t offset, void *out, size_t size,
                 program_window *window, void *context, struct error *err);
void program_spans(const struct program *program, uint64_t offset, uint64_t size,
                   program_span_visitor *visit, void *context);

#endif
