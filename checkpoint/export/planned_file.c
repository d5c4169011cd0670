#include "checkpoint/export/planned_file.h"

#include "base/budget.h"
#include "base/mem.h"

/* Smaller plans are bounded by the number of connections. */
enum { CHARGE_FROM = 1 << 20 };

int planned_file_read(struct byte_source *content, uint64_t offset, uint8_t *out, size_t size,
                      struct error *err)
{
    return byte_plan_read(&((struct planned_file *)content)->plan, offset, out, size, content->end,
                          err);
}

int planned_file_scan(struct planned_file *file, uint64_t offset, uint64_t size,
                      byte_source_visitor *visit, void *context, struct error *err)
{
    struct byte_source own = file->content;
    int rc;

    file->content.read = planned_file_read;
    file->content.end = file->content.size;
    rc = byte_source_scan(&file->content, file->budget, offset, size, visit, context, err);
    file->content = own;
    return rc;
}

static void close_file(struct byte_source *content)
{
    struct planned_file *file = (struct planned_file *)content;

    byte_plan_release(&file->plan);
    tensor_set_release(&file->set);
    if (file->charged)
        budget_refund(file->budget, file->charged);
    free(file);
}

void *planned_file_new(const struct view_inputs *inputs, struct tensor_set *set, size_t size,
                       struct error *err)
{
    struct planned_file *file = mem_alloc(1, size, err);

    if (!file) {
        tensor_set_release(set);
        return NULL;
    }
    file->content = (struct byte_source){.read = planned_file_read, .close = close_file};
    file->budget = inputs->store->budget;
    file->set = *set;
    *set = (struct tensor_set){0};
    byte_plan_init(&file->plan, inputs_origin(inputs, file->set.rank));
    for (size_t i = 0; i < file->set.count; i++) {
        if (output_reader_check(&file->plan.reader, &file->set.outputs[i], err) < 0) {
            close_file(&file->content);
            return NULL;
        }
    }
    return file;
}

int planned_file_finish(struct planned_file *file, struct error *err)
{
    size_t memory = file->set.arena.bytes + byte_plan_memory(&file->plan);
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_text(&hasher, "plan");
    hasher_add(&hasher, &file->set.origin, sizeof file->set.origin);
    byte_plan_hash(&file->plan, &hasher);
    file->content.identity = hasher_finish(&hasher);
    file->content.size = file->content.end = file->plan.size;
    if (memory < CHARGE_FROM)
        return 0;
    if (budget_charge(file->budget, memory, READ_BUDGET_WAIT_MS, err) < 0)
        return -1;
    file->charged = memory;
    return 0;
}
