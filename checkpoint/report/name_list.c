#include "checkpoint/report/name_list.h"

#include "base/json.h"

struct name_list name_list_array(size_t room)
{
    return (struct name_list){.json = json_array(), .room = room};
}

struct name_list name_list_object(size_t room)
{
    return (struct name_list){.json = json_object(), .room = room};
}

void name_list_add(struct name_list *list, const char *name, const char *text)
{
    if (list->count++ >= list->room)
        return;
    if (text)
        json_put(&list->json, name, json_string(text));
    else
        json_push(&list->json, json_lossy_string(name));
}

void name_list_put(struct name_list *list, const char *key, json_t **reply)
{
    json_t *counts = json_object_get(*reply, "counts");

    counts = counts ? json_incref(counts) : json_object();
    json_put(&counts, key, json_integer((json_int_t)list->count));
    json_put(reply, "counts", counts);
    json_put(reply, key, list->json);
    list->json = NULL;
}
