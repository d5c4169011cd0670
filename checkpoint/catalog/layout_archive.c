#include "checkpoint/catalog/layout_archive.h"

#include <assert.h>
#include <string.h>

#include "formats/tar/tar.h"
#include "layouts/mindspore/strategy.h"

/* The archive is pushed whole, so each member's bytes lie together in it and need no copy. */
struct strategy_archive {
    struct arena arena;
    struct strategy_file *files;
    size_t count, capacity;
};

static int begin_member(void *context, const char *path, uint64_t size, struct error *err)
{
    struct strategy_archive *members = context;

    (void)size;
    if (arena_reserve(&members->arena, &members->files, &members->capacity, members->count + 1,
                      sizeof *members->files, err) < 0)
        return -1;
    members->files[members->count] =
        (struct strategy_file){.path = arena_strdup(&members->arena, path, err)};
    return members->files[members->count].path ? 0 : -1;
}

static int extend_member(void *context, struct bytes bytes, struct error *err)
{
    struct strategy_archive *members = context;
    struct bytes *body = &members->files[members->count].body;

    (void)err;
    if (body->size == 0)
        body->data = bytes.data;
    assert(bytes.data == body->data + body->size);
    body->size += bytes.size;
    return 0;
}

static int end_member(void *context, struct error *err)
{
    struct strategy_archive *members = context;

    (void)err;
    members->count++;
    return 0;
}

static int link_member(void *context, const char *path, const char *target, struct error *err)
{
    struct strategy_archive *members = context;

    for (size_t i = 0; i < members->count; i++) {
        if (strcmp(members->files[i].path, target) != 0)
            continue;
        if (begin_member(members, path, 0, err) < 0)
            return -1;
        members->files[members->count].body = members->files[i].body;
        return end_member(members, err);
    }
    return error_set(err, ERROR_BAD_FORMAT, "'%s' is a hard link to '%s', which the tar lacks",
                     path, target);
}

int layout_archive_parse(struct bytes archive, struct layout **out, struct error *err)
{
    struct strategy_archive members = {0};
    struct tar_sink sink = {&members, begin_member, extend_member, end_member, link_member};
    struct tar_parser *parser = NULL;
    int rc = -1;

    if (tar_parser_new(&sink, &parser, err) == 0 && tar_parser_push(parser, archive, err) == 0 &&
        tar_parser_finish(parser, err) == 0)
        rc = strategy_merge(members.files, members.count, out, err);
    tar_parser_free(parser);
    arena_release(&members.arena);
    return rc;
}
