#include "checkpoint/commit/zero_proof.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "checkpoint/commit/described_proof.h"
#include "checkpoint/commit/ranks.h"
#include "checkpoint/commit/values.h"
#include "checkpoint/commit/zero_module.h"
#include "checkpoint/commit/zero_tensors.h"
#include "checkpoint/record/file_reader.h"
#include "checkpoint/survey/deepspeed.h"
#include "checkpoint/survey/steps.h"

#define NO_FILE UINT32_MAX

struct zero_folder {
    const struct model_task *task;
    /* The task's, with the model file of stages 1 and 2. */
    struct candidate candidate;
    uint32_t *optimizers,
        *models; /* As in struct zero_files, with NO_FILE for one that is absent. */
    struct pickle optimizer;
    struct zero_state state;
    struct arena arena;
};

static const struct file_row *row_at(const struct zero_folder *folder, uint32_t place)
{
    return folder->candidate.files[place].row;
}

static const char *folder_name(const struct zero_folder *folder)
{
    return *folder->candidate.home ? folder->candidate.home : "the top folder";
}

static int check_was_read(const struct file_row *row, struct error *err)
{
    if (file_kind_from_name(row->format) == FILE_KIND_TORCH)
        return 0;
    return error_set(err, ERROR_BAD_FORMAT, "%s is no torch.save file that could be read",
                     row->path);
}

/* The caller ends *record, which starts as NULL, whatever the outcome. */
static int read_pickle(struct store *store, const struct file_row *row, struct arena *arena,
                       struct file_record **record, struct pickle *out, struct error *err)
{
    struct buffer body = {0};
    int rc = -1;

    if (file_record_load(store->index, row->seq, record, err) == 0 &&
        file_read_pickle(store, *record, &body, err) == 0)
        rc = pickle_read((struct bytes){body.data, body.size}, arena, out, err);
    buffer_release(&body);
    return rc;
}

static int read_step_tensor(const struct file_record *record, struct zero_state *state,
                            struct error *err)
{
    for (size_t i = 0; state->step < 0 && i < record->piece_count; i++) {
        json_t *value;

        if (strcmp(record->pieces[i].tensor.name, state->step_name) != 0)
            continue;
        if (values_read(&record->pieces[i], &value, err) < 0)
            return -1;
        if (json_is_number(value) && json_number_value(value) >= 0 &&
            json_number_value(value) < 0x1p62)
            state->step = (int64_t)json_number_value(value);
        json_decref(value);
    }
    return 0;
}

static int read_optimizer_file(struct store *store, const struct file_row *row, struct arena *arena,
                               struct pickle *pickle, struct zero_state *out, struct error *err)
{
    struct file_record *record = NULL;
    int rc = -1;

    if (check_was_read(row, err) < 0)
        return -1;
    if (read_pickle(store, row, arena, &record, pickle, err) == 0 &&
        zero_read_optimizer(pickle, out, err) == 0)
        rc = read_step_tensor(record, out, err);
    file_record_free(record);
    return rc < 0 ? error_wrap(err, "%s", row->path) : 0;
}

/* Any rank's optimizer file says how many ranks there are. The lowest rank's is taken. */
static int read_optimizer(struct zero_folder *folder, struct error *err)
{
    const struct file_row *first = NULL;
    uint64_t lowest = UINT64_MAX;

    for (uint32_t i = 0; i < folder->candidate.file_count; i++) {
        struct deepspeed_name name;

        if (deepspeed_read_name(row_at(folder, i)->path, &name) && !name.is_model &&
            name.rank < lowest) {
            first = row_at(folder, i);
            lowest = name.rank;
        }
    }
    if (!first && check_was_read(row_at(folder, 0), err) < 0)
        return -1;
    if (!first)
        return error_set_code(err, CODE_MISSING_FILES,
                              "%s has no *_optim_states.pt files, which hold the weights under "
                              "ZeRO stage 3; upload them, or say allow_missing=ranks to keep the "
                              "rest as plain files",
                              folder_name(folder));
    return read_optimizer_file(folder->task->store, first, &folder->arena, &folder->optimizer,
                               &folder->state, err);
}

static int add_model_file(struct zero_folder *folder, struct error *err)
{
    struct candidate *candidate = &folder->candidate;
    const struct file_row *row = input_find_in(folder->task->survey->in, candidate->home,
                                               strlen(candidate->home), DEEPSPEED_MODEL_FILE);
    struct candidate_file *files =
        arena_alloc(&folder->arena, candidate->file_count + 1, sizeof *files, err);

    if (!files)
        return -1;
    if (!row)
        return error_set_code(
            err, CODE_MISSING_FILES,
            "%s lacks " DEEPSPEED_MODEL_FILE ", which names the parameters; "
            "upload it, or say allow_missing=ranks to keep the rest as plain files",
            folder_name(folder));
    memcpy(files, candidate->files, candidate->file_count * sizeof *files);
    files[candidate->file_count++] = (struct candidate_file){.row = row, .rank = RANK_NONE};
    candidate->files = files;
    candidate_sort(candidate);
    return 0;
}

static int sort_by_rank(struct zero_folder *folder, struct error *err)
{
    const uint32_t ranks = folder->state.ranks;

    folder->optimizers = arena_alloc(&folder->arena, ranks, 2 * sizeof *folder->optimizers, err);
    if (!folder->optimizers)
        return -1;
    memset(folder->optimizers, 0xff, 2 * sizeof *folder->optimizers * ranks);
    folder->models = folder->optimizers + ranks;
    for (uint32_t i = 0; i < folder->candidate.file_count; i++) {
        const struct file_row *row = row_at(folder, i);
        struct deepspeed_name name;

        if (!deepspeed_read_name(row->path, &name))
            name = (struct deepspeed_name){.is_model = true};

        uint32_t *places = name.is_model ? folder->models : folder->optimizers;

        if (name.rank >= ranks || places[name.rank] != NO_FILE)
            return error_set(err, ERROR_BAD_FORMAT,
                             "%s is one file too many for a job of %" PRIu32
                             " ranks, so the folder holds more than one save",
                             row->path, ranks);
        if (check_was_read(row, err) < 0)
            return -1;
        places[name.rank] = i;
    }
    return 0;
}

/* Refuses a folder in which a rank lacks its optimizer file, or one of the first `model_count`
 * lacks its model file. */
static int check_ranks(const struct zero_folder *folder, uint32_t model_count, json_t **missing,
                       struct error *err)
{
    char text[RANKS_TEXT_SIZE];
    json_t *list = json_array();
    const char *kind = "model";

    for (uint32_t rank = 0; rank < folder->state.ranks; rank++) {
        if (folder->optimizers[rank] == NO_FILE)
            kind = "optim";
        if (folder->optimizers[rank] == NO_FILE ||
            (rank < model_count && folder->models[rank] == NO_FILE))
            json_push(&list, json_integer(rank));
    }
    if (!list)
        return error_no_memory(err);
    if (json_array_size(list) == 0) {
        json_decref(list);
        return 0;
    }
    json_decref(*missing);
    *missing = list;
    return error_set_code(err, CODE_MISSING_RANKS,
                          "of %" PRIu32 " ranks, %s lacks a file of %s, such as *_%s_states.pt; "
                          "commit again when all have uploaded, or say allow_missing=ranks to keep "
                          "what there is",
                          folder->state.ranks, folder_name(folder), ranks_text(list, text), kind);
}

/* The other ranks' model files are needed to resume, but hold only frozen parameters. */
static int check_model_files(const struct zero_folder *folder, json_t **missing, struct error *err)
{
    const struct zero_state *state = &folder->state;

    if (!state->partitions_parameters || check_ranks(folder, state->ranks, missing, err) == 0)
        return 0;
    if (err->code != CODE_MISSING_RANKS || !folder->task->options->allow_missing_ranks ||
        state->frozen.count > 0)
        return -1;

    char text[RANKS_TEXT_SIZE];

    return warnings_add(folder->task->warnings, err, "ranks_missing",
                        "%s has no model file of %s, so DeepSpeed cannot resume from it",
                        folder_name(folder), ranks_text(*missing, text));
}

/* A save under a tag that was used before may have replaced only some of the files. */
static int check_one_save(const struct zero_folder *folder, uint32_t rank, struct error *err)
{
    const struct file_row *row = row_at(folder, folder->optimizers[rank]);
    const char *first = row_at(folder, folder->optimizers[0])->path;
    const struct zero_state *state = &folder->state;
    struct arena arena = {0};
    struct zero_state own;
    struct pickle pickle;
    int rc = read_optimizer_file(folder->task->store, row, &arena, &pickle, &own, err);

    arena_release(&arena);
    if (rc < 0)
        return -1;
    if (own.ranks != state->ranks || own.partitions_parameters != state->partitions_parameters)
        return error_set(err, ERROR_BAD_FORMAT,
                         "%s and %s disagree on the stage or the number of ranks", first,
                         row->path);
    if (own.step >= 0 && state->step >= 0 && own.step != state->step)
        return error_set_code(err, CODE_MIXED_STEPS,
                              "the optimizer's step is %" PRId64 " in %s but %" PRId64
                              " in %s; " STEPS_WAY_OUT,
                              state->step, first, own.step, row->path);
    return 0;
}

static int read_model_file(struct zero_folder *folder, struct error *err)
{
    const struct file_row *row = row_at(folder, folder->models[0]);
    struct file_record *record = NULL;
    struct pickle model;
    int rc = read_pickle(folder->task->store, row, &folder->arena, &record, &model, err);

    file_record_free(record);
    if (rc < 0 ||
        zero_read_model(&folder->optimizer, &model, &folder->arena, &folder->state, err) < 0)
        return error_wrap(err, "%s", row->path);
    return 0;
}

static int read_state(struct zero_folder *folder, json_t **missing, struct error *err)
{
    if (deepspeed_check_names(folder->task->survey->in, &folder->candidate, err) < 0 ||
        read_optimizer(folder, err) < 0 ||
        (!folder->state.partitions_parameters && add_model_file(folder, err) < 0) ||
        sort_by_rank(folder, err) < 0 || check_ranks(folder, 1, missing, err) < 0 ||
        read_model_file(folder, err) < 0)
        return -1;
    for (uint32_t rank = 1; rank < folder->state.ranks; rank++) {
        if (check_one_save(folder, rank, err) < 0)
            return -1;
    }
    return check_model_files(folder, missing, err);
}

/* Neither sign is enough by itself. The counts part when a step overflows or a job resumes without
 * its optimizer's state, and a job may clamp its weights after a step. */
static int check_model_step(const struct zero_folder *folder, const struct model *merged,
                            struct error *err)
{
    const struct zero_state *state = &folder->state;
    const struct file_row *row = row_at(folder, folder->models[0]);
    bool differs;

    if (state->partitions_parameters || state->step < 0 || state->model_step < 0 ||
        state->step == state->model_step)
        return 0;
    if (zero_module_differs(folder->task->store, merged, row, &differs, err) < 0)
        return -1;
    if (!differs)
        return 0;
    return error_set_code(err, CODE_MIXED_STEPS,
                          "%s is of step %" PRId64
                          ", but the optimizer's files are of step %" PRId64
                          " and have other weights; upload the files of one save",
                          row->path, state->model_step, state->step);
}

static int prove(struct zero_folder *folder, struct arena *arena, struct model_proof *out,
                 struct error *err)
{
    struct model_task task = *folder->task;
    struct name_sample absent = {0};
    char text[ERROR_MESSAGE_SIZE / 2];

    if (read_state(folder, &out->missing_ranks, err) < 0)
        return -1;

    const struct zero_files files = {task.store, folder->candidate.files, folder->optimizers,
                                     folder->models};
    struct description description = {.kind = "zero",
                                      .found_in = row_at(folder, folder->models[0])->path,
                                      .ranks = folder->state.ranks};

    task.candidate = &folder->candidate;
    if (zero_tensors_describe(&folder->state, &files, &folder->arena, &description, &absent, err) <
            0 ||
        described_proof_run(&task, &description, arena, out, err) < 0 ||
        check_model_step(folder, out->model, err) < 0)
        return -1;
    if (absent.count == 0)
        return 0;
    return warnings_add(task.warnings, err, "tensors_missing",
                        "%s names parameters whose values were not saved: %s", description.found_in,
                        name_sample_text(&absent, text, sizeof text));
}

/* Whether the files are worth keeping although they make no model. */
static bool is_kept(const struct model_task *task, const struct error *err)
{
    if (err->code == CODE_MISSING_RANKS || err->code == CODE_MISSING_FILES)
        return task->options->allow_missing_ranks;
    if (err->code == CODE_MIXED_STEPS || task->options->layout)
        return false;
    return model_proof_blames_files(err) || err->kind == ERROR_TOO_LARGE;
}

int zero_proof_run(const struct model_task *task, struct arena *arena, struct model_proof *out,
                   struct error *err)
{
    struct zero_folder folder = {.task = task, .candidate = *task->candidate};
    int rc = prove(&folder, arena, out, err);

    arena_release(&folder.arena);
    if (rc == 0 || !is_kept(task, err))
        return rc;
    out->record.source_count = 0;
    return warnings_add(task->warnings, err, "file_not_used",
                        "the ZeRO files in %s are kept, but make no model: %s",
                        folder_name(&folder), err->message);
}
