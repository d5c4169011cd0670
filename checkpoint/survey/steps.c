#include "checkpoint/survey/steps.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/survey/paths.h"

enum { STEP, EPOCH, CALLBACK_EPOCH, CALLBACK_STEP };

static bool ends_name(const char *rest)
{
    return rest && (*rest == '.' || text_starts_with(rest, "_breakpoint.")) && !strchr(rest, '/');
}

/* MindSpore's callbacks end a name with "-EPOCH_STEP", and MindONE's with "-sSTEP" or "-eEPOCH". */
static void read_suffix(const char *dash, struct step_name *out)
{
    uint64_t first, second;
    const char *rest = path_take_number(dash, "-", &first);

    if (rest && ends_name(path_take_number(rest, "_", &second))) {
        out->numbers[CALLBACK_EPOCH] = first + 1;
        out->numbers[CALLBACK_STEP] = second + 1;
    } else if (dash[1] == 's' && ends_name(path_take_number(dash, "-s", &first))) {
        out->numbers[STEP] = first + 1;
    } else if (dash[1] == 'e' && ends_name(path_take_number(dash, "-e", &first))) {
        out->numbers[EPOCH] = first + 1;
    }
}

static void read_word(const char *at, struct step_name *out)
{
    static const struct {
        const char *word;
        int spelling;
        bool folder_only; /* In a file's own name, "checkpoint-3" is as likely to be rank 3. */
    } words[] = {
        {"step", STEP, false},      {"iteration", STEP, false}, {"iter", STEP, false},
        {"checkpoint", STEP, true}, {"epoch", EPOCH, false},
    };

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        const char *digits, *rest;
        uint64_t number;

        if (*at != *words[i].word || !text_starts_with(at, words[i].word))
            continue;
        digits = at + strlen(words[i].word);
        if (words[i].folder_only && *digits != '-')
            continue;
        digits += *digits == '_' || *digits == '-' || *digits == '=';
        rest = path_take_number(digits, "", &number);
        if (rest && (!words[i].folder_only || *rest == '/'))
            out->numbers[words[i].spelling] = number + 1;
    }
}

bool steps_read(const char *path, size_t size, struct step_name *out)
{
    static const struct step_name none;
    char text[LIMIT_PATH + 1];

    *out = none;
    snprintf(text, sizeof text, "%.*s", (int)size, path);
    for (const char *at = text; *at; at++) {
        if (*at == '-')
            read_suffix(at, out);
        else if (at == text || !isalpha((unsigned char)at[-1]))
            read_word(at, out);
    }
    return memcmp(out, &none, sizeof none) != 0;
}

int steps_check(const struct candidate *candidate, struct error *err)
{
    const char *first_paths[STEP_SPELLINGS] = {0};
    struct step_name first = {0}, name;

    for (size_t i = 0; i < candidate->file_count; i++) {
        const char *path = candidate->files[i].row->path;

        steps_read(path, strlen(path), &name);
        for (size_t k = 0; k < STEP_SPELLINGS; k++) {
            if (name.numbers[k] && !first_paths[k]) {
                first_paths[k] = path;
                first.numbers[k] = name.numbers[k];
            }
            if (name.numbers[k] && name.numbers[k] != first.numbers[k])
                return error_set_code(
                    err, CODE_MIXED_STEPS,
                    "by their names, %s and %s were saved at different steps; " STEPS_WAY_OUT,
                    first_paths[k], path);
        }
    }
    return 0;
}
