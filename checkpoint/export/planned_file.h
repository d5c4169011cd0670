/* What the writers of both weights formats start from: a content that is a byte plan of a share. */
#ifndef CHECKPOINT_EXPORT_PLANNED_FILE_H
#define CHECKPOINT_EXPORT_PLANNED_FILE_H

#include "checkpoint/export/byte_source.h"
#include "checkpoint/plan/byte_plan.h"
#include "checkpoint/plan/tensor_set.h"

struct planned_file {
    struct byte_source content;
    struct tensor_set set;
    struct byte_plan plan;
    struct budget *budget;
    size_t charged;
};

/* Allocates `size` zeroed bytes that start with a planned_file, whose content reads the plan and
 * can be closed. Takes over the share, even on failure, and checks each of its outputs. */
void *planned_file_new(const struct view_inputs *inputs, struct tensor_set *set, size_t size,
                       struct error *err);
/* Sets the size and the identity once the plan is whole, and charges its memory to the budget. */
int planned_file_finish(struct planned_file *file, struct error *err);

/* These read the plan itself, for a writer that has put its own `read` in the content. */
int planned_file_read(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                      struct error *err);
int planned_file_scan(struct planned_file *file, uint64_t offset, uint64_t size,
                      byte_source_visitor *visit, void *context, struct error *err);

#endif
