#include "checkpoint/survey/peft.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/survey/paths.h"

/* A job has a rank 0, and no LoRA has that rank. */
static bool has_lora_rank(const struct candidate_file *file)
{
    const char *path = file->row->path, *name = text_base_name(path);
    const char *word = strcasestr(name, "rank_");
    uint64_t number;

    return word && path_take_number(word, "rank_", &number) && number == (uint64_t)file->rank &&
           number > 1 && strcasestr(name, "lora") && text_ends_with_nocase(name, ".safetensors") &&
           path_home_size(path) == path_folder_size(path);
}

void peft_clear_lora_ranks(const struct survey_input *in, struct candidate_file *files,
                           size_t count)
{
    if (in->expects_ranks)
        return;
    for (size_t i = 0; i < in->file_count; i++) {
        const struct candidate_file file = {.row = &in->files[i], .rank = in->files[i].rank};

        if (file.rank != RANK_NONE && !has_lora_rank(&file))
            return;
    }
    for (size_t i = 0; i < count; i++) {
        if (has_lora_rank(&files[i]))
            files[i].rank = RANK_NONE;
    }
}
