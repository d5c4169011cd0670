/* The byte plan of a share as a .ckpt file. Call it through weights_file_open. */
#ifndef CHECKPOINT_VIEW_CKPT_FILE_H
#define CHECKPOINT_VIEW_CKPT_FILE_H

#include "checkpoint/view/content.h"
#include "checkpoint/view/share.h"

int ckpt_file_open(const struct recipe *recipe, struct share *share, struct content **out,
                   struct error *err);

#endif
