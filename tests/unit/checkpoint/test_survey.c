/* Folders as lists of paths, and the models that the survey finds in them. No store is involved.
 *
 * A folder is its paths with spaces between them. "path=a,b" gives a weights file the tensors a
 * and b, where the default is one tensor w, or lets an index name the files a and b. */
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/text.h"
#include "checkpoint/survey/paths.h"
#include "checkpoint/survey/recording.h"
#include "checkpoint/survey/side_files.h"
#include "tests/unit/check.h"

#define ST ".safetensors"
#define MODEL "model" ST
#define ADAPTER "adapter_model" ST
#define UNET "diffusion_pytorch_model"
#define ONE "-00001-of-00002"
#define TWO "-00002-of-00002"
#define SHARDED(folder, stem)                                                                      \
    folder stem ONE ST " " folder stem TWO ST "=x " folder stem ST ".index.json=" stem ONE ST      \
                       "," stem TWO ST

enum { MOST_FILES = 32, TEXT_SIZE = 2048 };

struct sample {
    struct file_row rows[MOST_FILES];
    struct survey_input in;
    struct survey survey;
    struct version_record record;
    struct arena arena;
    char text[TEXT_SIZE];
};

/* A row's `owner` holds what follows the equals sign. */
static size_t split_list(const struct file_row *file, struct arena *arena, const char **out)
{
    struct error err;
    char *rest = arena_strdup(arena, file->owner, &err);
    size_t count = 0;

    while (rest)
        out[count++] = strsep(&rest, ",");
    return count;
}

static int read_index(void *context, const struct file_row *file, struct buffer *out,
                      struct error *err)
{
    struct sample *sample = context;
    const char *names[MOST_FILES];
    size_t count = split_list(file, &sample->arena, names);

    for (size_t i = 0; i < count; i++)
        assert_int_equal(buffer_append_text(out,
                                            arena_format(&sample->arena, err, "%s\"t%zu\": \"%s\"",
                                                         i ? ", " : "{", i, names[i]),
                                            err),
                         0);
    return buffer_append_text(out, "}", err);
}

static int summarize(void *context, const struct file_row *file, struct arena *arena,
                     struct weights_summary *out, struct error *err)
{
    (void)context;
    *out = (struct weights_summary){.names = arena_alloc(arena, MOST_FILES, sizeof(char *), err)};
    out->count = split_list(file, arena, out->names);
    return 0;
}

static int compare_rows(const void *a, const void *b)
{
    return strcmp(((const struct file_row *)a)->path, ((const struct file_row *)b)->path);
}

static void add_row(struct sample *sample, char *entry)
{
    struct file_row *row = &sample->rows[sample->in.file_count++];
    struct error err;

    *row = (struct file_row){.path = strsep(&entry, "="), .format = "other", .rank = RANK_NONE};
    row->owner = entry ? entry : "w";
    row->digest = digest_of(row->owner, strlen(row->owner));
    if (text_ends_with(row->path, "strategy.ckpt")) {
        row->format = "strategy";
    } else if (path_promises_weights(row->path)) {
        row->format = text_ends_with(row->path, ST) ? "safetensors" : "ckpt";
        assert_ok(path_rank(row->path, &row->rank, &err));
    }
}

/* `query` is "", "ranks" or the pattern of files=. */
static void survey_sample(struct sample *sample, const char *folder, const char *query)
{
    static const struct model_source whole_files[MOST_FILES];
    const struct candidate *candidates[MOST_FILES];
    struct version_record *record = &sample->record;
    struct error err;

    *sample =
        (struct sample){.in = {.read = read_index, .summarize = summarize, .context = sample}};
    for (char *rest = arena_strdup(&sample->arena, folder, &err); rest;)
        add_row(sample, strsep(&rest, " "));
    qsort(sample->rows, sample->in.file_count, sizeof *sample->rows, compare_rows);
    sample->in.files = sample->rows;
    sample->in.expects_ranks = strcmp(query, "ranks") == 0;
    sample->in.glob = *query && !sample->in.expects_ranks ? query : NULL;
    assert_ok(survey_run(&sample->in, &sample->survey, NULL, &err));

    record->models = arena_alloc(&sample->arena, MOST_FILES, sizeof *record->models, &err);
    record->has_main = sample->survey.has_main;
    for (size_t i = 0; i < sample->survey.count; i++) {
        struct model_source *sources =
            arena_copy(&sample->arena, whole_files, sizeof whole_files, &err);

        candidates[i] = &sample->survey.candidates[i];
        for (size_t j = 0; j < candidates[i]->file_count; j++)
            sources[j].path = candidates[i]->files[j].row->path;
        record->models[record->model_count++] = (struct model_record){
            .sources = sources,
            .source_count = candidates[i]->file_count,
            .module = candidates[i]->module,
        };
    }
    assert_ok(recording_complete(&sample->survey, candidates, &sample->arena, record, &err));
}

static void append(struct sample *sample, const char *format, ...) PRINTF_LIKE(2, 3);
static void append(struct sample *sample, const char *format, ...)
{
    size_t used = strlen(sample->text);
    va_list args;

    va_start(args, format);
    vsnprintf(sample->text + used, TEXT_SIZE - used, format, args);
    va_end(args);
}

static void expect_text(struct sample *sample, const char *folder, const char *expected)
{
    const char *text = sample->text + (sample->text[0] == ' ');

    if (strcmp(text, expected) != 0)
        check_fail("%s\n  gave %s\n  not  %s", folder, text, expected);
    survey_release(&sample->survey);
    arena_release(&sample->arena);
}

struct row {
    const char *folder, *query, *expected;
};

/* Each model as NAME:FILES, or as NAME:RANKS in a job. A star marks the main one. */
static void expect_models(const struct row *rows, size_t count)
{
    for (const struct row *row = rows; row < rows + count; row++) {
        struct sample sample;

        survey_sample(&sample, row->folder, row->query);
        for (size_t i = 0; i < sample.survey.count; i++) {
            const struct candidate *model = &sample.survey.candidates[i];

            append(&sample, " %s%s:", i == 0 && sample.survey.has_main ? "*" : "", model->name);
            for (size_t j = 0; model->ranked && j < model->file_count; j++)
                append(&sample, "r%d", (int)model->files[j].rank);
            if (!model->ranked)
                append(&sample, "%zu", model->file_count);
        }
        expect_text(&sample, row->folder, row->expected);
    }
}

static void test_hugging_face_folders_are_told_apart(void **state)
{
    static const struct row rows[] = {
        {"config.json", "", ""},
        {MODEL " " SHARDED("checkpoint-5/", "model"), "", "*model:1 checkpoint-5:2"},
        {"out/" ADAPTER " out/checkpoint-5/" ADAPTER, "", "*out:1 out/checkpoint-5:1"},
        {"checkpoint-5/" MODEL " checkpoint-9/" MODEL, "", "checkpoint-5:1 checkpoint-9:1"},
        {"checkpoint-5/" MODEL, "", "*checkpoint-5:1"},
        {"pytorch_model.bin checkpoint-5/" MODEL, "", "checkpoint-5:1"},
        {SHARDED("", "model") " " SHARDED("", "consolidated"), "", "*model:2 consolidated:2"},
        {MODEL " " SHARDED("", "consolidated"), "", "*model:1 consolidated:2"},
        {MODEL " " ADAPTER " model.fp16" ST, "", "*model:1 adapter_model:1 model.fp16:1"},
        {"model.bf16" ST " model.fp16" ST, "", "model.bf16:1 model.fp16:1"},
        {MODEL " model.x" ONE ST " model.x" TWO ST " " MODEL ".index.x.json=model.x" ONE ST
               ",model.x" TWO ST,
         "", "*model:1 model.x:2"},
        {"u/" UNET ST " u/" UNET ONE ".fp16" ST " u/" UNET TWO ".fp16" ST, "", "*u:1 u.fp16:2"},
        {"model_index.json xl" ST " xl_vae" ST " unet/" UNET ST " text_encoder_2/" MODEL, "",
         "text_encoder_2:1 unet:1 xl:1 xl_vae:1"},
        {MODEL " 2_Dense/" MODEL "=d 3_Dense/" MODEL "=d", "", "*model:1 2_Dense:1 3_Dense:1"},
        /* No convention tells these apart. */
        {MODEL " head" ST "=h", "", "*model:2"},
        {"model.encoder" ST " model.decoder" ST "=d", "", "*model:2"},
        {"net.ckpt optim.ckpt", "", "*model:2"},
        /* An index governs its own folder, and an empty one stands for a model that was lost. */
        {SHARDED("", "model") " " MODEL " ema" ST, "", "*model:2 ema:1 " MODEL ":1"},
        {MODEL ".index.json=gone" ST " " MODEL, "", "*model:1"},
        {MODEL ".index.json=gone" ST " checkpoint-5/" MODEL, "", "*model:0 checkpoint-5:1"},
        /* What files= leaves of a model is no model. */
        {MODEL " checkpoint-5/" MODEL, "checkpoint-5/*", "*checkpoint-5:1 model:1"},
        {"a.ckpt b.ckpt c.ckpt", "b.ckpt", "*b:1"},
    };

    (void)state;
    expect_models(rows, COUNT_OF(rows));
}

static void test_the_files_of_ranks_are_never_models_by_themselves(void **state)
{
    static const struct row rows[] = {
        {"rank_0/" MODEL " rank_1/" MODEL, "", "*model:r0r1"},
        {"a/config.json a/rank_0/n.ckpt b/config.json b/rank_1/n.ckpt", "", "*model:r0r1"},
        {"net/rank_0/n.ckpt optimizer/rank_0/n.ckpt", "", "*model:r0r0"},
        {"step_5/rank_0/n.ckpt step_9/rank_1/n.ckpt", "", "*model:r0r1"},
        {"step_5/rank_0/n.ckpt step_9/rank_0/n.ckpt", "", "step_5:r0 step_9:r0"},
        {"model-rank-0-part-0" ST " model-rank-1-part-0" ST " model-rank-1-part-1" ST, "",
         "*model:r0r1r1"},
        {"model-pp-0-tp-0-part-0" ST " model-pp-0-tp-1-part-0" ST " model-pp-1-tp-0-part-0" ST, "",
         "*model:r0r1r2"},
        {"model-0000000-0000002" ST " model-0000001-0000002" ST, "", "*model:r0r1"},
        /* They have no rank, but they stay together, so that commit finds them at odds. */
        {"mp_rank_00/config.json mp_rank_00/" MODEL " mp_rank_01/" MODEL, "", "*model:2"},
        {"tp0_pp0/n.ckpt tp1_pp0/n.ckpt device2/n.ckpt", "", "*model:3"},
        {"consolidated.00" ST " consolidated.01" ST, "", "*model:2"},
        /* A LoRA has a rank of another kind. */
        {"style_lora_rank_16" ST, "", "*style_lora_rank_16:1"},
        {"q_lora_rank_0" ST " q_lora_rank_2" ST, "", "*model:r0r2"},
        {"q_lora_rank_2" ST, "ranks", "*model:r2"},
    };

    (void)state;
    expect_models(rows, COUNT_OF(rows));
}

static void test_a_job_and_the_files_beside_it(void **state)
{
    static const struct row rows[] = {
        {"rank_0/n.ckpt rank_1/n.ckpt=v merged.ckpt=v extra.ckpt=e", "", "*model:r0r1r-1 merged:1"},
        {"step_5/rank_0/n.ckpt base.ckpt", "", "*step_5:r0 base:1"},
        {"job/rank_0/n.ckpt merged/" MODEL, "", "*job:r0 merged:1"},
        {MODEL " job/rank_0/n.ckpt", "", "*model:1 job:r0"},
        {MODEL " job/rank_0/n.ckpt", "ranks", "*job:r0 model:1"},
        {MODEL " job/rank_0/n.ckpt strategy.ckpt", "", "*job:r0 model:1"},
        {MODEL " checkpoint-5/rank_0/n.ckpt strategy.ckpt", "", "*model:1 checkpoint-5:r0"},
        {"job/rank_0/n.ckpt ttp-step_9/rank_0/n.ckpt", "", "job:r0 ttp-step_9:r0"},
    };

    (void)state;
    expect_models(rows, COUNT_OF(rows));
}

/* The stem of the first model, then its side files, as PATH or as PATH<SOURCE. */
static void test_side_files_go_with_their_model(void **state)
{
    static const struct row rows[] = {
        {MODEL " config.json modules.json 1_Pooling/config.json 2_Dense/" MODEL
               "=d .gitattributes pytorch_model.bin optimizer.pt onnx/model.onnx head.pt",
         "", "model 1_Pooling/config.json 2_Dense/" MODEL " config.json head.pt modules.json"},
        {MODEL " best/" MODEL " best/config.json checkpoint-5/trainer_state.json original/" MODEL
               "=o",
         "", "model"},
        {"tokenizer.json vocab.txt config.json notes.txt LICENSE c/" MODEL " c/config.json", "",
         "model LICENSE config.json<c/config.json tokenizer.json vocab.txt"},
        {"tokenizer.model c/" MODEL " c/tokenizer.json", "",
         "model tokenizer.json<c/tokenizer.json"},
        {MODEL " config.json c/" ADAPTER " c/adapter_config.json", "c/*",
         "adapter_model adapter_config.json<c/adapter_config.json"},
        {MODEL " config.json " ADAPTER " adapter_config.json", "", "model config.json"},
        {"consolidated" ST " params.json tekken.json", "", "consolidated params.json tekken.json"},
        {"rank_0/n.ckpt rank_1/n.ckpt rank_1/loader.pkl strategy.ckpt adapter_config.json", "",
         "adapter_model adapter_config.json"},
        {"job/rank_0/n.ckpt job/rank_1/n.ckpt hf/config.json hf/vocab.json", "",
         "model config.json<hf/config.json vocab.json<hf/vocab.json"},
    };

    (void)state;
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        struct side_file *files;
        struct sample sample;
        struct error err;
        size_t count;

        survey_sample(&sample, row->folder, row->query);
        assert_ok(side_files_list(&sample.record, sample.rows, &sample.record.folder, &sample.arena,
                                  &files, &count, &err));
        append(&sample, "%s", sample.record.folder.stem);
        for (size_t i = 0; i < count; i++) {
            append(&sample, " %s", files[i].path);
            if (strcmp(files[i].path, files[i].row->path) != 0)
                append(&sample, "<%s", files[i].row->path);
        }
        expect_text(&sample, row->folder, row->expected);
    }
}

static void test_a_folder_loads_as_uploaded_only_if_loaders_find_its_main_model(void **state)
{
    static const struct row rows[] = {
        {MODEL " model.fp16" ST " checkpoint-5/" MODEL, "", "yes"},
        {MODEL " model.fp16" ST, "model.fp16*", "no"},
        {ADAPTER " checkpoint-5/" ADAPTER, "", "yes"},
        {ADAPTER " checkpoint-5/" ADAPTER, "checkpoint-5/*", "no"},
        {"pytorch_model.bin checkpoint-5/" MODEL, "", "yes"},
        {"pytorch_model.bin checkpoint-5/" MODEL, "checkpoint-5/*", "no"},
        {"consolidated" ST " params.json", "", "yes"},
        {SHARDED("", "model") " " MODEL, "", "no"},
        {"model_index.json unet/" UNET ST " vae/" UNET ST, "unet/*", "yes"},
        {"style_lora" ST, "", "yes"},
        {"net" ST " config.json", "", "no"},
        {"model.ckpt", "", "no"},
        {"rank_0/" MODEL, "", "no"},
    };

    (void)state;
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        struct sample sample;

        survey_sample(&sample, row->folder, row->query);
        append(&sample, "%s", sample.record.loads_as_uploaded ? "yes" : "no");
        expect_text(&sample, row->folder, row->expected);
    }
}

/* A record of format 1 may name a checkpoint's files although the final model is a pickle. */
static void test_a_stored_folder_with_a_pickled_model_loads_as_uploaded(void **state)
{
    const struct candidate *candidate;
    struct sample sample;
    struct error err;

    (void)state;
    survey_sample(&sample, "pytorch_model.bin checkpoint-5/" MODEL, "");
    survey_release(&sample.survey);
    sample.record.has_main = true;
    assert_ok(survey_recall(&sample.in, sample.record.models, &sample.survey, &err));
    candidate = sample.survey.candidates;
    assert_ok(recording_complete(&sample.survey, &candidate, &sample.arena, &sample.record, &err));
    append(&sample, "%s", sample.record.loads_as_uploaded ? "yes" : "no");
    expect_text(&sample, "a stored folder", "yes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_hugging_face_folders_are_told_apart),
        cmocka_unit_test(test_the_files_of_ranks_are_never_models_by_themselves),
        cmocka_unit_test(test_a_job_and_the_files_beside_it),
        cmocka_unit_test(test_side_files_go_with_their_model),
        cmocka_unit_test(test_a_folder_loads_as_uploaded_only_if_loaders_find_its_main_model),
        cmocka_unit_test(test_a_stored_folder_with_a_pickled_model_loads_as_uploaded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
