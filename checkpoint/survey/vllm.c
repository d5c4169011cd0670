#include "checkpoint/survey/vllm.h"

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/survey/paths.h"

static bool read_place(const char *path, uint64_t *stage, uint64_t *place)
{
    const char *rest = path_take_number(text_base_name(path), "model-pp-", stage);

    return rest && path_take_number(rest, "-tp-", place) && *stage < LIMIT_RANKS &&
           *place < LIMIT_RANKS;
}

void vllm_assign_ranks(struct candidate_file *files, size_t count)
{
    uint64_t stage, place;

    /* The files are ordered by path, so those of one folder with this prefix are neighbours. */
    for (size_t first = 0, end; first < count; first = max_u64(end, first + 1)) {
        uint64_t stage_size = 0;

        for (end = first; end < count && read_place(files[end].row->path, &stage, &place) &&
                          path_same_folder(files[first].row->path, files[end].row->path);
             end++)
            stage_size = max_u64(stage_size, place + 1);
        for (size_t i = first; i < end; i++) {
            if (files[i].rank == RANK_NONE && read_place(files[i].row->path, &stage, &place))
                files[i].rank = (int64_t)min_u64(stage * stage_size + place, LIMIT_RANKS - 1);
        }
    }
}
