#include "checkpoint/export/weights_file.h"

#include "checkpoint/export/files/ckpt.h"
#include "checkpoint/export/files/encrypted.h"
#include "checkpoint/export/files/safetensors.h"

int weights_file_open(const struct view_inputs *inputs, struct tensor_set *set,
                      enum view_format format, struct byte_source **out, struct error *err)
{
    struct byte_source *plain = NULL;

    if (format != VIEW_CKPT)
        return safetensors_file_open(inputs, set, out, err);
    if (!inputs->request.output_key.size)
        return ckpt_file_open(inputs, set, out, err);
    if (ckpt_file_open(inputs, set, &plain, err) < 0)
        return -1;
    return encrypted_file_open(inputs, plain, out, err);
}

const char *weights_file_extension(enum view_format format)
{
    return format == VIEW_CKPT ? "ckpt" : "safetensors";
}
