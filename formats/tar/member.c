#include "formats/tar/member.h"

#include "base/limits.h"
#include "base/text.h"
#include "formats/input.h"

#define SPARSE_KEYS "GNU.sparse."

static int set_text(struct buffer *text, struct bytes value, struct error *err)
{
    if (memchr(value.data, 0, value.size))
        return error_set(err, ERROR_BAD_FORMAT, "a path in the tar holds a NUL");
    buffer_clear(text);
    return buffer_append(text, value.data, value.size, err);
}

static int bad_record(struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT,
                     "the tar has a malformed PAX record; make the archive again");
}

static int apply_record(struct tar_member *member, struct bytes key, struct bytes value,
                        struct error *err)
{
    if (input_is(key, "path") || input_is(key, SPARSE_KEYS "name"))
        return set_text(&member->path, value, err);
    if (input_is(key, "linkpath"))
        return set_text(&member->target, value, err);
    if (input_is(key, "size")) {
        member->has_size = value.size > 0;
        if (member->has_size &&
            (!text_parse_u64((const char *)value.data, value.size, &member->size) ||
             member->size > INT64_MAX))
            return bad_record(err);
    }
    if (input_is(input_take(&key, strlen(SPARSE_KEYS)), SPARSE_KEYS))
        member->is_sparse = true;
    return 0;
}

/* Takes what precedes the mark, and the mark. */
static bool take_until(struct bytes *rest, char mark, struct bytes *out)
{
    const uint8_t *found = memchr(rest->data, mark, rest->size);

    if (!found)
        return false;
    *out = input_take(rest, (size_t)(found - rest->data));
    input_take(rest, 1);
    return true;
}

/* A record is "LENGTH key=value\n". */
static int take_record(struct tar_member *member, struct bytes *rest, struct error *err)
{
    struct bytes digits, record, key;
    uint64_t length;

    if (!take_until(rest, ' ', &digits) ||
        !text_parse_u64((const char *)digits.data, digits.size, &length) ||
        length <= digits.size + 1 || length - digits.size - 1 > rest->size)
        return bad_record(err);
    record = input_take(rest, length - digits.size - 1);
    if (record.data[--record.size] != '\n' || !take_until(&record, '=', &key))
        return bad_record(err);
    return apply_record(member, key, record, err);
}

int tar_member_extend(struct tar_member *member, enum tar_type type, struct bytes data,
                      struct error *err)
{
    if (type != TAR_TYPE_PAX && data.size > 0) {
        data.size = strnlen((const char *)data.data, data.size);
        return set_text(type == TAR_TYPE_GNU_LONG_NAME ? &member->path : &member->target, data,
                        err);
    }
    while (!input_is_zero(data)) {
        if (take_record(member, &data, err) < 0)
            return -1;
    }
    return 0;
}

static int read_path(struct buffer *path, const uint8_t *block, struct error *err)
{
    struct bytes prefix = tar_block_text(block, TAR_PREFIX), name = tar_block_text(block, TAR_NAME);

    /* GNU's magic is "ustar  ", and it keeps times where POSIX has the prefix. */
    if (prefix.size > 0 && input_is(tar_block_text(block, TAR_MAGIC), "ustar") &&
        (set_text(path, prefix, err) < 0 || buffer_append_text(path, "/", err) < 0))
        return -1;
    return buffer_append(path, name.data, name.size, err);
}

/* Drops empty and "." parts, in place. */
static int normalise(struct buffer *path, struct error *err)
{
    const char *text = buffer_text(path);
    size_t kept = 0;

    if (text[0] == '/' || strcmp(text, "..") == 0 || text_starts_with(text, "../") ||
        text_ends_with(text, "/..") || strstr(text, "/../"))
        return error_set(err, ERROR_BAD_FORMAT,
                         "the path '%s' in the tar is absolute or holds '..'; pack the folder from "
                         "inside, as in tar -C DIR -ch .",
                         text);
    for (size_t at = 0, size; at < path->size; at += size + 1) {
        size = strcspn(text + at, "/");
        if (size == 0 || (size == 1 && text[at] == '.'))
            continue;
        if (kept > 0)
            path->data[kept++] = '/';
        memmove(path->data + kept, text + at, size);
        kept += size;
    }
    path->size = kept;
    if (kept > LIMIT_PATH)
        return error_set(err, ERROR_TOO_LARGE,
                         "the path '%.80s...' in the tar has %zu bytes; the limit is %d", text,
                         kept, LIMIT_PATH);
    return buffer_append_text(path, "", err);
}

static int refuse_member(const struct tar_member *member, const char *cause, struct error *err)
{
    return error_set(err, ERROR_BAD_FORMAT, "'%s' in the tar is %s", buffer_text(&member->path),
                     cause);
}

static int classify(struct tar_member *member, uint8_t type, struct error *err)
{
    if (member->is_sparse || type == TAR_TYPE_GNU_SPARSE)
        return refuse_member(member, "stored as a sparse file; run tar without --sparse", err);
    switch (type) {
    case TAR_TYPE_OLD_FILE:
    case TAR_TYPE_FILE:
    case TAR_TYPE_CONTIGUOUS_FILE:
        /* The oldest form marks a directory by its slash alone. */
        member->kind = member->size == 0 && text_ends_with(buffer_text(&member->path), "/")
                           ? TAR_MEMBER_IGNORED
                           : TAR_MEMBER_FILE;
        return 0;
    case TAR_TYPE_HARD_LINK:
    case TAR_TYPE_DIRECTORY:
        /* No data follows these, whatever size they state. */
        member->kind = type == TAR_TYPE_HARD_LINK ? TAR_MEMBER_LINK : TAR_MEMBER_IGNORED;
        member->size = 0;
        return 0;
    case TAR_TYPE_GNU_LISTING:
        member->kind = TAR_MEMBER_IGNORED;
        return 0;
    case TAR_TYPE_SYMBOLIC_LINK:
        return refuse_member(member, "a symbolic link; run tar -h to pack what it points to", err);
    default:
        return refuse_member(member, "neither a file nor a directory; leave it out with --exclude",
                             err);
    }
}

int tar_member_finish(struct tar_member *member, const uint8_t *block, uint64_t size,
                      struct error *err)
{
    if (!member->has_size)
        member->size = size;
    if ((member->path.size == 0 && read_path(&member->path, block, err) < 0) ||
        classify(member, block[TAR_TYPE_OFFSET], err) < 0 || normalise(&member->path, err) < 0)
        return -1;
    if (member->kind != TAR_MEMBER_IGNORED && member->path.size == 0)
        return error_set(err, ERROR_BAD_FORMAT, "a file in the tar has no name");
    if (member->kind != TAR_MEMBER_LINK)
        return 0;
    if ((member->target.size == 0 &&
         set_text(&member->target, tar_block_text(block, TAR_LINK), err) < 0) ||
        normalise(&member->target, err) < 0)
        return -1;
    return member->target.size > 0 ? 0 : refuse_member(member, "a hard link to nothing", err);
}

void tar_member_release(struct tar_member *member)
{
    buffer_release(&member->path);
    buffer_release(&member->target);
    *member = (struct tar_member){0};
}
