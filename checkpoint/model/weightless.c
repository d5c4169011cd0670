#include "checkpoint/model/weightless.h"

#include "checkpoint/survey/pickles.h"
#include "checkpoint/survey/unread.h"

bool weightless_judge(const struct file_row *files, size_t count, const struct model *main,
                      uint64_t tensor_count)
{
    size_t read = 0;

    for (size_t i = 0; i < count; i++) {
        if (unread_kind(&files[i]))
            return false;
        read += files[i].state == FILE_WHOLE && input_is_weights(&files[i]) &&
                !pickles_is_aside(&files[i]);
    }
    if (read == 0)
        return true;
    if (!main || read > main->file_count)
        return tensor_count == 0;
    for (size_t i = 0; i < main->tensor_count; i++) {
        const struct tensor *tensor = &main->tensors[i].tensor;

        if (tensor->bytes > 0 && tensor->dtype != DTYPE_STR &&
            !role_is_state(role_of_tensor(tensor, model_role_lookup(main))))
            return false;
    }
    return true;
}
