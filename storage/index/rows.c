#include "storage/index/rows.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define COPY_TEXT(field, row, column) snprintf(field, sizeof(field), "%s", db_row_text(row, column))

struct db_value rows_real(double value)
{
    int64_t bits;

    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? DB_NULL : DB_INT(bits);
}

double rows_read_real(const struct db_row *row, int column)
{
    int64_t bits = db_row_int(row, column);
    double value;

    memcpy(&value, &bits, sizeof value);
    return db_row_is_null(row, column) ? (double)NAN : value;
}

void rows_read_version(const struct db_row *row, struct version_row *out)
{
    *out = (struct version_row){
        .seq = db_row_int(row, 0),
        .state = (enum version_state)db_row_int(row, 5),
        .revision = db_row_int(row, 6),
        .bytes = (uint64_t)db_row_int(row, 7),
        .tensor_count = (uint64_t)db_row_int(row, 8),
        .commit_order = db_row_int(row, 9),
        .created_at = db_row_int(row, 10),
        .updated_at = db_row_int(row, 11),
        .committed_at = db_row_int(row, 12),
        .untagged_at = db_row_int(row, 13),
        .incremental = db_row_int(row, 14) != 0,
    };
    COPY_TEXT(out->run, row, 1);
    COPY_TEXT(out->name, row, 2);
    COPY_TEXT(out->attempt, row, 3);
    COPY_TEXT(out->id, row, 4);
}

static int keep_first_version(const struct db_row *row, void *context, struct error *err)
{
    struct version_row *out = context;

    (void)err;
    if (out->seq == 0)
        rows_read_version(row, out);
    return 0;
}

int rows_query_version(struct db *db, const char *sql, const struct db_value *args,
                       struct version_row *out, struct error *err)
{
    *out = (struct version_row){0};
    return db_query(db, sql, args, keep_first_version, out, err);
}

void *row_list_add(struct row_list *list, size_t item_size, struct error *err)
{
    if (arena_reserve(list->arena, &list->items, &list->capacity, list->count + 1, item_size, err) <
        0)
        return NULL;
    return (uint8_t *)list->items + list->count++ * item_size;
}

static int add_version(const struct db_row *row, void *list, struct error *err)
{
    struct version_row *version = row_list_add(list, sizeof *version, err);

    if (!version)
        return -1;
    rows_read_version(row, version);
    return 0;
}

int rows_query_versions(struct db *db, const char *sql, const struct db_value *args,
                        struct arena *arena, struct version_row **rows, size_t *count,
                        struct error *err)
{
    struct row_list list = {.arena = arena};

    if (db_query(db, sql, args, add_version, &list, err) < 0)
        return -1;
    *rows = list.items;
    *count = list.count;
    return 0;
}

static int add_file(const struct db_row *row, void *context, struct error *err)
{
    struct row_list *list = context;
    struct file_row *file = row_list_add(list, sizeof *file, err);
    struct bytes digest = db_row_blob(row, 8);

    if (!file)
        return -1;
    *file = (struct file_row){
        .seq = db_row_int(row, 0),
        .path = arena_strdup(list->arena, db_row_text(row, 1), err),
        .format = arena_strdup(list->arena, db_row_text(row, 2), err),
        .owner = arena_strdup(list->arena, db_row_text(row, 3), err),
        .state = (enum file_state)db_row_int(row, 4),
        .bytes = db_row_int(row, 5),
        .received = (uint64_t)db_row_int(row, 6),
        .rank = db_row_is_null(row, 7) ? RANK_NONE : db_row_int(row, 7),
        .contested = db_row_int(row, 9) != 0,
        .updated_at = db_row_int(row, 10),
    };
    if (digest.size == DIGEST_SIZE)
        memcpy(file->digest.bytes, digest.data, DIGEST_SIZE);
    return file->path && file->format && file->owner ? 0 : -1;
}

int rows_query_files(struct db *db, const char *sql, const struct db_value *args,
                     struct arena *arena, struct file_row **rows, size_t *count, struct error *err)
{
    struct row_list list = {.arena = arena};

    if (db_query(db, sql, args, add_file, &list, err) < 0)
        return -1;
    *rows = list.items;
    *count = list.count;
    return 0;
}

struct text_room {
    char *text;
    size_t size;
};

static int copy_text(const struct db_row *row, void *context, struct error *err)
{
    const struct text_room *room = context;

    (void)err;
    snprintf(room->text, room->size, "%s", db_row_text(row, 0));
    return 0;
}

int rows_query_text(struct db *db, const char *sql, const struct db_value *args, char *out,
                    size_t size, struct error *err)
{
    out[0] = '\0';
    return db_query(db, sql, args, copy_text, &(struct text_room){out, size}, err);
}

struct first_bytes {
    struct buffer *out;
    bool found;
};

static int keep_first_bytes(const struct db_row *row, void *context, struct error *err)
{
    struct first_bytes *first = context;
    struct bytes bytes = db_row_blob(row, 0);

    if (first->found)
        return 0;
    first->found = true;
    return buffer_append(first->out, bytes.data, bytes.size, err);
}

int rows_query_bytes(struct db *db, const char *sql, const struct db_value *args,
                     struct buffer *out, bool *found, struct error *err)
{
    struct first_bytes first = {.out = out};

    if (db_query(db, sql, args, keep_first_bytes, &first, err) < 0)
        return -1;
    *found = first.found;
    return 0;
}

struct load {
    const char *sql;
    const struct db_value *args;
    struct buffer *out;
    size_t start;
    bool *found;
};

static int load_bytes(struct db *db, void *context, struct error *err)
{
    struct load *load = context;

    load->out->size = load->start;
    return rows_query_bytes(db, load->sql, load->args, load->out, load->found, err);
}

int rows_load_bytes(struct index *index, const char *sql, const struct db_value *args,
                    struct buffer *out, bool *found, struct error *err)
{
    return db_transact(index, DB_READ, load_bytes, &(struct load){sql, args, out, out->size, found},
                       err);
}

struct statement {
    const char *sql;
    const struct db_value *args;
    struct row_list *list;
    db_row_fn *add;
    int64_t *result;
};

static int load_list(struct db *db, void *context, struct error *err)
{
    struct statement *statement = context;

    statement->list->count = 0;
    return db_query(db, statement->sql, statement->args, statement->add, statement->list, err);
}

int rows_load_list(struct index *index, const char *sql, const struct db_value *args,
                   db_row_fn *add, struct row_list *list, struct error *err)
{
    struct statement statement = {.sql = sql, .args = args, .list = list, .add = add};

    return db_transact(index, DB_READ, load_list, &statement, err);
}

int rows_load_versions(struct index *index, const char *sql, const struct db_value *args,
                       struct arena *arena, struct version_row **rows, size_t *count,
                       struct error *err)
{
    struct row_list list = {.arena = arena};

    if (rows_load_list(index, sql, args, add_version, &list, err) < 0)
        return -1;
    *rows = list.items;
    *count = list.count;
    return 0;
}

int rows_load_files(struct index *index, const char *sql, const struct db_value *args,
                    struct arena *arena, struct file_row **rows, size_t *count, struct error *err)
{
    struct row_list list = {.arena = arena};

    if (rows_load_list(index, sql, args, add_file, &list, err) < 0)
        return -1;
    *rows = list.items;
    *count = list.count;
    return 0;
}

static int load_int(struct db *db, void *context, struct error *err)
{
    struct statement *statement = context;

    return db_query_int(db, statement->sql, statement->args, 0, statement->result, err);
}

int rows_load_int(struct index *index, const char *sql, const struct db_value *args, int64_t *out,
                  struct error *err)
{
    struct statement statement = {.sql = sql, .args = args};

    statement.result = out;
    return db_transact(index, DB_READ, load_int, &statement, err);
}

static int run_statement(struct db *db, void *context, struct error *err)
{
    struct statement *statement = context;

    db_count_write(db);
    return db_run(db, statement->sql, statement->args, statement->result, err);
}

int rows_change(struct index *index, enum db_mode mode, const char *sql,
                const struct db_value *args, int64_t *changed, struct error *err)
{
    struct statement statement = {.sql = sql, .args = args};

    statement.result = changed;
    return db_transact(index, mode, run_statement, &statement, err);
}
