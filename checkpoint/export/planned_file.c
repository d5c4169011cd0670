#include "checkpoint/export/planned_file.h"

struct planned_reader {
    struct byte_reader reader;
    struct byte_plan_reader plan;
};

static int start_planned(struct byte_reader *reader, struct error *err)
{
    const struct planned_file *file = (const struct planned_file *)reader->source;

    (void)err;
    byte_plan_reader_init(&((struct planned_reader *)reader)->plan, &file->plan, reader->inputs,
                          file->set->rank);
    return 0;
}

static int read_planned(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                        struct error *err)
{
    return byte_plan_read(&((struct planned_reader *)reader)->plan, offset, out, size, reader->end,
                          err);
}

static void stop_planned(struct byte_reader *reader)
{
    byte_plan_reader_release(&((struct planned_reader *)reader)->plan);
}

static void release_planned(struct byte_source *source)
{
    struct planned_file *file = (struct planned_file *)source;

    byte_plan_release(&file->plan);
    tensor_set_close(file->set);
}

int planned_file_new(const struct tensor_set *set, struct planned_file **out, struct error *err)
{
    static const struct byte_source_ops ops = {sizeof(struct planned_reader), start_planned,
                                               read_planned, stop_planned, release_planned};
    struct planned_file *file;

    for (size_t i = 0; i < set->count; i++) {
        if (tensor_reader_check(&set->tensors[i], err) < 0)
            return -1;
    }
    file = byte_source_new(&ops, sizeof *file, err);
    if (!file)
        return -1;
    file->set = tensor_set_retain(set);
    *out = file;
    return 0;
}

void planned_file_finish(struct planned_file *file)
{
    file->source.identity = byte_plan_identity(&file->plan, &file->set->origin);
    file->source.size = file->plan.size;
    file->source.cached.bytes += byte_plan_seal(&file->plan) + tensor_set_uncharged(file->set);
}

void *wrapped_file_new(const struct byte_source_ops *ops, size_t size,
                       const struct byte_source *inner, struct error *err)
{
    struct wrapped_file *file = byte_source_new(ops, size, err);

    if (!file)
        return NULL;
    file->inner = byte_source_retain(inner);
    file->source.size = inner->size;
    file->source.identity = inner->identity;
    /* Only the outer source is shared, so it counts the memory of both. */
    file->source.cached.bytes += inner->cached.bytes;
    ((struct byte_source *)inner)->cached.bytes = 0;
    return file;
}

int wrapped_file_start(struct byte_reader *reader, struct error *err)
{
    return byte_reader_open(((const struct wrapped_file *)reader->source)->inner, reader->inputs,
                            &((struct wrapped_reader *)reader)->inner, err);
}

void wrapped_file_stop(struct byte_reader *reader)
{
    byte_reader_close(((struct wrapped_reader *)reader)->inner);
}

void wrapped_file_release(struct byte_source *source)
{
    byte_source_close(((struct wrapped_file *)source)->inner);
}

int wrapped_file_read(struct byte_reader *reader, uint64_t offset, uint8_t *out, size_t size,
                      struct error *err)
{
    struct byte_reader *inner = ((struct wrapped_reader *)reader)->inner;

    inner->end = reader->end;
    return byte_reader_read(inner, offset, out, size, err);
}
