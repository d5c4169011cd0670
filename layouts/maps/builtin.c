#include "layouts/maps/builtin.h"

#include <string.h>

#include "base/checked.h"
#include "base/json.h"
#include "base/text.h"

extern const unsigned char map_hugging_face_json[], map_mindformers_json[], map_megatron_json[];

static const struct builtin_map {
    const char *name;
    const unsigned char *text;
    bool reverse;
} maps[] = {
    {"builtin:mindformers-to-hf", map_mindformers_json, false},
    {"builtin:hf-to-mindformers", map_mindformers_json, true},
    {"builtin:megatron-to-hf", map_megatron_json, false},
    {"builtin:hf-to-megatron", map_megatron_json, true},
};

bool builtin_map_is_meant(const char *name)
{
    return text_starts_with(name, "builtin:");
}

static const struct builtin_map *find_map(const char *name, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        if (strcmp(maps[i].name, name) == 0)
            return &maps[i];
    }
    error_record(err, CODE_NOT_FOUND, "the built-in name maps are %s, %s, %s and %s", maps[0].name,
                 maps[1].name, maps[2].name, maps[3].name);
    return NULL;
}

int builtin_map_check(const char *name, struct error *err)
{
    return find_map(name, err) ? 0 : -1;
}

static int parse(const unsigned char *text, json_t **out, struct error *err)
{
    return json_parse((struct bytes){text, strlen((const char *)text)}, out, err);
}

/* Lists are joined end to end, and objects key by key. */
static int join(json_t *document, json_t *more, struct error *err)
{
    const char *key;
    json_t *value;

    json_object_foreach (more, key, value) {
        json_t *own = json_object_get(document, key);
        int rc = json_is_array(own)    ? json_array_extend(own, value)
                 : json_is_object(own) ? json_object_update(own, value)
                                       : json_object_set(document, key, value);

        if (rc < 0)
            return error_no_memory(err);
    }
    return 0;
}

int builtin_map_write(const char *name, struct buffer *out, struct error *err)
{
    const struct builtin_map *map = find_map(name, err);
    json_t *document = NULL, *own = NULL;
    int rc = -1;

    if (map && parse(map_hugging_face_json, &document, err) == 0 &&
        parse(map->text, &own, err) == 0 && join(document, own, err) == 0) {
        json_put(&document, "reverse", json_boolean(map->reverse));
        rc = json_append(out, document, err);
    }
    json_decref(document);
    json_decref(own);
    return rc;
}
