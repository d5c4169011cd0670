#include "checkpoint/names.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "storage/index/versions.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

bool names_is_id(const char *text)
{
    return strspn(text, "0123456789abcdefABCDEF") == VERSION_ID_DIGITS && !text[VERSION_ID_DIGITS];
}

static bool is_dots(const char *text, size_t size)
{
    return (size == 1 || size == 2) && strncmp(text, "..", size) == 0;
}

static int check_characters(const char *what, const char *name, const char *allowed,
                            struct error *err)
{
    size_t size = strlen(name);

    if (size == 0 || size > LIMIT_NAME || strspn(name, allowed) != size)
        return error_set_code(err, CODE_BAD_NAME,
                              "'%.200s' cannot name a %s: use 1 to %d letters, digits, '.', '_' "
                              "and '-'",
                              name, what, LIMIT_NAME);
    return 0;
}

static int check_unreserved(const char *what, const char *name, struct error *err)
{
    if (strcmp(name, "latest") == 0 || strcmp(name, "main") == 0 || is_dots(name, strlen(name)) ||
        names_is_id(name))
        return error_set_code(err, CODE_RESERVED_NAME,
                              "'%s' cannot name a %s: 'latest', 'main', '.', '..' and 40 hex "
                              "digits are reserved",
                              name, what);
    return 0;
}

int names_check_characters(const char *what, const char *name, struct error *err)
{
    return check_characters(what, name, NAME_CHARACTERS, err);
}

int names_check(const char *what, const char *name, struct error *err)
{
    if (names_check_characters(what, name, err) < 0)
        return -1;
    return check_unreserved(what, name, err);
}

int names_check_reference(const char *reference, struct error *err)
{
    return names_check_characters("version", reference, err);
}

int names_check_attempt(const char *attempt, struct error *err)
{
    return names_check_characters("launch attempt", attempt, err);
}

int names_parse_run(const char *text, char run[LIMIT_NAME + 1], struct error *err)
{
    size_t first = strcspn(text, "/~");
    const char *second = text + first + 1;

    if (check_characters("run", text, NAME_CHARACTERS "/~", err) < 0 ||
        check_unreserved("run", text, err) < 0)
        return -1;
    if (text[first] && (first == 0 || !*second || strpbrk(second, "/~") || is_dots(text, first) ||
                        is_dots(second, strlen(second))))
        return error_set_code(err, CODE_BAD_NAME,
                              "'%s' cannot name a run: it may hold one slash, written '~', "
                              "between two names",
                              text);
    snprintf(run, LIMIT_NAME + 1, "%s", text);
    if (run[first])
        run[first] = '/';
    return 0;
}

int names_parse_run_version(const char *text, char run[LIMIT_NAME + 1],
                            char reference[LIMIT_NAME + 1], struct error *err)
{
    const char *last = text_base_name(text);
    char first[LIMIT_NAME + 2];

    if (last == text)
        return error_set_code(err, CODE_BAD_NAME, "'%.200s' names no version: write RUN/VERSION",
                              text);
    snprintf(first, sizeof first, "%.*s", (int)(last - text - 1), text);
    if (names_check_reference(last, err) < 0 || names_parse_run(first, run, err) < 0)
        return -1;
    snprintf(reference, LIMIT_NAME + 1, "%s", last);
    return 0;
}

static int refuse_path(const char *text, const char *cause, struct error *err)
{
    return error_set_code(err, CODE_BAD_PATH, "the path '%s' %s", text, cause);
}

int names_parse_path(const char *text, char path[LIMIT_PATH + 1], struct error *err)
{
    size_t size = strlen(text), used = 0;

    if (size > LIMIT_PATH)
        return error_set(err, ERROR_TOO_LARGE, "the path '%.80s...' is longer than %d bytes", text,
                         LIMIT_PATH);
    if (!text_is_utf8(text, size))
        return refuse_path(text, "is not UTF-8; rename the file", err);
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)text[i] < ' ' || text[i] == 0x7f)
            return refuse_path(text, "holds a control character; rename the file", err);
    }
    if (text[0] == '/')
        return refuse_path(text, "is absolute; give it relative to the version's folder", err);
    if (size == 0 || text[size - 1] == '/' || strcmp(text_base_name(text), ".") == 0)
        return refuse_path(text, "names a folder; add the file's name", err);
    for (const char *part = text; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");

        if (length == 2 && is_dots(part, length))
            return refuse_path(text, "holds '..', which could leave the version's folder", err);
        if (!is_dots(part, length)) {
            if (used)
                path[used++] = '/';
            memmove(path + used, part, length);
            used += length;
        }
        part += length;
    }
    path[used] = 0;
    return 0;
}

bool names_is_in_git(const char *path)
{
    return text_starts_with(path, ".git/") || strstr(path, "/.git/");
}
