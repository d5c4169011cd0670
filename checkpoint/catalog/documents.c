#include "checkpoint/catalog/documents.h"

#include <string.h>

#include "base/budget.h"
#include "base/json.h"
#include "base/mem.h"
#include "checkpoint/catalog/layout_archive.h"
#include "checkpoint/names.h"
#include "formats/sniff.h"
#include "layouts/mindspore/strategy.h"
#include "layouts/name_map.h"
#include "storage/index/document_digests.h"

/* Bytes of memory that parsing takes for each byte of a document, apart from that byte. */
enum { PARSE_COST = 7 };
/* Bytes of memory that a parsed name map keeps for each byte of its document. */
enum { NAME_MAP_COST = 3 };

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

int documents_put(struct store *store, enum document_kind kind, const char *name, struct bytes body,
                  bool *created, json_t **summary, struct error *err)
{
    struct budget_hold memory = {.budget = store->budget};
    json_t *described = NULL;
    int rc;

    if (check_name(kind, name, err) < 0)
        return -1;
    rc = budget_hold_raise(&memory, PARSE_COST * body.size, err);
    if (rc == 0)
        rc = summarise(kind, name, body, &described, err);
    budget_hold_release(&memory);
    if (rc < 0)
        return error_wrap(err, "%s '%s'", document_kind_name(kind), name);
    if (index_document_put(store->index, kind, name, body, created, err) < 0) {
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

static int load_body(struct store *store, enum document_kind kind, const char *name,
                     const struct digest *expected, struct buffer *body, struct error *err)
{
    struct digest found;

    if (check_name(kind, name, err) < 0 ||
        index_document_get(store->index, kind, name, body, err) < 0)
        return -1;
    if (!expected)
        return 0;
    found = digest_of(body->data, body->size);
    if (!digest_equal(&found, expected))
        return error_set_code(err, CODE_BUSY, "%s '%s' was replaced while it was read; try again",
                              document_kind_name(kind), name);
    return 0;
}

int documents_digest(struct store *store, enum document_kind kind, const char *name,
                     struct digest *out, struct error *err)
{
    struct document_digest stored;
    struct buffer body = {0};
    int rc;

    if (is_built_in(kind, name)) {
        *out = digest_of(name, strlen(name));
        return 0;
    }
    if (index_document_digest(store->index, kind, name, &stored, err) < 0)
        return -1;
    if (stored.found) {
        *out = stored.digest;
        return 0;
    }
    /* If the document is absent, loading it gives the error. It may also have arrived just now. */
    rc = load_body(store, kind, name, NULL, &body, err);
    if (rc == 0)
        *out = digest_of(body.data, body.size);
    buffer_release(&body);
    return rc;
}

int documents_load_layout(struct store *store, const char *name, const struct digest *expected,
                          struct layout **out, struct error *err)
{
    struct buffer body = {0};
    int rc;

    if (is_built_in(DOCUMENT_LAYOUT, name))
        return layout_new_replicated(out, err);
    rc = load_body(store, DOCUMENT_LAYOUT, name, expected, &body, err);
    if (rc == 0)
        rc = parse_layout(bytes_of(&body), out, err);
    buffer_release(&body);
    return rc;
}

struct document_load {
    struct store *store;
    enum document_kind kind;
    const char *name;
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
        rc = documents_load_layout(load->store, load->name, &load->digest, &document->layout, err);
        document->cached.bytes = rc == 0 ? layout_memory(document->layout) : 0;
    } else {
        rc = load_body(load->store, load->kind, load->name, &load->digest, &body, err);
        if (rc == 0)
            rc = name_map_parse(bytes_of(&body), &document->name_map, err);
        document->cached.bytes = NAME_MAP_COST * body.size;
    }
    buffer_release(&body);
    if (rc == 0)
        *out = &document->cached;
    else
        documents_close(document);
    return rc;
}

int documents_open(struct store *store, enum document_kind kind, const char *name,
                   struct parsed_document **out, struct error *err)
{
    struct document_load load = {.store = store, .kind = kind, .name = name};
    struct cached *cached;
    struct digest key;

    if (documents_digest(store, kind, name, &load.digest, err) < 0)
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

static int write_strategy(struct store *store, const char *name, const char *format,
                          struct buffer *out, const char **content_type, struct error *err)
{
    bool json = strcmp(format, "strategy-json") == 0;
    struct layout *layout = NULL;
    int rc;

    if (!json && strcmp(format, "ckpt") != 0)
        return error_set(err, ERROR_BAD_REQUEST,
                         "format=%.80s is unknown; a layout comes as ckpt or strategy-json",
                         format);
    if (documents_load_layout(store, name, NULL, &layout, err) < 0)
        return -1;
    rc = strategy_write(layout, json ? STRATEGY_JSON : STRATEGY_PROTOBUF, out, err);
    layout_free(layout);
    *content_type = json ? "application/json" : "application/octet-stream";
    return rc;
}

int documents_get(struct store *store, enum document_kind kind, const char *name,
                  const char *format, struct buffer *out, const char **content_type,
                  struct error *err)
{
    enum file_type content;

    if (format && kind == DOCUMENT_NAME_MAP)
        return error_set(err, ERROR_BAD_REQUEST, "a name map has one form; leave out format=");
    if (format)
        return write_strategy(store, name, format, out, content_type, err);
    if (load_body(store, kind, name, NULL, out, err) < 0)
        return -1;
    content = sniff(bytes_of(out));
    *content_type = content == FILE_TYPE_JSON  ? "application/json"
                    : content == FILE_TYPE_TAR ? "application/x-tar"
                                               : "application/octet-stream";
    return 0;
}

int documents_delete(struct store *store, enum document_kind kind, const char *name,
                     struct error *err)
{
    if (check_name(kind, name, err) < 0)
        return -1;
    return index_document_delete(store->index, kind, name, err);
}

int documents_list(struct store *store, enum document_kind kind, struct page page, json_t **out,
                   struct error *err)
{
    struct arena arena = {0};
    struct document_row *rows;
    size_t count;
    int rc = index_documents_list(store->index, kind, page.after ? page.after : "", page.limit + 1,
                                  &arena, &rows, &count, err);

    if (rc == 0) {
        json_t *list = json_array();

        for (size_t i = 0; i < count && i < page.limit; i++)
            json_push(&list, json_pack("{s:s, s:I, s:o}", "name", rows[i].name, "bytes",
                                       (json_int_t)rows[i].bytes, "created_at",
                                       json_time(rows[i].created_at)));
        rc = json_take(json_pack("{s:o, s:s?}", kind == DOCUMENT_LAYOUT ? "layouts" : "name_maps",
                                 list, "next",
                                 count > page.limit ? rows[page.limit - 1].name : NULL),
                       out, err);
    }
    arena_release(&arena);
    return rc;
}
