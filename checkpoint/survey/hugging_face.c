#include "checkpoint/survey/hugging_face.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/glob.h"
#include "base/text.h"
#include "checkpoint/record/file_record.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/peft.h"

#define DIGITS "0123456789"
#define EXTENSION ".safetensors"

/* In order of precedence. */
static const char *const STEMS[] = {HF_DEFAULT_STEM,   "diffusion_pytorch_model", "consolidated",
                                    "open_clip_model", "open_clip_pytorch_model", PEFT_STEM};

static bool matches_any(const char *const *patterns, const char *name)
{
    while (*patterns && !glob_match(*patterns, name))
        patterns++;
    return *patterns != NULL;
}

/* Returns what follows the stem, or NULL. */
static const char *take_stem(const char *name, struct hf_name *out)
{
    *out = (struct hf_name){0};
    for (size_t i = 0; i < COUNT_OF(STEMS); i++) {
        if (text_starts_with(name, STEMS[i])) {
            out->stem = STEMS[i];
            return name + strlen(STEMS[i]);
        }
    }
    return NULL;
}

/* Takes ".WORD" for the variant, unless the name ends there. */
static const char *take_variant(const char *rest, const char *end, struct hf_name *out)
{
    size_t size = *rest == '.' ? strcspn(rest + 1, ".-") : 0;

    if (out->variant[0] || size == 0 || size >= HF_VARIANT_SIZE || text_starts_with(rest, end))
        return rest;
    memcpy(out->variant, rest + 1, size);
    return rest + 1 + size;
}

/* A variant may be any word, but only these show by themselves that a file repeats the model.
 * "model.decoder.safetensors" may add to it, and "consolidated.01.safetensors" is a rank's. */
static bool is_usual_variant(const char *variant)
{
    static const char *const usual[] = {"",       "fp*",     "bf16*",  "f16",  "f32",
                                        "float*", "bfloat*", "int*",   "nf4*", "ema*",
                                        "half",   "non_ema", "nonema", NULL};

    return matches_any(usual, variant);
}

bool hf_read_any_variant(const char *name, struct hf_name *out)
{
    const char *rest = take_stem(name, out), *after;
    uint64_t number;

    if (!rest)
        return false;
    rest = take_variant(rest, EXTENSION, out);
    after = path_take_number(rest, "-", &number);
    after = after ? path_take_number(after, "-of-", &number) : NULL;
    out->sharded = after != NULL;
    /* Older diffusers put the variant after the shard's number. */
    rest = take_variant(after ? after : rest, EXTENSION, out);
    return strcmp(rest, EXTENSION) == 0 && !path_word_names_process(out->variant);
}

bool hf_read_weights_name(const char *name, struct hf_name *out)
{
    return hf_read_any_variant(name, out) && is_usual_variant(out->variant);
}

/* Accelerate's save_state writes its second model to model_1.safetensors, and so on. */
static bool is_accelerates_model(const struct survey_input *in, const char *path)
{
    uint64_t number;
    const char *rest = path_take_number(text_base_name(path), "model_", &number);

    return rest && strcmp(rest, EXTENSION) == 0 &&
           input_find_in(in, path, path_folder_size(path), "random_states_0.pkl");
}

bool hf_stands_alone(const struct survey_input *in, const char *path, bool beside_named)
{
    size_t size = path_folder_size(path);

    if (is_accelerates_model(in, path) || input_find_in(in, path, size, HF_PIPELINE))
        return true;
    if (!beside_named && input_find_in(in, path, size, HF_CONFIG))
        return false;
    return size > 0 && input_find_in(in, path, path_parent_size(path, size), HF_PIPELINE);
}

bool hf_names_training_state(const char *name)
{
    static const char *const state[] = {"optimizer.*", "optimizer-*",  "optimizer_state*",
                                        "optim.*",     "optim_state*", "master_weights*",
                                        "rng_state*",  "scheduler.*",  NULL};

    return matches_any(state, name);
}

bool hf_read_index_name(const char *name, struct hf_name *out)
{
    const char *rest = take_stem(name, out);

    if (!rest)
        return false;
    rest = take_variant(rest, EXTENSION, out);
    if (!text_starts_with(rest, EXTENSION))
        return false;
    rest = take_variant(rest + strlen(EXTENSION), ".index", out);
    if (!text_starts_with(rest, ".index"))
        return false;
    out->sharded = true;
    return strcmp(take_variant(rest + strlen(".index"), ".json", out), ".json") == 0;
}

bool hf_read_pickle_name(const char *name, struct hf_name *out)
{
    const char *extension = strstr(name, ".bin"), *start = name;
    char twin[LIMIT_PATH + sizeof EXTENSION];

    if (!extension || text_starts_with(name, HF_DEFAULT_STEM))
        return false;
    if (text_starts_with(name, "pytorch_" HF_DEFAULT_STEM))
        start += strlen("pytorch_");
    snprintf(twin, sizeof twin, "%.*s" EXTENSION "%s", (int)(extension - start), start,
             extension + strlen(".bin"));
    return hf_read_weights_name(twin, out) || hf_read_index_name(twin, out);
}

unsigned hf_precedence(const char *stem, const char *variant)
{
    unsigned place = 0;

    while (strcmp(STEMS[place], stem) != 0)
        place++;
    return 2 * place + (variant[0] != '\0');
}

bool hf_read_shard_number(const char *path, struct shard_number *out)
{
    const char *name = text_base_name(path), *middle = strstr(name, "-of-"), *start = middle;
    size_t digits;

    if (!middle)
        return false;
    while (start > name && start[-1] >= '0' && start[-1] <= '9')
        start--;
    digits = strspn(middle + 4, DIGITS);
    out->start = (int)(start - path);
    out->width = (int)(middle - start);
    return out->width >= 5 && middle[4 + digits] == '.' &&
           text_parse_u64(start, (size_t)out->width, &out->number) &&
           text_parse_u64(middle + 4, digits, &out->total) && out->number <= out->total;
}

static bool has_shard(const struct survey_input *in, const char *path,
                      const struct shard_number *shard, uint64_t number,
                      char sibling[LIMIT_PATH + 1])
{
    snprintf(sibling, LIMIT_PATH + 1, "%.*s%0*" PRIu64 "%s", shard->start, path, shard->width,
             number, path + shard->start + shard->width);
    return input_find(in, sibling) != NULL;
}

/* If each shard has its neighbours, all are there. Some tools count from 0. */
int hf_check_shard(const struct survey_input *in, const char *path, struct error *err)
{
    char sibling[LIMIT_PATH + 1];
    struct shard_number shard;
    uint64_t last;

    if (!hf_read_shard_number(path, &shard))
        return 0;
    last = shard.total - (shard.total > 0 && has_shard(in, path, &shard, 0, sibling));
    if ((shard.number <= 1 || has_shard(in, path, &shard, shard.number - 1, sibling)) &&
        (shard.number >= last || has_shard(in, path, &shard, shard.number + 1, sibling)))
        return 0;
    return error_set_code(err, CODE_MISSING_FILES,
                          "the version has %s but lacks %s; upload it, or say "
                          "allow_missing=tensors",
                          path, sibling);
}

enum file_use hf_file_use(const char *name)
{
    static const char *const unread[] = {
        "pytorch_model*.bin*",
        "adapter_model*.bin",
        "diffusion_pytorch_model*.bin*",
        "consolidated*.pth",
        "*model_states.pt",
        "*.distcp",
        "tf_model*.h5*",
        "*.msgpack*",
        "*.ot",
        "*.onnx*",
        "openvino_model*",
        "*.gguf",
        "*.tflite",
        "*.ckpt*",
        "*.safetensors*",
        NULL,
    };
    static const char *const state[] = {
        "optimizer*.pt",      "optimizer*.bin",   "scheduler*.pt",
        "scheduler*.bin",     "scaler.pt",        "rng_state*.pth",
        "random_states*.pkl", "*optim_states.pt", NULL,
    };
    static const char *const tokenizer[] = {
        "tokenizer*", "special_tokens_map.json", "vocab*",      "merges.txt", "added_tokens.json",
        "*.model",    "chat_template*",          "tekken.json", "*.tiktoken", "*.spm",
        NULL,
    };
    static const char *const inherited[] = {
        "*config.json", "params.json", "*.py", "README*", "LICENSE*", "NOTICE*", NULL,
    };

    if (strcmp(name, HF_CONFIG) == 0)
        return USE_CONFIG;
    if (strcmp(name, PEFT_CONFIG) == 0)
        return USE_ADAPTER_CONFIG;
    if (matches_any(unread, name))
        return USE_UNREAD_WEIGHTS;
    if (matches_any(state, name))
        return USE_TRAINING_STATE;
    if (matches_any(tokenizer, name))
        return USE_TOKENIZER;
    return matches_any(inherited, name) ? USE_INHERITED : USE_OTHER;
}

bool hf_has_pickled_model(const struct survey_input *in, const char *folder, size_t size)
{
    static const char *const entries[] = {"pytorch_model.bin", "pytorch_model.bin.index.json",
                                          "adapter_model.bin", "diffusion_pytorch_model.bin"};

    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        if (input_find_in(in, folder, size, entries[i]))
            return true;
    }
    return false;
}

/* A loader takes every tensor of every file that it opens, the last copy winning, so none of them
 * may hold a stale one. */
static bool is_plain_safetensors(const struct candidate *main, const struct model_record *model)
{
    for (size_t i = 0; i < main->file_count; i++) {
        if (file_kind_from_name(main->files[i].row->format) != FILE_KIND_SAFETENSORS ||
            model->sources[i].skipped_count > 0)
            return false;
    }
    return !main->ranked && model->job_ranks <= 1 && model->readiness == MODEL_READY;
}

/* The file of the top folder that a loader starts from, or NULL. Transformers prefers a lone file
 * to an index. */
static const struct file_row *find_entry(const struct survey_input *in)
{
    const struct file_row *entry = NULL;
    unsigned best = UINT_MAX;

    for (size_t i = 0; i < in->file_count; i++) {
        const char *path = in->files[i].path;
        struct hf_name name;
        unsigned order;

        if (strchr(path, '/') ||
            !(hf_read_any_variant(path, &name) ? !name.sharded : hf_read_index_name(path, &name)))
            continue;
        order = 2 * hf_precedence(name.stem, name.variant) + name.sharded;
        if (!is_usual_variant(name.variant))
            order += 4 * (unsigned)COUNT_OF(STEMS); /* After all the others. */
        if (order < best) {
            best = order;
            entry = &in->files[i];
        }
    }
    return entry;
}

static bool leads_to(const struct file_row *entry, const struct candidate *main)
{
    for (size_t i = 0; i < main->file_count; i++) {
        const struct candidate_file *file = &main->files[i];

        if (file->row == entry || (file->index && strcmp(file->index->path, entry->path) == 0))
            return true;
    }
    return false;
}

bool hf_loads_as_uploaded(const struct survey_input *in, const struct candidate *main,
                          const struct model_record *model, bool by_choice)
{
    const struct file_row *entry = find_entry(in);

    /* Whoever fetches a pickle by its name must find it. */
    if (main->pickled)
        return !main->ranked && !by_choice;
    if (!is_plain_safetensors(main, model))
        return false;
    if (input_find(in, HF_PIPELINE))
        return true;
    if (entry) /* "model.decoder.safetensors" is no variant if it is only a part of the model. */
        return leads_to(entry, main) && (main->stem || main->file_count == 1);
    if (hf_has_pickled_model(in, "", 0))
        return !by_choice;
    if (input_find(in, "modules.json"))
        return true;
    /* With no config, no loader looks for a name: a LoRA is fetched by the one that it has. */
    return main->file_count == 1 && !strchr(main->files->row->path, '/') && !model->folder.config &&
           !input_find(in, PEFT_CONFIG);
}
