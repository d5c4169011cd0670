/* An engine's built-in plan, turned into a share. */
#ifndef CHECKPOINT_VIEW_ENGINE_SHARE_H
#define CHECKPOINT_VIEW_ENGINE_SHARE_H

#include "checkpoint/view/share.h"

/* Fills a share that has its rank and nothing more. */
int engine_share_fill(const struct recipe *recipe, struct share *share, struct error *err);

#endif
