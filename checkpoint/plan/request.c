#include "checkpoint/plan/request.h"

#include <assert.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "base/digest.h"
#include "base/glob.h"
#include "base/text.h"
#include "checkpoint/names.h"
#include "layouts/maps/builtin.h"

#define refuse(err, ...) error_set(err, ERROR_BAD_REQUEST, __VA_ARGS__)

/* Sets of subjects. */
enum {
    FILES_TAR = 1 << VIEW_FILES_TAR,
    WEIGHTS = 1 << VIEW_WEIGHTS,
    WEIGHTS_TAR = 1 << VIEW_WEIGHTS_TAR,
    TENSOR = 1 << VIEW_TENSOR,
    LIST = 1 << VIEW_TENSOR_LIST,
    PLAN = 1 << VIEW_PLAN,
    DIFF = 1 << VIEW_DIFF,
    STATS = 1 << VIEW_STATS,
    SLICES = 1 << VIEW_SLICES,
    PATCH = 1 << VIEW_PATCH,
    MODEL = WEIGHTS | WEIGHTS_TAR | TENSOR | LIST | PLAN | SLICES | PATCH,
};

typedef int parse_fn(struct view_request *request, const char *value, struct error *err);

static int parse_number(const char *value, uint64_t least, uint64_t most, uint64_t *out,
                        struct error *err)
{
    if (!text_parse_u64(value, strlen(value), out) || *out < least || *out > most)
        return refuse(err, "give a whole number from %lu to %lu", least, most);
    return 0;
}

static int add_glob(struct view_globs *globs, const char *pattern, struct error *err)
{
    if (glob_check(pattern, err) < 0)
        return -1;
    if (globs->count == VIEW_GLOBS_MAX)
        return error_set(err, ERROR_TOO_LARGE, "at most %d patterns may be given", VIEW_GLOBS_MAX);
    globs->patterns[globs->count++] = pattern;
    return 0;
}

static int parse_layout(struct view_request *request, const char *value, struct error *err)
{
    request->layout = value;
    return names_check_characters("layout", value, err);
}

static int parse_model(struct view_request *request, const char *value, struct error *err)
{
    (void)err; /* It is looked up among the version's models. */
    request->model = value;
    return 0;
}

static int parse_from(struct view_request *request, const char *value, struct error *err)
{
    request->from = value;
    return names_check_characters("layout", value, err);
}

static int parse_name_map(struct view_request *request, const char *value, struct error *err)
{
    request->name_map = value;
    if (builtin_map_is_meant(value))
        return builtin_map_check(value, err);
    return names_check("name map", value, err);
}

static int parse_switches(struct view_request *request, const char *value, struct error *err)
{
    (void)err; /* They are read against the name map's. */
    request->switches = value;
    return 0;
}

static int parse_engine(struct view_request *request, const char *value, struct error *err)
{
    request->engine = value;
    if (strcmp(value, "vllm") != 0 && strcmp(value, "transformers") != 0)
        return refuse(err, "the engines are vllm and transformers");
    return 0;
}

static int parse_rank(struct view_request *request, const char *value, struct error *err)
{
    uint64_t rank = 0;

    if (parse_number(value, 0, LIMIT_RANKS - 1, &rank, err) < 0)
        return -1;
    request->rank = (int64_t)rank;
    return 0;
}

static int parse_degree(const char *value, uint32_t *out, struct error *err)
{
    uint64_t degree = 0;

    if (parse_number(value, 1, LIMIT_RANKS, &degree, err) < 0)
        return -1;
    *out = (uint32_t)degree;
    return 0;
}

static int parse_tp(struct view_request *request, const char *value, struct error *err)
{
    return parse_degree(value, &request->tp, err);
}

static int parse_pp(struct view_request *request, const char *value, struct error *err)
{
    return parse_degree(value, &request->pp, err);
}

static int parse_other(struct view_request *request, const char *value, struct error *err)
{
    return names_parse_run_version(value, request->other.run, request->other.reference, err);
}

static int parse_include(struct view_request *request, const char *value, struct error *err)
{
    return add_glob(&request->include, value, err);
}

static int parse_exclude(struct view_request *request, const char *value, struct error *err)
{
    return add_glob(&request->exclude, value, err);
}

static int parse_files(struct view_request *request, const char *value, struct error *err)
{
    return add_glob(&request->files, text_starts_with(value, "./") ? value + 2 : value, err);
}

static int parse_replicas(struct view_request *request, const char *value, struct error *err)
{
    static const char prefix[] = "first:";

    if (strcmp(value, "first") == 0)
        return add_glob(&request->first_replica, "*", err);
    if (!text_starts_with(value, prefix) || value[strlen(prefix)] == '\0')
        return refuse(err, "give first, or first:GLOB");
    return add_glob(&request->first_replica, value + strlen(prefix), err);
}

static int parse_dtype(struct view_request *request, const char *value, struct error *err)
{
    request->dtype = dtype_from_alias(value);
    if (!dtype_is_castable(request->dtype))
        return refuse(err, "a view can cast to F64, F32, F16 or BF16");
    return 0;
}

static int parse_flag(const char *value, bool *out, struct error *err)
{
    *out = strcasecmp(value, "true") == 0 || strcmp(value, "1") == 0;
    if (!*out && strcasecmp(value, "false") != 0 && strcmp(value, "0") != 0)
        return refuse(err, "give true or false");
    return 0;
}

static int parse_crc(struct view_request *request, const char *value, struct error *err)
{
    return parse_flag(value, &request->crc, err);
}

static int parse_stats(struct view_request *request, const char *value, struct error *err)
{
    return parse_flag(value, &request->stats, err);
}

static int parse_format(struct view_request *request, const char *value, struct error *err)
{
    if (request->subject == VIEW_TENSOR) {
        if (strcmp(value, "npy") != 0)
            return refuse(err, "a tensor comes as npy, or as raw bytes if no format is given");
        request->format = VIEW_NPY;
    } else if (strcmp(value, "safetensors") == 0) {
        request->format = VIEW_SAFETENSORS;
    } else if (strcmp(value, "ckpt") == 0) {
        request->format = VIEW_CKPT;
    } else {
        return refuse(err, "the formats are safetensors and ckpt");
    }
    return 0;
}

static int parse_pack(struct view_request *request, const char *value, struct error *err)
{
    if (strcmp(value, "ranks") == 0)
        request->pack = VIEW_PACK_RANKS;
    else if (strcmp(value, "unified") == 0)
        request->pack = VIEW_PACK_UNIFIED;
    else if (strcmp(value, "hf") == 0)
        request->pack = VIEW_PACK_HF;
    else
        return refuse(err, "the packs are ranks, unified and hf");
    return 0;
}

static int parse_prefix(struct view_request *request, const char *value, struct error *err)
{
    request->prefix = value;
    if (*value != '\0' && names_check_characters("prefix", value, err) < 0)
        return refuse(err, "a prefix has up to %d letters, digits and ._-", LIMIT_NAME);
    return 0;
}

/* Bytes, or a number with K, M, G or T, which count in powers of 1,000 as Hugging Face does. */
static int parse_shard_size(struct view_request *request, const char *value, struct error *err)
{
    static const char units[] = "KMGT";
    size_t digits = strspn(value, "0123456789");
    const char *unit = value + digits;
    const char *found = *unit ? strchr(units, *unit) : NULL;
    bool valid = text_parse_u64(value, digits, &request->shard_bytes) && request->shard_bytes > 0 &&
                 (*unit == '\0' || (found && (unit[1] == '\0' || strcmp(unit + 1, "B") == 0)));

    for (ptrdiff_t i = 0; valid && found && i <= found - units; i++)
        valid = checked_mul(request->shard_bytes, 1000, &request->shard_bytes);
    return valid ? 0 : refuse(err, "give a size such as 500M or 5G");
}

static int parse_slice(struct view_request *request, const char *value, struct error *err)
{
    (void)err; /* It is read against the tensor's shape. */
    request->slice = value;
    return 0;
}

static int parse_tensor(struct view_request *request, const char *value, struct error *err)
{
    (void)err;
    request->name = value;
    return 0;
}

static int parse_cipher(struct view_request *request, const char *value, struct error *err)
{
    static const char *const ciphers[] = {"AES-GCM", "AES-CBC", "SM4-CBC"};

    for (size_t i = 0; i < COUNT_OF(ciphers); i++) {
        if (strcasecmp(value, ciphers[i]) == 0)
            request->cipher = ciphers[i];
    }
    return request->cipher ? 0 : refuse(err, "the ciphers are AES-GCM, AES-CBC and SM4-CBC");
}

static const struct parameter {
    const char *key;
    parse_fn *parse;
    unsigned subjects;
    bool repeats;
} parameters[] = {
    {"model", parse_model, MODEL | STATS | FILES_TAR | DIFF, false},
    {"layout", parse_layout, MODEL, false},
    {"rank", parse_rank, MODEL & ~WEIGHTS_TAR, false},
    {"engine", parse_engine, MODEL, false},
    {"tp", parse_tp, MODEL, false},
    {"pp", parse_pp, MODEL, false},
    {"config", parse_other, MODEL, false},
    {"from", parse_from, MODEL | STATS | DIFF, false},
    {"include", parse_include, MODEL | STATS | FILES_TAR | DIFF, true},
    {"exclude", parse_exclude, MODEL | STATS | FILES_TAR | DIFF, true},
    {"name_map", parse_name_map, MODEL | STATS | FILES_TAR, false},
    {"switches", parse_switches, MODEL, false},
    {"dtype", parse_dtype, MODEL | FILES_TAR, false},
    {"crc", parse_crc, WEIGHTS | WEIGHTS_TAR | FILES_TAR | PLAN | LIST, false},
    {"replicas", parse_replicas, MODEL | STATS | DIFF, true},
    {"cipher", parse_cipher, WEIGHTS | WEIGHTS_TAR | FILES_TAR, false},
    {"format", parse_format, WEIGHTS_TAR | FILES_TAR | TENSOR | PLAN, false},
    {"pack", parse_pack, WEIGHTS_TAR | PLAN, false},
    {"prefix", parse_prefix, WEIGHTS_TAR | PLAN, false},
    {"shard_size", parse_shard_size, WEIGHTS_TAR | PLAN, false},
    {"files", parse_files, FILES_TAR, true},
    {"slice", parse_slice, TENSOR, false},
    {"tensor", parse_tensor, PLAN, false},
    {"against", parse_other, DIFF, false},
    {"stats", parse_stats, DIFF, false},
};

static char listed[VIEW_SUBJECT_COUNT][256];

static void list_parameters(void)
{
    for (unsigned subject = 0; subject < VIEW_SUBJECT_COUNT; subject++) {
        size_t used = 0;

        for (const struct parameter *p = parameters; p < parameters + COUNT_OF(parameters); p++) {
            if (p->subjects & (1u << subject))
                used += (size_t)snprintf(listed[subject] + used, sizeof listed[subject] - used,
                                         "%s%s%s", used ? " " : "", p->key, p->repeats ? "*" : "");
            assert(used < sizeof listed[subject]);
        }
    }
}

const char *view_request_parameters(enum view_subject subject)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, list_parameters);
    return listed[subject];
}

static int parse_params(const struct view_query *query, struct view_request *request,
                        struct error *err)
{
    bool seen[COUNT_OF(parameters)] = {false};

    for (size_t i = 0; i < query->param_count; i++) {
        const char *key = query->params[i].key;
        const char *value = query->params[i].value ? query->params[i].value : "";
        size_t at = 0;

        while (at < COUNT_OF(parameters) && strcmp(parameters[at].key, key) != 0)
            at++;
        if (at == COUNT_OF(parameters) || !(parameters[at].subjects & (1u << request->subject)))
            return error_set_code(err, CODE_UNKNOWN_PARAMETER,
                                  "this request has no parameter \"%.100s\"", key);
        if (seen[at] && !parameters[at].repeats)
            return refuse(err, "%s= is given twice", key);
        seen[at] = true;
        /* An unset shell variable leaves an empty value, which must not pass for a choice. */
        if (*value == '\0' && parameters[at].parse != parse_prefix)
            return refuse(err, "%s= has no value", key);
        if (parameters[at].parse(request, value, err) < 0)
            return error_wrap(err, "%s=%.200s", key, value);
    }
    return 0;
}

static int parse_key(const char *header, const char *hex, struct view_key *out, struct error *err)
{
    if (!hex)
        return 0;
    size_t size = strlen(hex) / 2;

    if ((size != 16 && size != 24 && size != 32) || !hex_decode(hex, out->bytes, size))
        return refuse(err, "%s must be a key of 16, 24 or 32 bytes, written in hex", header);
    out->size = size;
    return 0;
}

static int check_pack(struct view_request *request, struct error *err)
{
    bool cut = request->layout || request->engine;

    if (request->subject == VIEW_WEIGHTS_TAR && !request->pack) {
        if (!cut)
            return refuse(err, "weights.tar needs pack=ranks, pack=unified or pack=hf");
        request->pack = VIEW_PACK_RANKS;
    }
    if (request->prefix && request->pack != VIEW_PACK_RANKS)
        return refuse(err, "prefix= names rank files, so it needs pack=ranks");
    if (request->pack == VIEW_PACK_RANKS && !cut)
        return refuse(err, "pack=ranks needs layout= or engine=; layout=source is the version's");
    if (request->pack && request->rank != VIEW_NO_RANK)
        return refuse(err, "a pack holds every rank, so it takes no rank=");
    if (request->pack != VIEW_PACK_UNIFIED && request->pack != VIEW_PACK_HF)
        return request->shard_bytes ? refuse(err, "shard_size= needs pack=hf or pack=unified") : 0;
    if (cut)
        return refuse(err, "this pack holds whole tensors, so it takes no layout= or engine=");
    if (request->format == VIEW_CKPT)
        return refuse(err, "this pack holds safetensors files; only pack=ranks takes format=ckpt");
    return 0;
}

static int check_target(struct view_request *request, struct error *err)
{
    bool cut = request->layout || request->engine;

    if (request->layout && request->engine)
        return refuse(err, "give layout= or engine=, not both");
    if (!request->engine && (request->tp || request->pp))
        return refuse(err, "tp= and pp= need engine=vllm or engine=transformers");
    if (request->engine && !request->tp)
        return refuse(err, "engine= needs tp=, the tensor-parallel size");
    if (request->engine && !request->pp)
        request->pp = 1;
    if (!cut && request->rank != VIEW_NO_RANK)
        return refuse(err, "rank= needs layout= or engine=; layout=source is the version's own");
    if (cut && !request->pack && request->rank == VIEW_NO_RANK)
        return refuse(err, "%s= needs rank=; weights.tar?pack=ranks gives every rank",
                      request->layout ? "layout" : "engine");
    if (request->subject == VIEW_DIFF)
        return request->other.run[0] ? 0 : refuse(err, "diff needs against=RUN/VERSION");
    return 0;
}

static int check_output_key(struct view_request *request, struct error *err)
{
    if (!request->output_key.size)
        return request->cipher ? refuse(err, "cipher= needs a Checkpoint-Output-Key header") : 0;
    if ((1u << request->subject) & (LIST | PLAN | DIFF | STATS)) {
        OPENSSL_cleanse(&request->output_key, sizeof request->output_key);
        return 0;
    }
    if (request->format != VIEW_CKPT)
        return refuse(err, "Checkpoint-Output-Key encrypts only .ckpt files: ask for "
                           "weights.ckpt, or for a tar with format=ckpt");
    if (!request->cipher)
        request->cipher = "AES-GCM";
    if (strcmp(request->cipher, "SM4-CBC") == 0 && request->output_key.size != 16)
        return refuse(err, "SM4-CBC takes a key of 16 bytes");
    return 0;
}

static int parse_query(const struct view_query *query, struct view_request *request,
                       struct error *err)
{
    if (query->subject == VIEW_WEIGHTS && parse_format(request, query->name, err) < 0)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no weights.%.100s; ask for weights.safetensors, weights.ckpt "
                         "or weights.tar",
                         query->name);
    if (parse_params(query, request, err) < 0 ||
        parse_key("Checkpoint-Key", query->key, &request->key, err) < 0 ||
        parse_key("Checkpoint-Output-Key", query->output_key, &request->output_key, err) < 0)
        return -1;
    if (check_pack(request, err) < 0 || check_target(request, err) < 0)
        return -1;
    if (request->subject == VIEW_WEIGHTS_TAR && !request->format)
        request->format = VIEW_SAFETENSORS;
    return check_output_key(request, err);
}

int view_request_parse(const struct view_query *query, struct view_request *out, struct error *err)
{
    *out =
        (struct view_request){.subject = query->subject, .name = query->name, .rank = VIEW_NO_RANK};
    if (parse_query(query, out, err) < 0) {
        view_request_release(out);
        return -1;
    }
    return 0;
}

void view_request_release(struct view_request *request)
{
    OPENSSL_cleanse(&request->key, sizeof request->key);
    OPENSSL_cleanse(&request->output_key, sizeof request->output_key);
}

static void hash_globs(const struct view_globs *globs, struct hasher *hasher)
{
    hasher_add_u64(hasher, globs->count);
    for (size_t i = 0; i < globs->count; i++)
        hasher_add_text(hasher, globs->patterns[i]);
}

void view_request_hash(const struct view_request *request, enum view_stage stage,
                       struct hasher *hasher)
{
    /* A plan shares the values of the download that it describes. Only an engine treats it
     * otherwise, by listing the tensors that it misses. */
    bool is_plan = request->subject == VIEW_PLAN;
    enum view_subject download = request->pack ? VIEW_WEIGHTS_TAR : VIEW_WEIGHTS;
    const uint64_t of_rank[] = {request->tp, request->pp, request->dtype,
                                is_plan && request->engine, request->key.size};
    /* A reader brings its own output key, so only whether there is one decides anything. */
    const uint64_t of_file[] = {is_plan ? download : request->subject,
                                request->format,
                                request->pack,
                                request->shard_bytes,
                                request->crc,
                                (uint64_t)request->rank,
                                request->output_key.size > 0};

    hasher_add_text(hasher, request->model);
    hasher_add_text(hasher, request->from);
    hasher_add_text(hasher, request->switches);
    hash_globs(&request->include, hasher);
    hash_globs(&request->exclude, hasher);
    hash_globs(&request->first_replica, hasher);
    if (stage < VIEW_STAGE_RANK)
        return;
    hasher_add_text(hasher, request->layout);
    hasher_add_text(hasher, request->engine);
    hasher_add(hasher, of_rank, sizeof of_rank);
    hasher_add(hasher, request->key.bytes, request->key.size);
    if (stage < VIEW_STAGE_FILE)
        return;
    hasher_add(hasher, of_file, sizeof of_file);
    /* The name of weights only repeats their format. */
    hasher_add_text(hasher, is_plan || request->subject == VIEW_WEIGHTS ? NULL : request->name);
    hasher_add_text(hasher, request->prefix);
    hasher_add_text(hasher, request->slice);
    hasher_add_text(hasher, request->cipher);
    hash_globs(&request->files, hasher);
}
