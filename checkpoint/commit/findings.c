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

static int judge_unsplit(const struct model *model, const struct model_findings *findings,
                         const struct source_layout *source, enum model_readiness *readiness,
                         struct warnings *warnings, struct error *err)
{
    enum layout_kind kind = layout_kind(model->layout);

    /* These two state each slice's place beside the slice itself. */
    if (kind == LAYOUT_DCP || kind == LAYOUT_MINDFORMERS || findings->split.count == 0 ||
        findings->unsplit.count < findings->split.count)
        return 0;
    if (source->name)
        return warn_of(warnings, "looks_unsplit", &findings->split,
                       "every tensor that the layout cuts is identical on all ranks: ",
                       "; they are joined as layout= asked, but if they are whole, as "
                       "integrated_save writes them, read them with from=replicated",
                       err);
    *readiness = MODEL_UNDECIDED;
    return warn_of(warnings, "looks_unsplit", &findings->split,
                   "every tensor that the strategy cuts is identical on all ranks: ",
                   "; views need from=replicated if they are whole, as integrated_save writes "
                   "them, or from=source if they are slices",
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
        warn_of(warnings, "copies_not_compared", &findings->uncompared,
                "several stages hold these, each cut in its own way: ",
                "; views take the lowest stage's values", err) < 0 ||
        warn_of(warnings, "copies_not_compared", &findings->overlapping,
                "ranks hold copies of the same heads inside these fused tensors: ",
                "; views take the lowest rank's", err) < 0 ||
        judge_unsplit(model, findings, source, readiness, warnings, err) < 0 ||
        judge_unranked(model, source, readiness, warnings, err) < 0)
        return -1;
    return warn_of_missing(model, warnings, err);
}
