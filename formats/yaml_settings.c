#include "formats/yaml_settings.h"

#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"

/* libyaml takes time that grows with the square of the depth, and of the anchors. */
enum { ANCHORS_MAX = 1000, EVENTS_MAX = 100000, MERGES_MAX = 64, ITEMS_MAX = 16 };

json_t *yaml_settings_value(const char *text)
{
    static const char *const truths[] = {"false", "true", "no", "yes", "off", "on"};
    uint64_t number;

    for (size_t i = 0; i < COUNT_OF(truths); i++) {
        if (strcasecmp(text, truths[i]) == 0)
            return json_boolean(i % 2);
    }
    if (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0)
        return json_null();
    if (text_parse_u64(text, strlen(text), &number) && number <= INT64_MAX)
        return json_integer((json_int_t)number);
    return json_lossy_string(text);
}

static int start_parser(yaml_parser_t *parser, struct bytes text, struct error *err)
{
    if (!yaml_parser_initialize(parser))
        return error_no_memory(err);
    yaml_parser_set_input_string(parser, text.size ? text.data : (const uint8_t *)"", text.size);
    return 0;
}

static int refuse(const yaml_parser_t *parser, struct error *err)
{
    if (parser->error == YAML_MEMORY_ERROR)
        return error_no_memory(err);
    return error_set(err, ERROR_BAD_FORMAT, "line %zu: %s", parser->problem_mark.line + 1,
                     parser->problem ? parser->problem : "it is no YAML");
}

static int check_limits(yaml_parser_t *parser, struct error *err)
{
    size_t depth = 0, anchors = 0;

    for (size_t count = 0;
         count < EVENTS_MAX && depth <= LIMIT_JSON_DEPTH && anchors <= ANCHORS_MAX; count++) {
        yaml_event_t event;

        if (!yaml_parser_parse(parser, &event))
            return refuse(parser, err);

        const yaml_event_type_t type = event.type;

        depth += type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
        depth -= type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT;
        anchors += (type == YAML_SCALAR_EVENT && event.data.scalar.anchor) ||
                   (type == YAML_MAPPING_START_EVENT && event.data.mapping_start.anchor) ||
                   (type == YAML_SEQUENCE_START_EVENT && event.data.sequence_start.anchor);
        yaml_event_delete(&event);
        if (type == YAML_DOCUMENT_END_EVENT || type == YAML_STREAM_END_EVENT)
            return 0;
    }
    return error_set(err, ERROR_BAD_FORMAT, "it has more than %d values, %d anchors or %d levels",
                     EVENTS_MAX, ANCHORS_MAX, LIMIT_JSON_DEPTH);
}

struct yaml_search {
    yaml_document_t document;
    unsigned merges; /* Followed for the key in hand; a mapping may even merge itself. */
};

/* The last of a repeated key counts, and a mapping's own keys come before merged ones. */
static yaml_node_t *find(struct yaml_search *search, const yaml_node_t *node, const char *key)
{
    yaml_document_t *document = &search->document;
    yaml_node_t *found = NULL, *merged = NULL;

    if (!node || ++search->merges > MERGES_MAX)
        return NULL;
    if (node->type == YAML_SEQUENCE_NODE) {
        for (const yaml_node_item_t *item = node->data.sequence.items.start;
             !found && item < node->data.sequence.items.top; item++)
            found = find(search, yaml_document_get_node(document, *item), key);
    }
    if (node->type != YAML_MAPPING_NODE)
        return found;
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *name = yaml_document_get_node(document, pair->key);
        const char *text = name->type == YAML_SCALAR_NODE ? (char *)name->data.scalar.value : "";

        if (strcmp(text, key) == 0)
            found = yaml_document_get_node(document, pair->value);
        else if (strcmp(text, "<<") == 0)
            merged = yaml_document_get_node(document, pair->value);
    }
    return found ? found : find(search, merged, key);
}

static int get(struct yaml_search *search, const yaml_node_t *node, const char *key,
               const yaml_node_t **out, struct error *err)
{
    search->merges = 0;
    *out = node && node->type == YAML_MAPPING_NODE ? find(search, node, key) : NULL;
    if (search->merges > MERGES_MAX)
        return error_set(err, ERROR_BAD_FORMAT, "it merges more than %d mappings", MERGES_MAX);
    return 0;
}

static json_t *scalar_of(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE)
        return json_string("(no single value)");
    if (node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
        return yaml_settings_value((char *)node->data.scalar.value);
    return json_lossy_string((char *)node->data.scalar.value);
}

/* Aliases could repeat one long text many times, so only a short list is read. */
static json_t *value_of(yaml_document_t *document, const yaml_node_t *node)
{
    if (node->type != YAML_SEQUENCE_NODE)
        return scalar_of(node);

    const yaml_node_item_t *items = node->data.sequence.items.start;
    const ptrdiff_t count = node->data.sequence.items.top - items;
    json_t *list;

    if (count > ITEMS_MAX)
        return json_string("(a list that is too long)");
    list = json_array();
    for (ptrdiff_t i = 0; i < count; i++) {
        if (json_array_append_new(list, scalar_of(yaml_document_get_node(document, items[i]))) <
            0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static int list_values(struct yaml_search *search, const char *const *path, const json_t *wanted,
                       json_t **out, struct error *err)
{
    const yaml_node_t *mapping = yaml_document_get_root_node(&search->document), *node;
    json_t *values, *ignored;
    const char *key;

    for (; *path; path++) {
        if (get(search, mapping, *path, &mapping, err) < 0)
            return -1;
    }
    *out = NULL;
    if (!mapping || mapping->type != YAML_MAPPING_NODE)
        return 0;
    values = json_object();
    json_object_foreach ((json_t *)wanted, key, ignored) {
        if (get(search, mapping, key, &node, err) < 0) {
            json_decref(values);
            return -1;
        }
        if (node)
            json_put(&values, key, value_of(&search->document, node));
    }
    return json_take(values, out, err);
}

int yaml_settings_read(struct bytes text, const char *const *path, const json_t *wanted,
                       json_t **out, struct error *err)
{
    struct yaml_search search;
    yaml_parser_t parser;
    int rc;

    if (start_parser(&parser, text, err) < 0)
        return -1;
    rc = check_limits(&parser, err);
    yaml_parser_delete(&parser);
    if (rc < 0 || start_parser(&parser, text, err) < 0)
        return -1;
    if (yaml_parser_load(&parser, &search.document)) {
        rc = list_values(&search, path, wanted, out, err);
        yaml_document_delete(&search.document);
    } else {
        rc = refuse(&parser, err);
    }
    yaml_parser_delete(&parser);
    return rc;
}
