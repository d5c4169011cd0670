/* A list of names in a reply, which holds the first of them and counts them all. */
#ifndef CHECKPOINT_REPORT_NAME_LIST_H
#define CHECKPOINT_REPORT_NAME_LIST_H

#include <jansson.h>
#include <stddef.h>

/* A failed allocation shows in the reply that the list is put into, as with json_put. */
struct name_list {
    json_t *json;
    size_t count, room;
};

/* An array, or an object that gives each name a text. Each holds at most `room` names. */
struct name_list name_list_array(size_t room);
struct name_list name_list_object(size_t room);
/* `text` is NULL for an array. */
void name_list_add(struct name_list *list, const char *name, const char *text);
/* Ends the list by putting it into the reply, and its full length into the reply's "counts". */
void name_list_put(struct name_list *list, const char *key, json_t **reply);

#endif
