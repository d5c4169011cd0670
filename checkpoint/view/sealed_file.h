/* A .ckpt file encrypted as MindSpore does it, frame by frame while it is read.
 * Every frame gets a fresh IV, so the bytes must be read once, in order, and have no identity. */
#ifndef CHECKPOINT_VIEW_SEALED_FILE_H
#define CHECKPOINT_VIEW_SEALED_FILE_H

#include "checkpoint/view/content.h"
#include "checkpoint/view/recipe.h"

/* Takes over `plain`, even on failure. The recipe gives the cipher and the output key. */
int sealed_file_open(const struct recipe *recipe, struct content *plain, struct content **out,
                     struct error *err);

#endif
