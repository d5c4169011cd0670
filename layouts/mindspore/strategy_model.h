/* A MindSpore strategy in memory, whatever form it came in. Private to this folder. */
#ifndef LAYOUTS_MINDSPORE_STRATEGY_MODEL_H
#define LAYOUTS_MINDSPORE_STRATEGY_MODEL_H

#include <jansson.h>

#include "base/table.h"
#include "layouts/mesh.h"
#include "layouts/mindspore/strategy.h"

struct numbers {
    size_t count;
    const int64_t *values;
};

/* One parameter on one stage. */
struct strategy_entry {
    const char *name;
    uint32_t stage;
    struct numbers dev_matrix;
    struct numbers tensor_map; /* Flattened. */
    struct numbers nesting;    /* How many of those each dimension takes; none for a flat map. */
    struct numbers split_rows, split_offsets;
    struct numbers shape; /* Only the JSON form has it, with an entry for each of the map's. */
    int64_t field, shard_step, shard_size;
    struct split_rule cut; /* Set by strategy_add. */
};

/* An operator places no tensor. It is kept to be written back. */
struct strategy_operator {
    const char *name;
    uint32_t stage;
    size_t input_count;
    const struct numbers *inputs;
};

/* What one file says. Its entries' names may still carry a stage's prefix. */
struct strategy_part {
    struct strategy_entry *entries;
    size_t entry_count;
    struct strategy_operator *operators; /* The first tells the file's stage. */
    size_t operator_count;
};

struct strategy {
    struct strategy_entry *entries; /* By name and stage, once finished. */
    size_t entry_count, entry_capacity;
    struct strategy_operator *operators; /* By stage and name, once finished. */
    size_t operator_count, operator_capacity;
    struct table entry_keys, operator_keys; /* From "STAGE-NAME", until finished. */
    struct table by_name;                   /* To the name's first entry. */
    bool *has_stage;
    size_t stage_capacity;
    bool unsized; /* No entry has a device matrix. */
};

extern const struct layout_ops strategy_ops;

/* strategy_build.c: new, add each part, finish. */
int strategy_new(struct layout **out, struct error *err);
/* Whether the part's names carry their stages, as a merged file's do. */
bool strategy_part_is_merged(const struct strategy_part *part);
/* Names with no prefix go to `stage`. Nothing stays borrowed. */
int strategy_add(struct layout *layout, const struct strategy_part *part, uint32_t stage,
                 struct error *err);
int strategy_finish(struct layout *layout, struct error *err);
void strategy_release(struct layout *layout);

/* strategy_split.c */
/* Checks an entry's numbers, and gives the product of its device matrix. */
int strategy_entry_check(const struct strategy_entry *entry, uint32_t *devices, struct error *err);
/* The cut of a checked entry whose map is grouped by `nesting`. */
int strategy_entry_split(const struct strategy_entry *entry, struct numbers nesting, bool optimized,
                         struct arena *arena, struct split_rule *out, struct error *err);
/* Groups the map into the dimensions of a whole tensor or a piece. Only an expanded map needs work.
 * ERROR_IMPOSSIBLE unless exactly one way fits. */
int strategy_entry_nest(const struct strategy_entry *entry, struct shape shape, bool is_piece,
                        bool optimized, struct arena *arena, struct numbers *out,
                        struct error *err);

/* strategy_resolve.c */
bool strategy_is_accumulator(const char *name);

/* strategy_protobuf.c. A part lives in the arena. */
/* Whether the bytes begin like a strategy or a group file, as no JSON object does. */
bool strategy_is_binary(struct bytes body);
/* Fills *part only when *kind is STRATEGY_FILE_STRATEGY. */
int strategy_read_protobuf(struct bytes body, struct arena *arena, enum strategy_file_kind *kind,
                           struct strategy_part *part, struct error *err);
int strategy_write_protobuf(const struct layout *layout, struct buffer *out, struct error *err);
int strategy_store(const struct layout *layout, struct arena *arena, StoredLayout__Layout *out,
                   struct error *err);
int strategy_restore(const StoredLayout__Layout *stored, struct layout **out, struct error *err);
/* The name in a merged file, in the arena. */
char *strategy_written_name(const struct layout *layout, const struct strategy_entry *entry,
                            struct arena *arena, struct error *err);

/* strategy_json.c. A part lives in the arena and borrows from the document. */
bool strategy_is_json_form(const json_t *document);
/* Reads the JSON form, or else a predict_strategy dict. */
int strategy_read_json(json_t *document, struct arena *arena, struct strategy_part *part,
                       struct error *err);
int strategy_write_json(const struct layout *layout, struct buffer *out, struct error *err);

/* strategy_merge.c */
int strategy_from_json(json_t *document, struct layout **out, struct error *err);

#endif
