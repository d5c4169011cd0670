/* What a reader asks of a version: the view parameters, parsed and checked against each other.
 * A parameter that is unknown, repeated, contradictory or without meaning for the subject is
 * ERROR_BAD_REQUEST, so that a typo never changes the weights. */
#ifndef CHECKPOINT_PLAN_REQUEST_H
#define CHECKPOINT_PLAN_REQUEST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/digest.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/limits.h"

enum view_subject {
    VIEW_FILE,        /* files/{path}; the name is the path. It takes no parameter. */
    VIEW_FILES_TAR,   /* files.tar */
    VIEW_WEIGHTS,     /* weights.{format}; the name is the format. */
    VIEW_WEIGHTS_TAR, /* weights.tar */
    VIEW_TENSOR,      /* tensors/{name} */
    VIEW_TENSOR_LIST, /* tensors */
    VIEW_PLAN,        /* plan; it also takes format=, and tensor= to detail one tensor only. */
    VIEW_DIFF,        /* diff; it takes against=, and include, exclude and replicas for both. */
    VIEW_STATS,       /* stats */
    VIEW_SLICES,      /* slices; the body names the tensors. */
    VIEW_PATCH,       /* patch.safetensors; the caller handles against= itself. */
    VIEW_SUBJECT_COUNT,
};

enum view_format { VIEW_FORMAT_NONE, VIEW_SAFETENSORS, VIEW_CKPT, VIEW_NPY };
enum view_pack { VIEW_PACK_NONE, VIEW_PACK_RANKS, VIEW_PACK_UNIFIED, VIEW_PACK_HF };

enum {
    VIEW_GLOBS_MAX = 64, /* Repeats of one parameter. */
    VIEW_KEY_MAX = 32,
    VIEW_NO_RANK = -1,
};

struct view_param {
    const char *key, *value; /* Decoded. A NULL value counts as "". */
};

/* A request as it arrived. */
struct view_query {
    enum view_subject subject;
    const char *name; /* NULL where the subject has none. */
    /* Every query parameter in order, but for those that the caller handles itself: attempt,
     * limit and after. */
    const struct view_param *params;
    size_t param_count;
    const char *key;        /* Checkpoint-Key in hex, or NULL. */
    const char *output_key; /* Checkpoint-Output-Key in hex, or NULL. */
};

struct view_globs {
    size_t count;
    const char *patterns[VIEW_GLOBS_MAX];
};

struct view_key {
    size_t size; /* 0 if none was given. */
    uint8_t bytes[VIEW_KEY_MAX];
};

/* Another version that a parameter names; `run` is empty if there is none. */
struct view_other {
    char run[LIMIT_NAME + 1];
    char reference[LIMIT_NAME + 1];
};

/* Strings are borrowed from the query and are NULL if absent. Compiled views are cached by
 * view_request_hash, so a new field must be added there. */
struct view_request {
    enum view_subject subject;
    const char *name;
    /* The version of config= or against=. The caller checks that the reader may see its run. */
    struct view_other other;
    enum view_format format;
    enum view_pack pack;
    const char *model, *layout, *engine, *from, *name_map, *switches, *prefix, *slice, *cipher;
    int64_t rank;
    uint32_t tp, pp;
    uint64_t shard_bytes; /* shard_size=, for pack=hf and pack=unified; 0 for the default. */
    struct view_globs include, exclude, files;
    struct view_globs first_replica; /* replicas=first is the pattern "*". */
    enum dtype dtype;
    bool crc;
    bool stats; /* Of a diff, which is never cached. */
    struct view_key key, output_key;
};

int view_request_parse(const struct view_query *query, struct view_request *out, struct error *err);
/* Wipes the keys. */
void view_request_release(struct view_request *request);

/* The parameters that a subject takes, between spaces; "name*" may be repeated. */
const char *view_request_parameters(enum view_subject subject);

/* A view is made in stages, and each depends on more of the request than the one before. */
enum view_stage {
    VIEW_STAGE_CHOICE, /* Which stored tensors it has, under which names. */
    VIEW_STAGE_RANK,   /* What any one rank gets of them. */
    VIEW_STAGE_FILE,   /* The bytes. */
};

/* Adds all of the request that bears on a stage. What names a document or a version is not enough
 * to tell its content, so the caller adds that. The caller also wipes the hasher, for the key. */
void view_request_hash(const struct view_request *request, enum view_stage stage,
                       struct hasher *hasher);

#endif
