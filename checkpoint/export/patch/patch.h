/* A patch: the safetensors file that turns one view into another, as docs/following.md gives it.
 *
 * Its header, gaps and values lie in scratch files. Tensors that go whole are not copied: a reader
 * takes them from the new view. So a patch holds no tensor set and no lease, and its memory is a
 * few words for each entry. It never changes, and threads may read it at once. */
#ifndef CHECKPOINT_EXPORT_PATCH_PATCH_H
#define CHECKPOINT_EXPORT_PATCH_PATCH_H

#include "base/budget.h"
#include "checkpoint/export/patch/compare.h"

struct patch {
    uint64_t size;
    struct digest identity;
    uint64_t disk_bytes;
    size_t memory_bytes;
    /* The rest is the module's own. */
    struct patch_segment *segments;
    size_t segment_count;
    struct scratch_file *files[PATCH_THREADS];
    struct budget *budget; /* Set once `memory_bytes` are charged to it. */
};

/* The caller ends *out with patch_free, which accepts NULL. */
int patch_new(const struct patch_side *now, const struct patch_side *before, struct patch **out,
              struct error *err);
void patch_free(struct patch *patch);

/* The range lies inside the patch. `tensors` reads the bytes of the new side. */
int patch_read(const struct patch *patch, struct byte_reader *tensors, uint64_t offset,
               uint8_t *out, size_t size, struct error *err);

#endif
