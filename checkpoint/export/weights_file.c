#include "checkpoint/export/weights_file.h"

#include "checkpoint/export/files/ckpt.h"
#include "checkpoint/export/files/encrypted.h"
#include "checkpoint/export/files/safetensors.h"

int weights_file_open(const struct recipe *recipe, struct share *share, enum view_format format,
                      struct content **out, struct error *err)
{
    struct content *plain = NULL;

    if (format != VIEW_CKPT)
        return safetensors_file_open(recipe, share, out, err);
    if (!recipe->spec.output_key.size)
        return ckpt_file_open(recipe, share, out, err);
    if (ckpt_file_open(recipe, share, &plain, err) < 0)
        return -1;
    return sealed_file_open(recipe, plain, out, err);
}

const char *weights_file_extension(enum view_format format)
{
    return format == VIEW_CKPT ? "ckpt" : "safetensors";
}
