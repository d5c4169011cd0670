/* Makes pieces of the tensors that lie in PyTorch's storages. A storage is stored just as a piece
 * of its size would be, so a tensor that fills one shares its blobs with every other format. */
#ifndef CHECKPOINT_RECORD_STORAGE_VIEWS_H
#define CHECKPOINT_RECORD_STORAGE_VIEWS_H

#include "checkpoint/record/chunker.h"
#include "formats/parser.h"

/* Zeroed, it is ready. It lives in the arena of the record that it is for. */
struct storage_views {
    struct storage_view *items;
    size_t count, capacity;
    /* The storage in progress. */
    size_t first;      /* Its first view. */
    size_t unfinished; /* Its first view that may still wait for its value. */
    uint64_t position;
};

/* These follow the parser's events, and pass the bytes on to the chunker. */
int storage_views_begin(struct storage_views *views, struct chunker *chunker, struct arena *arena,
                        uint64_t size, const struct parser_view *tensors, size_t count,
                        struct error *err);
int storage_views_add(struct storage_views *views, struct chunker *chunker, struct bytes bytes,
                      struct error *err);
int storage_views_end(struct storage_views *views, struct chunker *chunker, struct error *err);

/* Keeps the views that a file of that kind has. */
void storage_views_settle(struct storage_views *views, enum file_kind kind,
                          const struct torch_summary *summary);
/* Sets the pieces of a record that the chunker has described. */
int storage_views_describe(const struct storage_views *views, const struct chunker *chunker,
                           struct file_record *record, struct error *err);

#endif
