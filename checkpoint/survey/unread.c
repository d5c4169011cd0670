#include "checkpoint/survey/unread.h"

#include <ctype.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/distcp.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/indexes.h"
#include "checkpoint/survey/paths.h"

/* Only a whole word counts: "optimized_model.pt" holds weights. */
static bool starts_with_word(const char *name, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (text_starts_with(name, words[i]) && !isalpha((unsigned char)name[strlen(words[i])]))
            return true;
    }
    return false;
}

bool unread_names_optimizer(const char *name)
{
    static const char *const words[] = {"optim", "optimizer", "optimiser"};

    return starts_with_word(name, words, COUNT_OF(words));
}

bool unread_names_training_state(const char *name)
{
    static const char *const words[] = {
        "sched", "scheduler",     "lr_sched", "lr_scheduler",
        "rng",   "training_args", "args",     "dataloader",
    };

    return unread_names_optimizer(name) || starts_with_word(name, words, COUNT_OF(words)) ||
           hf_file_use(name) == USE_TRAINING_STATE || hf_file_use(name) == USE_TOKENIZER;
}

static const char *kind_by_ending(const char *name)
{
    static const char *const kinds[][2] = {
        {".bin", "pickle"},      {".pt", "pickle"},     {".pth", "pickle"},    {".pkl", "pickle"},
        {".pth.tar", "pickle"},  {".pickle", "pickle"}, {".ckpt", "pickle"},   {".nemo", "pickle"},
        {".pdparams", "pickle"}, {".distcp", "distcp"}, {".h5", "keras"},      {".keras", "keras"},
        {".npz", "numpy"},       {".gguf", "gguf"},     {".mindir", "mindir"}, {".onnx", "onnx"},
        {".npy", "numpy"},       {".joblib", "pickle"}, {".ocdbt", "orbax"},
    };

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (text_ends_with_nocase(name, kinds[i][0]))
            return kinds[i][1];
    }
    return NULL;
}

bool unread_is_training_state(const struct file_row *file)
{
    const char *name = text_base_name(file->path);
    enum file_kind kind = file_kind_from_name(file->format);

    return file->state == FILE_WHOLE && !path_is_hidden(file->path) &&
           (kind == FILE_KIND_OTHER || file_kind_is_pytorch(kind)) &&
           unread_names_training_state(name) && kind_by_ending(name) && !unread_kind(file);
}

const char *unread_kind(const struct file_row *file)
{
    const char *name = text_base_name(file->path);
    enum file_kind kind = file_kind_from_name(file->format);

    if (file->state != FILE_WHOLE || file->bytes == 0 || path_is_hidden(file->path))
        return NULL;
    if (kind != FILE_KIND_OTHER && !file_kind_is_pytorch(kind))
        return kind == FILE_KIND_UNVERIFIED ? "encrypted" : NULL;
    /* Under DeepSpeed's ZeRO stage 3, these files hold the only copy of the weights. */
    if (strstr(name, "zero_pp_rank_") && text_ends_with(name, "_optim_states.pt"))
        return "zero";
    if (unread_names_training_state(name) || indexes_is_named(name))
        return NULL;
    if (kind_by_ending(name))
        return kind_by_ending(name);
    return hf_file_use(name) == USE_UNREAD_WEIGHTS || strstr(name, ".data-0") ? "other" : NULL;
}

static void add(struct unread_weights *list, const char *kind, uint64_t bytes)
{
    while (list->kind && strcmp(list->kind, kind) != 0)
        list++;
    list->kind = kind;
    list->files += bytes > 0;
    list->largest = max_u64(list->largest, bytes);
}

/* Adds the unread shards of an index as one file, and marks them in `counted`. */
static int add_shards(const struct survey_input *in, const struct file_row *file, bool *counted,
                      struct unread_weights *list, struct error *err)
{
    struct weight_index index = {0};
    struct buffer body = {0};
    const char *kind = NULL;
    bool complete = true;
    uint64_t bytes = 0;
    int rc = in->read(in->context, file, &body, err);

    if (rc == 0)
        rc = weight_index_parse((struct bytes){body.data, body.size}, &index, err);
    for (size_t i = 0; rc == 0 && i < index.file_count; i++) {
        const struct file_row *shard =
            input_find_in(in, file->path, path_folder_size(file->path), index.files[i]);

        complete &= shard && shard->bytes > 0;
        if (shard && unread_kind(shard)) {
            kind = unread_kind(shard);
            bytes += (uint64_t)shard->bytes;
            counted[shard - in->files] = true;
        }
    }
    if (kind)
        add(list, kind, complete ? bytes : 0);
    weight_index_release(&index);
    buffer_release(&body);
    /* Other programs also write *.index.json. */
    return rc < 0 && err->kind != ERROR_BAD_FORMAT && err->kind != ERROR_TOO_LARGE ? -1 : 0;
}

int unread_list(const struct survey_input *in, struct unread_weights out[UNREAD_KINDS],
                struct error *err)
{
    struct arena arena = {0};
    bool *counted = arena_alloc(&arena, in->file_count, sizeof *counted, err);
    int rc = counted ? 0 : -1;

    for (size_t i = 0; rc == 0 && i < in->file_count; i++) {
        if (indexes_is_named(in->files[i].path))
            rc = add_shards(in, &in->files[i], counted, out, err);
    }
    for (size_t i = 0; rc == 0 && i < in->file_count; i++) {
        const char *kind = counted[i] ? NULL : unread_kind(&in->files[i]);
        const char *path = in->files[i].path;

        if (!kind)
            continue;
        /* PyTorch writes .metadata last, and cannot load a folder without it. */
        bool complete = strcmp(kind, "distcp") != 0 ||
                        input_find_in(in, path, path_folder_size(path), DISTCP_METADATA);

        add(out, kind, complete ? (uint64_t)in->files[i].bytes : 0);
    }
    arena_release(&arena);
    return rc;
}
