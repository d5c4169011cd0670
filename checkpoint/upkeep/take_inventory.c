#include "checkpoint/upkeep/take_inventory.h"

#include <ctype.h>
#include <string.h>

#include "base/account.h"
#include "base/checked.h"
#include "base/endian.h"
#include "base/text.h"
#include "checkpoint/catalog/inventory.h"
#include "checkpoint/catalog/weight_norms.h"
#include "checkpoint/model/weightless.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/report/model_stats.h"
#include "checkpoint/report/summary.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/pickles.h"
#include "checkpoint/survey/steps.h"
#include "checkpoint/survey/stored_input.h"
#include "checkpoint/survey/unread.h"
#include "formats/parser.h"
#include "reshard/stats.h"
#include "storage/index/inventories.h"

struct taking {
    struct version *version;
    const atomic_bool *stop;
    const struct contents *contents;
    struct inventory_item *items;
    size_t count, capacity;
    size_t common_size;        /* Of the folder that holds all models. */
    struct table namesakes;    /* How many models so far have each step and name, numbers aside. */
    struct weight_norms norms; /* Of the main model or, if there is none, of all. */
    struct buffer encoded_norms;
    struct inventory_row row;
    struct arena arena;
};

static int add_item(struct taking *taking, struct hasher owner, const char *name,
                    struct inventory_item item, struct error *err)
{
    hasher_add_text(&owner, name);
    struct digest key = hasher_finish(&owner);

    if (arena_reserve(&taking->arena, &taking->items, &taking->capacity, taking->count + 1,
                      sizeof item, err) < 0)
        return -1;
    item.key = endian_load_u64le(key.bytes);
    taking->items[taking->count++] = item;
    return 0;
}

/* The length of the folder that holds all of a version's models, which is often named for one save.
 * A step's folder is no part of it, since the next version may hold several of those. */
static size_t common_folder_size(const struct version_record *record)
{
    const char *first = record->model_count ? record->models[0].sources[0].path : "";
    size_t size = path_home_size(first);
    struct step_name step;

    for (size_t i = 1; i < record->model_count; i++)
        size = path_common_size(record->models[i].sources[0].path, first, size);
    while (size > 0 && steps_read(first, size, &step))
        size = path_parent_size(first, size);
    return size;
}

/* Removes digits, and words that are hexadecimal numbers, as the parts of a hash or a UUID are. */
static void remove_numbers(char *name)
{
    char *end = name;

    for (const char *at = name; *at;) {
        size_t hex = strspn(at, "0123456789abcdefABCDEF");

        if (!isalnum((unsigned char)at[hex]))
            at += hex;
        for (; isalnum((unsigned char)*at); at++) {
            if (!isdigit((unsigned char)*at))
                *end++ = *at;
        }
        if (*at)
            *end++ = *at++;
    }
    *end = '\0';
}

/* Says which model of another version is the same one. The main models are, whatever their names.
 * Numbers in other names change from save to save, so only their order counts. That order starts
 * afresh in each of a trainer's checkpoint-N folders, since it keeps any number of them. */
static int identify(struct taking *taking, const struct model_record *model, bool is_main,
                    struct hasher *out, struct error *err)
{
    const char *path = model->sources[0].path;
    struct step_name step;
    struct digest *key;
    struct hasher namesake;
    size_t place = 0;
    char *name;

    hasher_init(out);
    if (is_main) {
        hasher_add_text(out, NULL);
        hasher_add_u64(out, 0);
        return 0;
    }
    name =
        arena_strdup(&taking->arena, model->name + strnlen(model->name, taking->common_size), err);
    key = arena_alloc(&taking->arena, 1, sizeof *key, err);
    if (!name || !key)
        return -1;
    remove_numbers(name);
    hasher_add_text(out, name);
    steps_read(path, strlen(path), &step);
    namesake = *out;
    hasher_add(&namesake, &step, sizeof step);
    *key = hasher_finish(&namesake);
    table_get(&taking->namesakes, key, sizeof *key, &place);
    hasher_add_u64(out, place);
    return table_put(&taking->namesakes, key, sizeof *key, place + 1, err);
}

/* Strings, hash tables and a trainer's own state change in size from one sound save to the next.
 * That state also changes its names, which may hold a file's path, so only their first word counts.
 * Pruning takes a little from each save, while one rank's slice is half or less. */
static int add_tensor(struct taking *taking, struct hasher owner, const struct model *model,
                      const struct tensor *tensor, struct tensor_stats stats, bool from_pytorch,
                      struct error *err)
{
    struct inventory_item item = {
        .flags = (uint8_t)(INVENTORY_SHRINKS | (stats.nan ? INVENTORY_NAN : 0) |
                           (stats.inf ? INVENTORY_INF : 0)),
    };

    if (role_of_tensor(tensor, model_role_lookup(model)).kind == ROLE_TRAINING_STATE) {
        hasher_add(&owner, tensor->name, strcspn(tensor->name, "./"));
        return add_item(taking, owner, NULL, item, err);
    }
    /* A training loop saves its notes too, such as a list with one loss for each epoch. */
    if (from_pytorch && (tensor_is_value(tensor) || tensor_is_opaque(tensor)))
        item.flags |= INVENTORY_OPTIONAL;
    if (!tensor_is_opaque(tensor))
        shape_elements(tensor->shape, &item.amount);
    return add_item(taking, owner, tensor->name, item, err);
}

static bool is_from_pytorch(const struct contents *contents, const struct model_record *model)
{
    const struct file_row *file =
        file_rows_find(contents->files, contents->file_count, model->sources[0].path);

    return file && file_kind_is_pytorch(file_kind_from_name(file->format));
}

static int add_model(struct taking *taking, const struct model_record *record, bool is_main,
                     struct error *err)
{
    const struct view_request request = {
        .subject = VIEW_STATS, .model = record->name, .from = "source", .rank = VIEW_NO_RANK};
    const struct model_stats *stats = NULL;
    struct view_inputs inputs;
    struct hasher owner;
    bool from_pytorch = is_from_pytorch(taking->contents, record);
    int rc = -1;

    if (inputs_init(&inputs, taking->version, &request, err) < 0 ||
        inputs_load_model(&inputs, err) < 0 || identify(taking, record, is_main, &owner, err) < 0 ||
        (!model_stats_need_key(inputs.model) &&
         model_stats_open(&inputs, taking->stop, &stats, err) < 0))
        goto out;
    if (is_main)
        taking->row.weightless =
            weightless_judge(taking->contents->files, taking->contents->file_count, inputs.model,
                             taking->version->row.tensor_count);
    if (stats && taking->row.nan_count < 0)
        taking->row.nan_count = 0;
    for (size_t i = 0; i < inputs.model->tensor_count; i++) {
        const struct tensor *tensor = &inputs.model->tensors[i].tensor;
        struct tensor_stats own = stats ? model_stats_at(stats, i) : (struct tensor_stats){0};

        taking->row.nan_count += (int64_t)own.nan;
        if (stats && (is_main || !taking->contents->record.has_main) && stats_apply_to(tensor) &&
            summary_is_weight(inputs.model, tensor))
            weight_norms_add(&taking->norms, tensor, own.norm, own.inf);
        if (add_tensor(taking, owner, inputs.model, tensor, own, from_pytorch, err) < 0)
            goto out;
    }
    rc = 0;
out:
    model_stats_close(stats);
    inputs_release(&inputs);
    return rc;
}

static bool arrived_damaged(const struct file_record *record)
{
    for (size_t i = 0; i < record->warning_count; i++) {
        if (text_ends_with(record->warnings[i].value, TORCH_CUT_SHORT) ||
            text_ends_with(record->warnings[i].value, TORCH_FAILS_CRC))
            return true;
    }
    return false;
}

/* An archive that was not parsed has no warning, but its last record shows that the save ran to its
 * end. */
static int is_damaged(struct store *store, const struct file_row *file, bool *out,
                      struct error *err)
{
    enum { MARK_SIZE = 4, END_SIZE = 22 };
    uint8_t first[MARK_SIZE], last[MARK_SIZE];
    struct file_record *record;
    struct file_reader reader;
    int rc = -1;

    if (file->bytes < END_SIZE)
        return 0;
    if (file_record_load(store->index, file->seq, &record, err) < 0)
        return -1;
    file_reader_init(&reader, store, (struct bytes){0});
    if (file_reader_original(&reader, record, 0, first, MARK_SIZE, err) == 0 &&
        file_reader_original(&reader, record, record->bytes - END_SIZE, last, MARK_SIZE, err) ==
            0) {
        *out = arrived_damaged(record) ||
               (memcmp(first, "PK\3\4", MARK_SIZE) == 0 && memcmp(last, "PK\5\6", MARK_SIZE) != 0);
        rc = 0;
    }
    file_reader_release(&reader);
    file_record_free(record);
    return rc;
}

static int has_damaged(const struct taking *taking, const char *kind, bool *out, struct error *err)
{
    *out = false;
    for (size_t i = 0; !*out && i < taking->contents->file_count; i++) {
        const struct file_row *file = &taking->contents->files[i];
        const char *own = unread_kind(file);

        if (own && strcmp(own, kind) == 0 && is_damaged(taking->version->store, file, out, err) < 0)
            return -1;
    }
    return 0;
}

static int add_unread(struct taking *taking, struct error *err)
{
    struct survey_input in =
        stored_input(taking->version->store, taking->contents->files, taking->contents->file_count);
    struct unread_weights kinds[UNREAD_KINDS] = {0};

    if (unread_list(&in, kinds, err) < 0)
        return -1;
    for (const struct unread_weights *unread = kinds; unread->kind; unread++) {
        struct inventory_item files = {.amount = unread->files};
        struct inventory_item bytes = {.amount = unread->largest, .flags = INVENTORY_ROUGH};
        struct hasher owner;
        bool damaged;

        if (has_damaged(taking, unread->kind, &damaged, err) < 0)
            return -1;
        /* Like a tensor with NaN, a spoilt file stands in only for another. */
        files.flags = damaged ? INVENTORY_NAN : 0;
        hasher_init(&owner);
        hasher_add_text(&owner, unread->kind);
        if (add_item(taking, owner, "files", files, err) < 0 ||
            add_item(taking, owner, "bytes", bytes, err) < 0)
            return -1;
    }
    return 0;
}

/* A trainer's small files, such as rng_state.pth, come and go with its settings, so they count only
 * by being spoilt. No job resumes without each rank's optimizer, and Transformers' Trainer does not
 * without the file that it writes last, so those must be there too. */
static int add_training_state(struct taking *taking, struct error *err)
{
    struct inventory_item optimizer = {.flags = INVENTORY_ROUGH}, soundness = {0};
    struct inventory_item rank_files = {0}, last_file = {0};
    struct hasher owner;

    for (size_t i = 0; i < taking->contents->file_count; i++) {
        const struct file_row *file = &taking->contents->files[i];
        const char *name = text_base_name(file->path);
        bool damaged = file->bytes == 0;

        if (strcmp(name, "trainer_state.json") == 0 && file->bytes > 0)
            last_file.amount = 1;
        if (!unread_is_training_state(file))
            continue;
        if (is_damaged(taking->version->store, file, &damaged, err) < 0)
            return -1;
        if (damaged)
            soundness.flags = INVENTORY_NAN;
        if (!unread_names_optimizer(name))
            continue;
        optimizer.amount = max_u64(optimizer.amount, (uint64_t)file->bytes);
        rank_files.amount += strcasestr(file->path, "rank") != NULL;
    }
    hasher_init(&owner);
    hasher_add_text(&owner, "training state");
    if ((optimizer.amount > 0 && add_item(taking, owner, "optimizer", optimizer, err) < 0) ||
        (rank_files.amount > 0 && add_item(taking, owner, "ranks", rank_files, err) < 0) ||
        (last_file.amount > 0 && add_item(taking, owner, "last file", last_file, err) < 0))
        return -1;
    return add_item(taking, owner, "soundness", soundness, err);
}

/* A file of training state counts as a whole, and a leftover not at all. */
static bool is_side_pickle(const struct contents *contents, const struct model_record *model)
{
    const struct file_row *file =
        file_rows_find(contents->files, contents->file_count, model->sources[0].path);

    return model->module && file && pickles_is_aside(file);
}

static int take(struct taking *taking, struct buffer *body, struct error *err)
{
    if (contents_open(taking->version, &taking->contents, err) < 0)
        return -1;
    const struct version_record *record = &taking->contents->record;

    taking->row.weightless = weightless_judge(taking->contents->files, taking->contents->file_count,
                                              NULL, taking->version->row.tensor_count);
    taking->common_size = common_folder_size(record);
    for (size_t i = 0; i < record->model_count; i++) {
        if (record->models[i].readiness != MODEL_UNVERIFIED &&
            !is_side_pickle(taking->contents, &record->models[i]) &&
            add_model(taking, &record->models[i], i == 0 && record->has_main, err) < 0)
            return -1;
    }
    if (add_unread(taking, err) < 0 ||
        (!taking->row.weightless && add_training_state(taking, err) < 0) ||
        inventory_encode(taking->items, taking->count, body, err) < 0 ||
        weight_norms_encode(&taking->norms, &taking->encoded_norms, err) < 0)
        return -1;
    taking->row.norms = (struct bytes){taking->encoded_norms.data, taking->encoded_norms.size};
    taking->row.body = (struct bytes){body->data, body->size};
    return index_inventory_put(taking->version->store->index, &taking->row, err);
}

static bool was_deleted(struct store *store, int64_t seq)
{
    struct version_row now;
    struct error err;

    if (index_version_get(store->index, seq, &now, &err) < 0)
        return err.kind == ERROR_NOT_FOUND;
    return now.state != VERSION_COMMITTED;
}

struct inventory_task {
    struct store *store;
    const struct version_row *row;
    const atomic_bool *stop;
};

static int take_afresh(void *context, struct error *err)
{
    const struct inventory_task *task = context;
    struct taking taking = {.stop = task->stop,
                            .row = {.version = task->row->seq, .nan_count = -1}};
    struct buffer body = {0};
    int rc = version_open_unleased(task->store, task->row, &taking.version, err) < 0
                 ? -1
                 : take(&taking, &body, err);

    buffer_release(&body);
    buffer_release(&taking.encoded_norms);
    table_release(&taking.namesakes);
    arena_release(&taking.arena);
    contents_close(taking.contents);
    version_close(taking.version);
    return rc;
}

static bool is_stopped(const void *stop)
{
    return stop && *(const atomic_bool *)stop;
}

int take_inventory(struct store *store, const struct version_row *row, const atomic_bool *stop,
                   struct error *err)
{
    /* A commit may be waiting for it, and retention is. */
    struct account account = {
        .budget = store->budget, .insists = true, .watch = {is_stopped, (const void *)stop}};
    int rc = account_run(&account, take_afresh, &(struct inventory_task){store, row, stop}, err);

    account_release(&account);
    return rc < 0 && !was_deleted(store, row->seq) ? error_wrap(err, "%s/%s", row->run, row->name)
                                                   : 0;
}
