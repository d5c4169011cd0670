#include "checkpoint/export/files/files.h"

int weights_file_new(const struct view_inputs *inputs, const struct tensor_set *set,
                     enum view_format format, const struct byte_source **out, struct error *err)
{
    const struct view_request *request = &inputs->request;
    const struct byte_source *plain;
    int rc;

    if (format != VIEW_CKPT)
        return safetensors_file_new(inputs, set, out, err);
    if (!request->output_key.size)
        return ckpt_file_new(set, request->crc, out, err);
    if (ckpt_file_new(set, request->crc, &plain, err) < 0)
        return -1;
    rc = encrypted_file_new(plain, request->cipher, out, err);
    byte_source_close(plain);
    return rc;
}

const char *weights_file_extension(enum view_format format)
{
    return format == VIEW_CKPT ? "ckpt" : "safetensors";
}
