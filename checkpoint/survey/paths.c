#include "checkpoint/survey/paths.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/limits.h"
#include "base/text.h"
#include "storage/index/files.h"

bool path_promises_weights(const char *path)
{
    return !text_starts_with(text_base_name(path), "._") &&
           (text_ends_with_nocase(path, ".ckpt") || text_ends_with_nocase(path, ".safetensors"));
}

/* Reads `prefix` and a number, and returns what follows them, or NULL. */
static const char *take_numbered(const char *text, const char *prefix, uint64_t *number)
{
    size_t size = strlen(prefix), digits;

    if (strncasecmp(text, prefix, size) != 0)
        return NULL;
    digits = strspn(text + size, "0123456789");
    if (digits == 0)
        return NULL;
    if (!text_parse_u64(text + size, digits, number))
        *number = UINT64_MAX;
    return text + size + digits;
}

bool path_is_unified_part(const char *path)
{
    uint64_t number;
    const char *rest = take_numbered(text_base_name(path), "part", &number);

    return rest && strcasecmp(rest, ".safetensors") == 0;
}

static bool folder_rank(const char *path, const char *name, uint64_t *rank)
{
    bool found = false;

    for (const char *folder = path; folder < name; folder += strcspn(folder, "/") + 1) {
        uint64_t number;
        const char *rest = take_numbered(folder, "rank_", &number);

        if (!rest)
            rest = take_numbered(folder, "rank", &number);
        if (rest && *rest == '/') {
            *rank = number;
            found = true;
        }
    }
    return found;
}

static bool name_rank(const char *name, uint64_t *rank)
{
    const char *rest;

    for (const char *at = name; *at; at++) {
        if ((at == name || !isalpha((unsigned char)at[-1])) && take_numbered(at, "rank_", rank))
            return true;
    }
    rest = take_numbered(name, "shard-", rank);
    /* "shard-00001-of-00004" is a part of a whole model, not a rank's share. */
    if (!rest || *rest != '-' || text_starts_with(rest, "-of-") || *rank == 0)
        return false;
    --*rank;
    return true;
}

int path_rank(const char *path, int64_t *out, struct error *err)
{
    const char *name = text_base_name(path);
    uint64_t rank;

    if (take_numbered(name, "PServer_", &rank) ||
        !(folder_rank(path, name, &rank) || name_rank(name, &rank))) {
        *out = RANK_NONE;
        return 0;
    }
    if (rank >= LIMIT_RANKS)
        return error_set(err, ERROR_TOO_LARGE,
                         "the path '%.300s' names a rank past the last of %d; rename the file, or "
                         "give its rank with rank=",
                         path, LIMIT_RANKS);
    *out = (int64_t)rank;
    return 0;
}
