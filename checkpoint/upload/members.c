#include "checkpoint/upload/members.h"

#include <string.h>

#include "checkpoint/names.h"

#define FOLDER SIZE_MAX

/* Deep paths would otherwise multiply the memory that the limit on files allows. */
enum { MOST_PATHS = 4 * LIMIT_FILES };

static int refuse_clash(const char *path, size_t size, struct error *err)
{
    return error_set_code(err, CODE_PATH_CLASH_IN_TAR,
                          "the tar has '%.*s' both as a file and as a folder; pack one folder "
                          "afresh",
                          (int)size, path);
}

/* `path` must stay in place, since the table's keys point into it. */
static int add_folders(struct members *members, const char *path, struct error *err)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        size_t size = (size_t)(slash - path), place;

        if (!table_get(&members->paths, path, size, &place)) {
            if (table_put(&members->paths, path, size, FOLDER, err) < 0)
                return -1;
        } else if (place != FOLDER) {
            return refuse_clash(path, size, err);
        }
    }
    return 0;
}

int members_add(struct members *members, const char *path, struct upload_member **out,
                struct error *err)
{
    char clean[LIMIT_PATH + 1];
    struct upload_member *member;
    size_t place;

    if (++members->arrivals > LIMIT_FILES || members->paths.count > MOST_PATHS)
        return error_set(err, ERROR_TOO_LARGE,
                         "a version holds at most %d files, and %d with their folders; pack the "
                         "small ones into an archive of their own",
                         LIMIT_FILES, MOST_PATHS);
    if (names_parse_path(path, clean, err) < 0) {
        /* The fault is in the body, and not in the request's own path. */
        if (err->code == CODE_BAD_PATH)
            error_recode(err, CODE_BAD_PATH_IN_TAR);
        return -1;
    }
    if (table_get_text(&members->paths, clean, &place)) {
        if (place == FOLDER)
            return refuse_clash(clean, strlen(clean), err);
        *out = members->items[place];
        return 0;
    }
    if (!(member = arena_alloc(&members->arena, 1, sizeof *member, err)) ||
        !(member->path = arena_strdup(&members->arena, clean, err)) ||
        arena_reserve(&members->arena, &members->items, &members->capacity, members->count + 1,
                      sizeof member, err) < 0 ||
        add_folders(members, member->path, err) < 0 ||
        table_put_text(&members->paths, member->path, members->count, err) < 0)
        return -1;
    *out = members->items[members->count++] = member;
    return 0;
}

struct upload_member *members_find(const struct members *members, const char *path)
{
    size_t place;

    if (!table_get_text(&members->paths, path, &place) || place == FOLDER)
        return NULL;
    return members->items[place];
}

void members_release(struct members *members)
{
    table_release(&members->paths);
    arena_release(&members->arena);
    *members = (struct members){0};
}
