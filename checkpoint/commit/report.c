/* What a commit tells its users: warnings, and the description that the manifest shows. */
#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"
#include "checkpoint/commit/proof.h"
#include "checkpoint/model/place.h"
#include "layouts/layout.h"

enum { WARNINGS_PER_CODE = 32, NAME_SAMPLE_TEXT_SIZE = 600 };

static int append_warning(struct proof *proof, const char *code, const char *detail,
                          struct error *err)
{
    json_t *warning = json_object();

    json_put(&warning, "code", json_lossy_string(code));
    json_put(&warning, "detail", json_lossy_string(detail));
    return json_array_append_new(proof->warnings, warning) < 0 ? error_no_memory(err) : 0;
}

static int add_warning(struct proof *proof, const char *code, const char *detail, struct error *err)
{
    json_int_t count = json_integer_value(json_object_get(proof->warning_counts, code)) + 1;

    if (json_object_set_new(proof->warning_counts, code, json_integer(count)) < 0)
        return error_no_memory(err);
    return count <= WARNINGS_PER_CODE ? append_warning(proof, code, detail, err) : 0;
}

int proof_warn(struct proof *proof, struct error *err, const char *code, const char *format, ...)
{
    char detail[3 * LIMIT_PATH];
    va_list args;

    va_start(args, format);
    vsnprintf(detail, sizeof detail, format, args);
    va_end(args);
    return add_warning(proof, code, detail, err);
}

int proof_repeat_warnings(struct proof *proof, const struct file_record *record, struct error *err)
{
    for (size_t i = 0; i < record->warning_count; i++) {
        if (add_warning(proof, record->warnings[i].key, record->warnings[i].value, err) < 0)
            return -1;
    }
    return 0;
}

static int warn_of(struct proof *proof, const char *code, const struct name_sample *sample,
                   const char *before, const char *after, struct error *err)
{
    char text[NAME_SAMPLE_TEXT_SIZE];

    if (sample->count == 0)
        return 0;
    return proof_warn(proof, err, code, "%s%s%s", before,
                      name_sample_text(sample, text, sizeof text), after);
}

static int report_unsplit(struct proof *proof, const struct model_findings *findings,
                          enum version_readiness *readiness, struct error *err)
{
    enum layout_kind kind = layout_kind(proof->model->layout);

    /* These two state each slice's place beside the slice itself. */
    if (kind == LAYOUT_DCP || kind == LAYOUT_MINDFORMERS || findings->split.count == 0 ||
        findings->unsplit.count < findings->split.count)
        return 0;
    if (proof->options->layout)
        return warn_of(proof, "looks_unsplit", &findings->split,
                       "every tensor that the layout cuts is identical on all ranks: ",
                       "; they are joined as layout= asked, but if they are whole, as "
                       "integrated_save writes them, read them with from=replicated",
                       err);
    *readiness = VERSION_UNDECIDED;
    return warn_of(proof, "looks_unsplit", &findings->split,
                   "every tensor that the strategy cuts is identical on all ranks: ",
                   "; views need from=replicated if they are whole, as integrated_save writes "
                   "them, or from=source if they are slices",
                   err);
}

/* A file with no rank beside a strategy is a merged model, or one rank's file out of its folder. */
static int report_bystander(struct proof *proof, enum version_readiness *readiness,
                            struct error *err)
{
    const struct model *model = proof->model;

    for (size_t i = 0; proof->bystander && i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i].tensor;
        bool split;

        if (place_would_split(proof->bystander, tensor->name, model_builder_layout_shape(tensor),
                              &split, err) < 0)
            return -1;
        if (split) {
            *readiness = VERSION_UNDECIDED;
            return proof_warn(proof, err, "looks_unsplit",
                              "%s cuts '%s', but the weights files have no rank; views need "
                              "from=replicated, which says that their tensors are whole",
                              proof->layout_path, tensor->name);
        }
    }
    return 0;
}

static int report_missing(struct proof *proof, struct error *err)
{
    struct name_sample missing = {0};

    for (size_t i = 0; i < proof->model->missing_count; i++)
        name_sample_add(&missing, proof->model->missing[i]);
    return warn_of(proof, "tensors_missing", &missing,
                   "the layout names tensors that no file has: ", "", err);
}

int proof_report_findings(struct proof *proof, const struct model_findings *findings,
                          enum version_readiness *readiness, struct error *err)
{
    *readiness = VERSION_READY;
    if (warn_of(proof, "replicas_differ", &findings->differing, "copies differ between ranks: ",
                proof->layout_assumed
                    ? "; if they are slices, views need from=LAYOUT, and otherwise replicas=first; "
                      "layout=source gives each rank its own"
                    : "; views of them need replicas=first, and layout=source gives each rank its "
                      "own",
                err) < 0 ||
        warn_of(proof, "looks_unsplit", &findings->saved_whole,
                "the strategy describes slices, but its own shapes show that these were saved "
                "whole, and so they are read: ",
                "", err) < 0 ||
        warn_of(proof, "copies_not_compared", &findings->uncompared,
                "several stages hold these, each cut in its own way: ",
                "; views take the lowest stage's values", err) < 0 ||
        warn_of(proof, "copies_not_compared", &findings->overlapping,
                "ranks hold copies of the same heads inside these fused tensors: ",
                "; views take the lowest rank's", err) < 0 ||
        report_unsplit(proof, findings, readiness, err) < 0 ||
        report_bystander(proof, readiness, err) < 0)
        return -1;
    return report_missing(proof, err);
}

static int close_warnings(struct proof *proof, struct error *err)
{
    const char *code;
    json_t *count;

    if (proof->values_left_out &&
        proof_warn(proof, err, "values_left_out",
                   "some scalars or strings are too many or too long for the manifest; "
                   "they can be read as tensors") < 0)
        return -1;
    json_object_foreach (proof->warning_counts, code, count) {
        json_int_t more = json_integer_value(count) - WARNINGS_PER_CODE;
        char detail[64];

        snprintf(detail, sizeof detail, "and %" JSON_INTEGER_FORMAT " more of this kind", more);
        if (more > 0 && append_warning(proof, code, detail, err) < 0)
            return -1;
    }
    return 0;
}

static json_t *source_json(const struct proof *proof, const struct layout *layout)
{
    const char *name = proof->options->layout;
    json_t *source = json_object();

    json_put(&source, "kind", layout ? json_string(layout_kind_name(layout)) : json_null());
    json_put(&source, "layout", name ? json_string(name) : json_null());
    json_put(&source, "found_in",
             proof->layout_path && !proof->layout_assumed ? json_string(proof->layout_path)
                                                          : json_null());
    json_put(&source, "ranks", layout ? json_integer(layout_rank_count(layout)) : json_null());
    json_put(&source, "stages", layout ? json_integer(layout_stage_count(layout)) : json_null());
    json_put(&source, "files", json_integer((json_int_t)proof->file_count));
    return source;
}

int proof_describe(struct proof *proof, const struct layout *layout, struct buffer *out,
                   struct error *err)
{
    json_t *description;
    int rc;

    if (close_warnings(proof, err) < 0)
        return -1;
    description = json_object();
    json_put(&description, "metadata",
             proof->metadata ? json_incref(proof->metadata) : json_object());
    json_put(&description, "values", json_incref(proof->values));
    json_put(&description, "warnings", json_incref(proof->warnings));
    json_put(&description, "source", source_json(proof, layout));
    rc = json_append(out, description, err);
    json_decref(description);
    return rc;
}
