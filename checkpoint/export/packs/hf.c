#include "checkpoint/export/packs/hf.h"

#include <string.h>

#include "base/mem.h"
#include "checkpoint/export/packs/packs.h"
#include "checkpoint/export/packs/rewrites.h"
#include "checkpoint/export/packs/shards.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/hugging_face.h"
#include "checkpoint/survey/peft.h"
#include "engines/fit.h"

static bool is_adapter(const struct model_folder *folder)
{
    return strcmp(folder->stem, PEFT_STEM) == 0;
}

static int check_lender(const struct view_inputs *inputs, const struct model_folder *lent,
                        struct error *err)
{
    const struct version_row *lender = &inputs->config_version->row;
    const struct model_record *model;

    if (!lent->config)
        return error_set_code(err, CODE_CONFIG_REQUIRED,
                              "config= names %s/%s, which has no config.json", lender->run,
                              lender->name);
    if (contents_choose(inputs->contents, inputs->request.model, &model, err) < 0)
        return -1;
    if (is_adapter(&model->folder))
        return error_set_code(err, CODE_CONFIG_MISMATCH,
                              "the weights are an adapter, and under the config of %s/%s they "
                              "would pass for a whole model; leave config= out, and let PEFT load "
                              "them onto their base",
                              lender->run, lender->name);
    return 0;
}

int hf_add_side_files(struct file_set *folder, struct error *err)
{
    const struct view_inputs *inputs = folder->inputs;
    const struct contents *contents;
    const struct model_folder *home;
    struct side_file *files;
    size_t count;

    if (inputs_config_folder(inputs, &contents, &home, err) < 0 ||
        (inputs->config_version && check_lender(inputs, home, err) < 0) ||
        contents_side_files(contents, home, &folder->arena, &files, &count, err) < 0)
        return -1;
    for (const struct side_file *file = files; file < files + count; file++) {
        /* The folder may outlive the contents. */
        const char *path = arena_strdup(&folder->arena, file->path, err);
        bool is_config = home->config && strcmp(file->row->path, home->config) == 0;

        if ((is_config ? rewrites_add_config(folder, path, file->row, err)
                       : file_set_add_original(folder, path, file->row, err)) < 0)
            return -1;
    }
    return 0;
}

static int drop_state(struct tensor_set *set, struct error *err)
{
    struct named_expr *kept = arena_alloc(&set->arena, set->count, sizeof *kept, err);
    struct tensor_set_dropped *dropped = arena_alloc(&set->arena, set->count, sizeof *dropped, err);
    size_t count = 0;

    if (!kept || !dropped)
        return -1;
    set->dropped = dropped;
    for (const struct named_expr *tensor = set->tensors; tensor < set->tensors + set->count;
         tensor++) {
        struct role role = tensor_set_role(set, tensor);

        if (!role_is_state(role)) {
            kept[count++] = *tensor;
            continue;
        }
        dropped[set->dropped_count++] = (struct tensor_set_dropped){
            leaf_first(tensor->expr)->source->tensor.name,
            role.kind == ROLE_OPTIMIZER_STATE ? "optimizer state" : "training state"};
    }
    if (count == 0 && set->count > 0)
        return error_set_code(err, CODE_NOTHING_SELECTED,
                              "the view has only training state, such as \"%s\", which a Hugging "
                              "Face folder leaves out; fetch it from weights.safetensors",
                              dropped->name);
    set->tensors = kept;
    set->count = count;
    return 0;
}

static int check_fit(struct store *store, const struct file_row *config,
                     const struct tensor_set *set, struct error *err)
{
    struct tensor *tensors = mem_alloc(set->count, sizeof *tensors, err);
    struct buffer text = {0};
    int rc = tensors ? file_read_whole(store, config->seq, LIMIT_DOCUMENT, &text, err) : -1;

    for (size_t i = 0; rc == 0 && i < set->count; i++)
        tensors[i] = named_expr_tensor(&set->tensors[i]);
    if (rc == 0)
        rc = fit_check((struct bytes){text.data, text.size}, tensors, set->count, err);
    buffer_release(&text);
    mem_free(tensors);
    if (rc < 0 && err->kind == ERROR_IMPOSSIBLE)
        return error_wrap(err, "%s does not fit the weights", config->path);
    return rc;
}

struct model_folder hf_built_place(const struct model_folder *own)
{
    return (struct model_folder){.path = "", .stem = own->stem, .variant = ""};
}

int hf_add_weights(struct file_set *folder, struct error *err)
{
    const struct contents *contents;
    const struct model_folder *home;
    const struct file_row *config;

    /* With config=, the weights are meant for the loader of that version, and take its names. */
    if (inputs_config_folder(folder->inputs, &contents, &home, err) < 0 ||
        contents_config(contents, home, &config, err) < 0 || shards_open_whole(folder, err) < 0 ||
        drop_state(folder->whole, err) < 0)
        return -1;
    /* Transformers reads no other stem, so a config beside one does not describe it. */
    if (config && strcmp(home->stem, HF_DEFAULT_STEM) == 0 &&
        check_fit(folder->inputs->store, config, folder->whole, err) < 0)
        return -1;

    struct model_folder place = hf_built_place(home);

    return hf_add_shards(folder, &place, err);
}

int pack_hf_fill(struct file_set *folder, struct error *err)
{
    return hf_add_side_files(folder, err) < 0 ? -1 : hf_add_weights(folder, err);
}

static int deal_in_order(struct file_set *folder, uint64_t limit, struct shard_list *shards,
                         struct error *err)
{
    if (shards_grow(folder, shards, err) < 0)
        return -1;
    for (size_t i = 0; i < folder->whole->count; i++) {
        const struct named_expr *tensor = &folder->whole->tensors[i];
        const struct tensor *type = &tensor->expr->type;
        uint64_t filled = shards->items[shards->count - 1].bytes;

        if (type->dtype != DTYPE_STR && filled > 0 && filled + type->bytes > limit &&
            shards_grow(folder, shards, err) < 0)
            return -1;
        if (shards_put(folder, &shards->items[shards->count - 1], tensor, err) < 0)
            return -1;
    }
    return 0;
}

int hf_add_shards(struct file_set *folder, const struct model_folder *place, struct error *err)
{
    uint64_t wanted = folder->inputs->request.shard_bytes;
    const char *dot = *place->variant ? "." : "";
    struct arena *arena = &folder->arena;
    struct shard_list shards = {0};
    const char *name =
        arena_format(arena, err, "%s%s%s%s", place->path, place->stem, dot, place->variant);

    folder->whole->for_torch = true;
    /* PEFT reads no index, so an adapter is one file whatever its size. */
    if (!name ||
        deal_in_order(folder, is_adapter(place) ? UINT64_MAX : (wanted ? wanted : HF_SHARD_BYTES),
                      &shards, err) < 0)
        return -1;
    if (shards.count == 1) {
        shards.items->path = arena_format(arena, err, "%s.safetensors", name);
        return shards_publish(folder, &shards, NULL, err);
    }
    for (size_t i = 0; i < shards.count; i++)
        shards.items[i].path =
            arena_format(arena, err, "%s-%05zu-of-%05zu.safetensors", name, i + 1, shards.count);

    const char *index = arena_format(arena, err, "%s%s.safetensors.index%s%s.json", place->path,
                                     place->stem, dot, place->variant);

    return index ? shards_publish(folder, &shards, index, err) : -1;
}

/* What follows `start` in the text. NULL if the text is NULL or begins otherwise. */
static const char *after(const char *text, const char *start)
{
    return text && strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

static const char *after_variant(const char *text, const char *variant)
{
    return *variant ? after(after(text, "."), variant) : text;
}

static const char *after_digits(const char *text)
{
    return text ? text + strspn(text, "0123456789") : NULL;
}

static bool is_rest(const char *text, const char *ending)
{
    return text && strcmp(text, ending) == 0;
}

bool hf_place_has_path(const struct model_folder *place, const char *path)
{
    const char *rest = after(after(path, place->path), place->stem);
    const char *named = after_variant(rest, place->variant);

    return is_rest(named, ".safetensors") ||
           is_rest(after_digits(after(after_digits(after(named, "-")), "-of-")), ".safetensors") ||
           is_rest(after_variant(after(rest, ".safetensors.index"), place->variant), ".json");
}
