/* pack=ranks: one weights file for each rank of a layout or an engine. */
#include "checkpoint/export/files/files.h"
#include "checkpoint/export/packs/packs.h"

/* Each rank's file is measured before the first byte, so this bounds that wait. */
enum { PACK_PIECES_MAX = 128 << 20 };

struct packed_rank {
    const struct holders *holders;
    int64_t rank;
};

static int build_rank(const struct view_inputs *inputs, const void *what,
                      const struct byte_source **out, struct error *err)
{
    const struct packed_rank *packed = what;
    const struct tensor_set *set;
    int rc;

    if (tensor_set_build(inputs, packed->holders, packed->rank, &set, err) < 0)
        return -1;
    rc = weights_file_new(inputs, set, inputs->request.format, out, err);
    tensor_set_close(set);
    return rc;
}

int pack_ranks_fill(struct file_set *folder, struct error *err)
{
    const struct view_inputs *inputs = folder->inputs;
    const char *prefix = inputs->request.prefix ? inputs->request.prefix : "checkpoint_";
    const char *extension = weights_file_extension(inputs->request.format);
    uint64_t count = inputs_rank_count(inputs);
    struct holders *holders = arena_alloc(&folder->arena, 1, sizeof *holders, err);
    struct packed_rank *ranks = NULL;

    if (!holders ||
        (count <= LIMIT_RANKS && holders_find(inputs, &folder->arena, holders, err) < 0))
        return -1;
    if (count > LIMIT_RANKS || holders->pieces > PACK_PIECES_MAX)
        return error_set(err, ERROR_TOO_LARGE,
                         "%lu ranks of %zu tensors are too many for one tar; fetch each rank's "
                         "file with rank=",
                         count, inputs->chosen->count);
    ranks = arena_alloc(&folder->arena, count, sizeof *ranks, err);
    if (!ranks)
        return -1;
    for (uint64_t rank = 0; rank < count; rank++) {
        const char *path =
            arena_format(&folder->arena, err, "rank_%lu/%s%lu.%s", rank, prefix, rank, extension);

        ranks[rank] = (struct packed_rank){holders, (int64_t)rank};
        if (file_set_add(folder, path, build_rank, &ranks[rank], err) < 0)
            return -1;
    }
    return 0;
}
