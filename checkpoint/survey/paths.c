#include "checkpoint/survey/paths.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "storage/index/files.h"

#define DIGITS "0123456789"

size_t path_folder_size(const char *path)
{
    return (size_t)(text_base_name(path) - path);
}

size_t path_parent_size(const char *path, size_t size)
{
    const char *slash = size > 0 ? memrchr(path, '/', size - 1) : NULL;

    return slash ? (size_t)(slash - path) + 1 : 0;
}

size_t path_common_size(const char *path, const char *other, size_t size)
{
    size_t common = 0;

    for (size_t i = 0; i < size && path[i] == other[i]; i++)
        common = path[i] == '/' ? i + 1 : common;
    return common;
}

bool path_same_folder(const char *a, const char *b)
{
    size_t size = path_folder_size(a);

    return path_folder_size(b) == size && memcmp(a, b, size) == 0;
}

static bool is_among(const char *const *words, const char *word, size_t size)
{
    while (*words && (**words != tolower((unsigned char)*word) ||
                      strncasecmp(word, *words, size) != 0 || (*words)[size] != '\0'))
        words++;
    return *words != NULL;
}

/* Whether the text from `name` to `end` is a number, alone or with words for a process. */
static bool names_process(const char *name, const char *end, bool of_ckpt)
{
    static const char *const processes[] = {
        "rank",  "tp",   "pp",     "mp",      "dp",       "ep",   "stage",
        "shard", "part", "device", "gpu",     "cuda",     "card", "worker",
        "node",  "proc", "host",   "process", "parallel", "npu",  NULL,
    };
    /* The launch scripts of MindSpore's model zoo give each rank such a folder. */
    static const char *const zoo[] = {"ckpt", "log", "train", NULL};
    /* These say nothing alone: "model_tp0" is a process's, but "model_0" is not. */
    static const char *const qualifiers[] = {
        "global", "local",      "model",  "pipeline", "pipe", "tensor", "data", "expert",
        "ckpt",   "checkpoint", "output", "weights",  "of",   "train",  NULL,
    };
    enum { BARE_DIGITS_MAX = 5 }; /* More are a date, a time or a step. */
    bool has_word = false, has_process = false;
    size_t digits = 0;

    if (end == name || !isdigit((unsigned char)end[-1]))
        return false;
    for (const char *at = name; at < end;) {
        const char *word = at;

        while (isalpha((unsigned char)*at))
            at++;
        if (at == word) {
            digits += isdigit((unsigned char)*at) != 0;
            if (!strchr(DIGITS "_-=:", *at++))
                return false;
            continue;
        }
        has_word = true;
        if (is_among(processes, word, (size_t)(at - word)) ||
            (of_ckpt && is_among(zoo, word, (size_t)(at - word))))
            has_process = true;
        else if (!is_among(qualifiers, word, (size_t)(at - word)))
            return false;
    }
    return has_word ? has_process : digits <= BARE_DIGITS_MAX;
}

bool path_word_names_process(const char *word)
{
    return names_process(word, word + strlen(word), false);
}

size_t path_home_size(const char *path)
{
    bool is_ckpt = text_ends_with_nocase(path, ".ckpt");
    const char *folder = path;

    for (const char *end; (end = strchr(folder, '/')) && !names_process(folder, end, is_ckpt);)
        folder = end + 1;
    return (size_t)(folder - path);
}

bool path_is_macos_companion(const char *path)
{
    return text_starts_with(text_base_name(path), "._");
}

bool path_is_hidden(const char *path)
{
    return path[0] == '.' || strstr(path, "/.");
}

bool path_promises_weights(const char *path)
{
    return !path_is_macos_companion(path) &&
           (text_ends_with_nocase(path, ".ckpt") || text_ends_with_nocase(path, ".safetensors"));
}

bool path_names_pickle(const char *path)
{
    static const char *const endings[] = {".pt", ".pth", ".pth.tar", ".bin", ".ckpt", ".distcp"};

    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (text_ends_with_nocase(path, endings[i]))
            return true;
    }
    return false;
}

const char *path_take_number(const char *text, const char *prefix, uint64_t *number)
{
    size_t size = strlen(prefix), digits;

    if (strncasecmp(text, prefix, size) != 0)
        return NULL;
    digits = strspn(text + size, DIGITS);
    if (digits == 0)
        return NULL;
    if (!text_parse_u64(text + size, digits, number))
        *number = UINT64_MAX;
    return text + size + digits;
}

static bool folder_rank(const char *path, const char *name, uint64_t *rank)
{
    bool found = false;

    for (const char *folder = path; folder < name; folder += strcspn(folder, "/") + 1) {
        uint64_t number;
        const char *rest = path_take_number(folder, "rank_", &number);

        if (!rest)
            rest = path_take_number(folder, "rank", &number);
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
        if ((at == name || !isalpha((unsigned char)at[-1])) && path_take_number(at, "rank_", rank))
            return true;
    }
    if (path_take_number(name, "model-rank-", rank))
        return true;
    rest = path_take_number(name, "shard-", rank);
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

    if (path_take_number(name, "PServer_", &rank) ||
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
