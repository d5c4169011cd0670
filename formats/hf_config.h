/* The dtype that a Transformers config.json states, and that loaders give the model. */
#ifndef FORMATS_HF_CONFIG_H
#define FORMATS_HF_CONFIG_H

#include "base/buffer.h"
#include "base/dtype.h"

/* Fills the empty `out` with the config as it must read once its weights are cast to `dtype`. The
 * configs of the model's parts, such as "text_config", change too, and every other byte stays.
 * Any other document, and one that is no JSON, is copied as it is. */
int hf_config_state_dtype(struct bytes text, enum dtype dtype, struct buffer *out,
                          struct error *err);

#endif
