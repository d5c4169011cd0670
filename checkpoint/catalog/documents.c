#include "checkpoint/catalog/documents.h"

#include <string.h>

#include "base/budget.h"
#include "base/glob.h"
#include "base/json.h"
#include "base/mem.h"
#include "checkpoint/catalog/layout_archive.h"
#include "checkpoint/names.h"
#include "formats/sniff.h"
#include "layouts/maps/builtin.h"
#include "layouts/maps/rules.h"
#include "layouts/mindspore/strategy.h"
#include "layouts/name_map.h"

/* Bytes of memory that parsing takes for each byte of a document, apart from that byte. */
enum { PARSE_COST = 7 };
/* Bytes of memory that a parsed name map keeps for each byte of its document. */
enum { NAME_MAP_COST = 3, JSON_COST = 16 /* A map with rules keeps its parsed JSON. */ };

static struct bytes bytes_of(const struct buffer *buf)
{
    return (struct bytes){buf->data, buf->size};
}

static int check_name(enum document_kind kind, const char *name, struct error *err)
{
    if (names_check(document_kind_name(kind), name, err) < 0)
        return -1;
    if (kind == DOCUMENT_LAYOUT && (!strcmp(name, "replicated") || !strcmp(name, "source")))
        return error_set_code(err, CODE_RESERVED_NAME,
                              "the layout '%s' is built in; a stored one needs another name", name);
    return 0;
}

static int parse_layout(struct bytes body, struct layout **out, struct error *err)
{
    enum file_type content = sniff(body);

    switch (content) {
    case FILE_TYPE_TAR:
        return layout_archive_parse(body, out, err);
    case FILE_TYPE_STRATEGY:
    case FILE_TYPE_JSON:
    case FILE_TYPE_TEXT:
    case FILE_TYPE_UNKNOWN:
        return layout_parse(body, out, err);
    default:
        return error_set(err, ERROR_BAD_FORMAT,
                         "the body is %s; send JSON rules, a MindSpore strategy file, or an "
                         "uncompressed tar of strategy files, with curl -T",
                         file_type_name(content));
    }
}

static int summarise(enum document_kind kind, const char *name, struct bytes body, json_t **out,
                     struct error *err)
{
    struct name_map *map = NULL;
    struct layout *layout = NULL;
    json_t *summary;

    if (kind == DOCUMENT_NAME_MAP) {
        if (name_map_parse(body, &map, err) < 0)
            return -1;
        summary =
            json_pack("{s:s, s:I}", "name", name, "rules", (json_int_t)name_map_rule_count(map));
    } else {
        if (parse_layout(body, &layout, err) < 0)
            return -1;
        summary = json_pack("{s:s, s:s, s:I, s:I}", "name", name, "kind", layout_kind_name(layout),
                            "ranks", (json_int_t)layout_rank_count(layout), "stages",
                            (json_int_t)layout_stage_count(layout));
    }
    name_map_free(map);
    layout_free(layout);
    return json_take(summary, out, err);
}

int documents_put(struct store *store, struct document_request request, struct bytes body,
                  bool *created, json_t **summary, struct error *err)
{
    struct document_key key = {request.kind, request.name, request.token_runs};
    struct budget_hold memory = {.budget = store->budget};
    json_t *described = NULL;
    int rc;

    if (check_name(key.kind, key.name, err) < 0)
        return -1;
    rc = budget_hold_raise(&memory, PARSE_COST * body.size, err);
    if (rc == 0)
        rc = summarise(key.kind, key.name, body, &described, err);
    budget_hold_release(&memory);
    if (rc < 0)
        return error_wrap(err, "%s '%s'", document_kind_name(key.kind), key.name);
    if (index_document_put(store->index, key, body, request.precondition, created, err) < 0) {
        json_decref(described);
        return -1;
    }
    *summary = described;
    return 0;
}

static bool is_built_in(enum document_kind kind, const char *name)
{
    return kind == DOCUMENT_LAYOUT && strcmp(name, "replicated") == 0;
}

static int find_named(struct store *store, enum document_kind kind, const char *name,
                      struct arena *arena, struct document_rows *out, struct error *err)
{
    if (check_name(kind, name, err) < 0)
        return -1;
    return index_documents_find(store->index, kind, name, arena, out, err);
}

/* Any document that is for the run will do, since all of them have one body. */
static int find_for_run(struct store *store, enum document_kind kind, const char *run,
                        const char *name, struct arena *arena, struct document_row *out,
                        struct error *err)
{
    struct document_rows rows;

    if (find_named(store, kind, name, arena, &rows, err) < 0)
        return -1;
    for (size_t i = 0; i < rows.count; i++) {
        if (glob_match(rows.items[i].key.runs, run)) {
            *out = rows.items[i];
            return 0;
        }
    }
    document_refuse_unknown(kind, name, err);
    return -1;
}

static int load_body(struct store *store, enum document_kind kind, const char *run,
                     const char *name, const struct digest *expected, struct buffer *body,
                     struct error *err)
{
    struct arena arena = {0};
    struct document_row row;
    struct digest found;
    int rc = find_for_run(store, kind, run, name, &arena, &row, err);

    if (rc == 0)
        rc = index_document_get(store->index, row.key, body, err);
    arena_release(&arena);
    if (rc < 0 || !expected)
        return rc;
    found = digest_of(body->data, body->size);
    if (!digest_equal(&found, expected))
        return error_set_code(err, CODE_BUSY, "%s '%s' was replaced while it was read; try again",
                              document_kind_name(kind), name);
    return 0;
}

int documents_digest(struct store *store, enum document_kind kind, const char *run,
                     const char *name, struct digest *out, struct error *err)
{
    struct arena arena = {0};
    struct document_row row;
    int rc;

    if (is_built_in(kind, name)) {
        *out = digest_of(name, strlen(name));
        return 0;
    }
    rc = find_for_run(store, kind, run, name, &arena, &row, err);
    if (rc == 0)
        *out = row.digest;
    arena_release(&arena);
    return rc;
}

int documents_load_layout(struct store *store, const char *run, const char *name,
                          const struct digest *expected, struct layout **out, struct error *err)
{
    struct buffer body = {0};
    int rc;

    if (is_built_in(DOCUMENT_LAYOUT, name))
        return layout_new_replicated(out, err);
    rc = load_body(store, DOCUMENT_LAYOUT, run, name, expected, &body, err);
    if (rc == 0)
        rc = parse_layout(bytes_of(&body), out, err);
    buffer_release(&body);
    return rc;
}

struct document_load {
    struct store *store;
    enum document_kind kind;
    const char *run, *name;
    struct digest digest;
};

static void destroy_document(struct cached *cached)
{
    struct parsed_document *document = CACHED_OWNER(cached, struct parsed_document, cached);

    layout_free(document->layout);
    name_map_free(document->name_map);
    free(document);
}

static int load_document(void *context, struct cached **out, struct error *err)
{
    const struct document_load *load = context;
    struct parsed_document *document = mem_alloc(1, sizeof *document, err);
    struct buffer body = {0};
    int rc;

    if (!document)
        return -1;
    cached_init(&document->cached, destroy_document);
    document->digest = load->digest;
    if (load->kind == DOCUMENT_LAYOUT) {
        rc = documents_load_layout(load->store, load->run, load->name, &load->digest,
                                   &document->layout, err);
        document->cached.bytes = rc == 0 ? layout_memory(document->layout) : 0;
    } else {
        rc = builtin_map_is_meant(load->name) ? builtin_map_write(load->name, &body, err)
                                              : load_body(load->store, load->kind, load->run,
                                                          load->name, &load->digest, &body, err);
        if (rc == 0)
            rc = name_map_parse(bytes_of(&body), &document->name_map, err);
        if (rc == 0 && name_map_rules(document->name_map))
            document->cached.bytes =
                name_map_rules(document->name_map)->arena.bytes + JSON_COST * body.size;
        else
            document->cached.bytes = NAME_MAP_COST * body.size;
    }
    buffer_release(&body);
    if (rc == 0)
        *out = &document->cached;
    else
        documents_close(document);
    return rc;
}

int documents_open(struct store *store, enum document_kind kind, const char *run, const char *name,
                   struct parsed_document **out, struct error *err)
{
    struct document_load load = {.store = store, .kind = kind, .run = run, .name = name};
    struct cached *cached;
    struct digest key;

    /* A built-in map cannot change while the process runs, so its name stands for its body. */
    if (kind == DOCUMENT_NAME_MAP && builtin_map_is_meant(name))
        load.digest = digest_of(name, strlen(name));
    else if (documents_digest(store, kind, run, name, &load.digest, err) < 0)
        return -1;
    key = cache_key(document_kind_name(kind), &load.digest);
    if (cache_get(store->cache, &key, load_document, &load, &cached, err) < 0)
        return -1;
    *out = CACHED_OWNER(cached, struct parsed_document, cached);
    return 0;
}

void documents_close(struct parsed_document *document)
{
    if (document)
        cached_release(&document->cached);
}

static bool is_visible(struct document_request request, const char *runs)
{
    return glob_covers(request.token_runs, runs) || glob_covers(runs, request.token_runs);
}

/* The document that runs= names; else the token's own; else the only one that the token sees. A
 * reader need not choose between documents that have one body. */
static int choose(struct store *store, struct document_request request, bool reads,
                  struct arena *arena, struct document_key *out, struct error *err)
{
    const struct document_row *first = NULL, *rival = NULL;
    struct document_rows rows;

    if (find_named(store, request.kind, request.name, arena, &rows, err) < 0)
        return -1;
    for (size_t i = 0; i < rows.count; i++) {
        const struct document_row *row = &rows.items[i];

        if (!is_visible(request, row->key.runs))
            continue;
        if (strcmp(row->key.runs, request.runs ? request.runs : request.token_runs) == 0) {
            *out = row->key;
            return 0;
        }
        if (!first)
            first = row;
        else if (!reads || !digest_equal(&first->digest, &row->digest))
            rival = row;
    }
    if (!first || request.runs) {
        document_refuse_unknown(request.kind, request.name, err);
        return -1;
    }
    if (rival)
        return error_set(err, ERROR_CONFLICT,
                         "there is a %s '%s' for the runs '%.300s' and another for '%.300s'; "
                         "choose one with runs=GLOB",
                         document_kind_name(request.kind), request.name, first->key.runs,
                         rival->key.runs);
    *out = first->key;
    return 0;
}

/* Replaces a layout's body with its merged strategy. */
static int write_strategy(struct buffer *body, bool json, struct error *err)
{
    struct layout *layout = NULL;
    int rc = parse_layout(bytes_of(body), &layout, err);

    buffer_clear(body);
    if (rc == 0)
        rc = strategy_write(layout, json ? STRATEGY_JSON : STRATEGY_PROTOBUF, body, err);
    layout_free(layout);
    return rc;
}

int documents_get(struct store *store, struct document_request request, const char *format,
                  struct buffer *out, const char **content_type, struct error *err)
{
    bool json = format && strcmp(format, "strategy-json") == 0;
    struct arena arena = {0};
    struct document_key key;
    enum file_type content;
    int rc;

    if (format && request.kind == DOCUMENT_NAME_MAP)
        return error_set(err, ERROR_BAD_REQUEST, "a name map has one form; leave out format=");
    if (format && !json && strcmp(format, "ckpt") != 0)
        return error_set(err, ERROR_BAD_REQUEST,
                         "format=%.80s is unknown; a layout comes as ckpt or strategy-json",
                         format);
    if (request.kind == DOCUMENT_NAME_MAP && builtin_map_is_meant(request.name))
        rc = builtin_map_write(request.name, out, err);
    else if ((rc = choose(store, request, true, &arena, &key, err)) == 0)
        rc = index_document_get(store->index, key, out, err);
    arena_release(&arena);
    if (rc < 0 || (format && write_strategy(out, json, err) < 0))
        return -1;
    content = sniff(bytes_of(out));
    *content_type = content == FILE_TYPE_JSON  ? "application/json"
                    : content == FILE_TYPE_TAR ? "application/x-tar"
                                               : "application/octet-stream";
    return 0;
}

int documents_delete(struct store *store, struct document_request request, struct error *err)
{
    struct arena arena = {0};
    struct document_key key;
    int rc = choose(store, request, false, &arena, &key, err);

    if (rc == 0 && !glob_covers(request.token_runs, key.runs) &&
        strcmp(key.runs, DOCUMENT_ALL_RUNS) != 0)
        rc = error_set(err, ERROR_FORBIDDEN,
                       "the %s '%s' is for the runs '%.300s', and this token only for '%.300s'",
                       document_kind_name(key.kind), key.name, key.runs, request.token_runs);
    if (rc == 0)
        rc = index_document_delete(store->index, key, request.precondition, err);
    arena_release(&arena);
    return rc;
}

/* Adds the visible documents of up to `limit` names. *next is the last of those names if the token
 * sees more, so it never tells of a hidden one. */
static int list_visible(struct store *store, struct document_request request, struct page page,
                        struct arena *arena, json_t **list, const char **next, struct error *err)
{
    enum { BATCH_NAMES = 1024 };
    const char *after = page.after ? page.after : "", *last = NULL;
    struct document_rows rows;
    size_t names = 0;

    do {
        if (index_documents_list(store->index, request.kind, after, BATCH_NAMES, arena, &rows,
                                 err) < 0)
            return -1;
        for (size_t i = 0; i < rows.count; i++) {
            const struct document_row *row = &rows.items[i];

            after = row->key.name;
            if (!is_visible(request, row->key.runs))
                continue;
            if ((!last || strcmp(last, after) != 0) && names++ == page.limit) {
                *next = last;
                return 0;
            }
            last = after;
            json_push(list, json_pack("{s:s, s:s, s:I, s:o}", "name", last, "runs", row->key.runs,
                                      "bytes", (json_int_t)row->bytes, "created_at",
                                      json_time(row->created_at)));
        }
    } while (rows.count >= BATCH_NAMES);
    return 0;
}

int documents_list(struct store *store, struct document_request request, struct page page,
                   json_t **out, struct error *err)
{
    const char *field = request.kind == DOCUMENT_LAYOUT ? "layouts" : "name_maps";
    struct arena arena = {0};
    json_t *list = json_array();
    const char *next = NULL;
    int rc = list_visible(store, request, page, &arena, &list, &next, err);

    if (rc == 0)
        rc = json_take(json_pack("{s:O, s:s?}", field, list, "next", next), out, err);
    json_decref(list);
    arena_release(&arena);
    return rc;
}
