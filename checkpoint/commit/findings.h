/* What a commit makes of the things that building a model noticed. */
#ifndef CHECKPOINT_COMMIT_FINDINGS_H
#define CHECKPOINT_COMMIT_FINDINGS_H

#include "checkpoint/commit/source_layout.h"
#include "checkpoint/model/build.h"

/* Turns the findings into warnings, and says whether the model can have views. */
int findings_judge(const struct model *model, const struct model_findings *findings,
                   const struct source_layout *source, enum model_readiness *readiness,
                   struct warnings *warnings, struct error *err);

#endif
