/* Keeps the saves of different steps from forming one version. */
#include <ctype.h>
#include <string.h>

#include "base/checked.h"
#include "base/text.h"
#include "checkpoint/commit/proof.h"

#define DIGITS "0123456789"
#define WAY_OUT "choose one step's files with files=GLOB"

/* The numbers by which a path names a step. */
struct step_name {
    uint64_t major, minor;
};

typedef bool step_reader(const char *path, struct step_name *out);

/* "-EPOCH_STEP" at the end of a file's name, as MindSpore's callbacks write it. */
static bool read_epoch_and_step(const char *path, struct step_name *out)
{
    bool found = false;

    for (const char *dash = strchr(path, '-'); dash; dash = strchr(dash + 1, '-')) {
        size_t epoch_digits = strspn(dash + 1, DIGITS), step_digits;
        const char *step = dash + 1 + epoch_digits, *end;
        struct step_name name;

        if (*step++ != '_')
            continue;
        step_digits = strspn(step, DIGITS);
        end = step + step_digits;
        if ((*end == '.' || text_starts_with(end, "_breakpoint.")) && !strchr(end, '/') &&
            text_parse_u64(dash + 1, epoch_digits, &name.major) &&
            text_parse_u64(step, step_digits, &name.minor)) {
            *out = name;
            found = true;
        }
    }
    return found;
}

/* The last number of a path that follows one of the words. */
static bool read_count(const char *path, const char *const *words, size_t word_count,
                       struct step_name *out)
{
    bool found = false;

    for (const char *at = path; *at; at++) {
        if (at > path && isalpha((unsigned char)at[-1]))
            continue;
        for (size_t i = 0; i < word_count; i++) {
            const char *number;
            size_t digits;
            uint64_t step;

            if (!text_starts_with(at, words[i]))
                continue;
            number = at + strlen(words[i]);
            number += *number == '_' || *number == '-' || *number == '=';
            digits = strspn(number, DIGITS);
            /* In a file's own name, "checkpoint-3" is as likely to be rank 3. */
            if (text_parse_u64(number, digits, &step) && (*at != 'c' || number[digits] == '/')) {
                *out = (struct step_name){step, 0};
                found = true;
            }
        }
    }
    return found;
}

/* "step_900", "global_step900", "iteration_00000900" or "checkpoint-900/". */
static bool read_counted_step(const char *path, struct step_name *out)
{
    static const char *const words[] = {"step", "iteration", "iter", "checkpoint-"};

    return read_count(path, words, COUNT_OF(words), out);
}

static bool read_counted_epoch(const char *path, struct step_name *out)
{
    static const char *const words[] = {"epoch"};

    return read_count(path, words, COUNT_OF(words), out);
}

/* Files with no rank, beside files that have one, may yet be set aside. */
static int check_names(const struct proof *proof, step_reader *read, struct error *err)
{
    struct step_name first = {0}, name;
    const char *first_path = NULL;
    bool ranked = false;

    for (size_t i = 0; i < proof->file_count; i++)
        ranked |= proof->files[i].rank != RANK_NONE;
    for (size_t i = 0; i < proof->file_count; i++) {
        const char *path = proof->files[i].source.path;

        if ((ranked && proof->files[i].rank == RANK_NONE) || !read(path, &name))
            continue;
        if (!first_path) {
            first_path = path;
            first = name;
        }
        if (name.major != first.major || name.minor != first.minor)
            return error_set_code(
                err, CODE_MIXED_STEPS,
                "by their names, %s and %s were saved at different steps; " WAY_OUT, first_path,
                path);
    }
    return 0;
}

int proof_check_step_names(const struct proof *proof, struct error *err)
{
    if (check_names(proof, read_epoch_and_step, err) < 0 ||
        check_names(proof, read_counted_epoch, err) < 0)
        return -1;
    return check_names(proof, read_counted_step, err);
}

/* Encrypted values compare only by their digests, and those only under one key. */
static bool steps_differ(const struct step_witness *a, const struct step_witness *b)
{
    if (json_is_integer(a->value) && json_is_integer(b->value))
        return json_integer_value(a->value) != json_integer_value(b->value);
    if (json_is_number(a->value) && json_is_number(b->value))
        return json_number_value(a->value) != json_number_value(b->value);
    return digest_equal(&a->key_check, &b->key_check) && !digest_equal(&a->digest, &b->digest);
}

static int refuse_steps(const char *counter, const struct step_witness *a,
                        const struct step_witness *b, struct error *err)
{
    if (json_is_number(a->value) && json_is_number(b->value))
        return error_set_code(err, CODE_MIXED_STEPS, "%s is %.17g in %s but %.17g in %s; " WAY_OUT,
                              counter, json_number_value(a->value), a->path,
                              json_number_value(b->value), b->path);
    return error_set_code(err, CODE_MIXED_STEPS, "%s differs between %s and %s; " WAY_OUT, counter,
                          a->path, b->path);
}

/* A rank counts epochs by its own share of the data, so they can differ within one save. */
static int warn_of_epochs(struct proof *proof, const char *counter, const struct step_witness *a,
                          const struct step_witness *b, struct error *err)
{
    return proof_warn(proof, err, "epochs_differ",
                      "%s differs between %s and %s, so they may belong to different saves",
                      counter, a->path, b->path);
}

static int check_counter(struct proof *proof, struct step_witness *first, const char *path,
                         const struct file_record *record, const struct piece *piece,
                         struct error *err)
{
    const char *name = piece->tensor.name;
    struct step_witness witness = {.path = path, .digest = piece->digest};
    int rc = 0;

    if (record->map.seal)
        witness.key_check = record->map.seal->key_check;
    if (proof_read_value(piece, &witness.value, err) < 0)
        return -1;
    if (!first->path) {
        *first = witness;
        return 0;
    }
    if (steps_differ(first, &witness))
        rc = strstr(name, "epoch") ? warn_of_epochs(proof, name, first, &witness, err)
                                   : refuse_steps(name, first, &witness, err);
    json_decref(witness.value);
    return rc;
}

int proof_check_step_values(struct proof *proof, const struct proof_file *file,
                            const struct file_record *record, struct error *err)
{
    static const char *const counters[STEP_COUNTERS] = {"step_num", "global_step", "cur_step_num",
                                                        "epoch_num", "cur_epoch_num"};

    for (size_t i = 0; i < record->piece_count; i++) {
        const struct piece *piece = &record->pieces[i];

        if (!tensor_is_value(&piece->tensor))
            continue;
        for (size_t k = 0; k < STEP_COUNTERS; k++) {
            if (strcmp(piece->tensor.name, counters[k]) == 0 &&
                check_counter(proof, &proof->steps[k], file->source.path, record, piece, err) < 0)
                return -1;
        }
    }
    return 0;
}
