#include "checkpoint/survey/pytorch.h"

#include "base/text.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/paths.h"

int pytorch_is_sharded(const struct survey_input *in, const struct candidate *candidate, bool *out,
                       struct error *err)
{
    const struct candidate_file *first = candidate->files;
    struct weights_summary summary = {0};
    struct arena arena = {0};
    int rc = 0;

    /* Consolidated files keep the metadata, but hold whole tensors and have an index. */
    if (file_kind_from_name(first->row->format) == FILE_KIND_SAFETENSORS && !first->index)
        rc = in->summarize(in->context, first->row, &arena, &summary, err);
    arena_release(&arena);
    *out = summary.has_offsets;
    return rc;
}

const char *pytorch_file_suffix(const char *path)
{
    uint64_t number;
    const char *rest = path_take_number(text_base_name(path), "shard-", &number);

    return rest ? rest : "";
}
