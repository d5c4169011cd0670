#include "checkpoint/commit/findings.h"

#include "checkpoint/model/place.h"

enum { SAMPLE_TEXT_SIZE = 600 };

static int warn_of(struct warnings *warnings, const char *code, const struct name_sample *names,
                   const char *before, const char *after, struct error *err)
{
    char text[SAMPLE_TEXT_SIZE];

    if (names->count == 0)
        return 0;
    return warnings_add(warnings, err, code, "%s%s%s", before,
                        name_sample_text(names, text, sizeof text), after);
}

/* One tensor that was saved whole puts the others in doubt too: a constant looks the same either
 * way. A strategy that merely lies in the folder needs some tensor to show that it applies. */
static int judge_unsplit(const struct model_findings *findings, const struct source_layout *source,
                         enum model_readiness *readiness, struct warnings *warnings,
                         struct error *err)
{
    const struct name_sample *names = &findings->unsplit;

    if (!names->count && !source->name && findings->repeating.count == findings->split.count)
        names = &findings->repeating;
    if (names->count > 0)
        *readiness = MODEL_UNDECIDED;
    return warn_of(warnings, "looks_unsplit", names,
                   "the layout cuts these, yet different ranks hold the same bytes: ",
                   "; views need from=replicated if all tensors are whole, as integrated_save "
                   "writes them. If they are equal slices, read with from=source, or commit with "
                   "allow=equal_slices",
                   err);
}

/* A file with no rank beside a strategy is a merged model, or one rank's file out of its folder. */
static int judge_unranked(const struct model *model, const struct source_layout *source,
                          enum model_readiness *readiness, struct warnings *warnings,
                          struct error *err)
{
    for (size_t i = 0; source->unranked_strategy && i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i].tensor;
        bool split;

        if (place_would_split(source->unranked_strategy, tensor->name,
                              model_builder_layout_shape(tensor), &split, err) < 0)
            return -1;
        if (split) {
            *readiness = MODEL_UNDECIDED;
            return warnings_add(warnings, err, "looks_unsplit",
                                "%s cuts '%s', but %s has no rank; its views need "
                                "from=replicated, which says that its tensors are whole",
                                source->found_in, tensor->name, model->files->path);
        }
    }
    return 0;
}

static int warn_of_missing(const struct model *model, struct warnings *warnings, struct error *err)
{
    struct name_sample missing = {0};

    for (size_t i = 0; i < model->missing_count; i++)
        name_sample_add(&missing, model->missing[i]);
    if (model->tensor_count == 0 &&
        warnings_add(warnings, err, "no_tensors",
                     "%s holds no tensor; its save may have failed, as a sharded job's does when "
                     "it does not gather the weights first",
                     model->files->path) < 0)
        return -1;
    return warn_of(warnings, "tensors_missing", &missing,
                   "the layout names tensors that no file has: ", "", err);
}

int findings_judge(const struct model *model, const struct model_findings *findings,
                   const struct source_layout *source, enum model_readiness *readiness,
                   struct warnings *warnings, struct error *err)
{
    *readiness = MODEL_READY;
    if (warn_of(warnings, "replicas_differ", &findings->differing, "copies differ between ranks: ",
                source->assumed
                    ? "; if they are slices, views need from=LAYOUT, and otherwise replicas=first; "
                      "layout=source gives each rank its own"
                    : "; views of them need replicas=first, and layout=source gives each rank its "
                      "own",
                err) < 0 ||
        warn_of(warnings, "looks_unsplit", &findings->saved_whole,
                "the strategy describes slices, but its own shapes show that these were saved "
                "whole, and so they are read: ",
                "", err) < 0 ||
        warn_of(warnings, "unmerged_tensors", &findings->unmerged,
                "the files hold only one process's part of these, or cannot show otherwise: ",
                "; views need exclude=, or replicas=first to take them as they are", err) < 0 ||
        warn_of(warnings, "copies_not_compared", &findings->unread,
                "only their bytes can show whether the ranks' pieces of these fit together: ",
                "; they are encrypted or this is a dry run, so they are checked before the first "
                "view",
                err) < 0 ||
        judge_unsplit(findings, source, readiness, warnings, err) < 0 ||
        judge_unranked(model, source, readiness, warnings, err) < 0)
        return -1;
    return warn_of_missing(model, warnings, err);
}
