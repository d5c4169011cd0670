#include "checkpoint/export/planned_file.h"

#include "base/budget.h"
#include "base/mem.h"

/* Smaller plans are bounded by the number of connections. */
enum { CHARGE_FROM = 1 << 20 };

int planned_file_read(struct content *content, uint64_t offset, uint8_t *out, size_t size,
                      struct error *err)
{
    return byte_plan_read(&((struct planned_file *)content)->plan, offset, out, size, content->end,
                          err);
}

int planned_file_scan(struct planned_file *file, uint64_t offset, uint64_t size,
                      content_visitor *visit, void *context, struct error *err)
{
    struct content own = file->content;
    int rc;

    file->content.read = planned_file_read;
    file->content.end = file->content.size;
    rc = content_scan(&file->content, file->budget, offset, size, visit, context, err);
    file->content = own;
    return rc;
}

static void close_file(struct content *content)
{
    struct planned_file *file = (struct planned_file *)content;

    byte_plan_release(&file->plan);
    share_release(&file->share);
    if (file->charged)
        budget_refund(file->budget, file->charged);
    free(file);
}

void *planned_file_new(const struct recipe *recipe, struct share *share, size_t size,
                       struct error *err)
{
    struct planned_file *file = mem_alloc(1, size, err);

    if (!file) {
        share_release(share);
        return NULL;
    }
    file->content = (struct content){.read = planned_file_read, .close = close_file};
    file->budget = recipe->store->budget;
    file->share = *share;
    *share = (struct share){0};
    byte_plan_init(&file->plan, recipe_origin(recipe, file->share.rank));
    for (size_t i = 0; i < file->share.count; i++) {
        if (output_reader_check(&file->plan.reader, &file->share.outputs[i], err) < 0) {
            close_file(&file->content);
            return NULL;
        }
    }
    return file;
}

int planned_file_finish(struct planned_file *file, struct error *err)
{
    size_t memory = file->share.arena.bytes + byte_plan_memory(&file->plan);
    struct hasher hasher;

    hasher_init(&hasher);
    hasher_add_text(&hasher, "plan");
    hasher_add(&hasher, &file->share.origin, sizeof file->share.origin);
    byte_plan_hash(&file->plan, &hasher);
    file->content.identity = hasher_finish(&hasher);
    file->content.size = file->content.end = file->plan.size;
    if (memory < CHARGE_FROM)
        return 0;
    if (budget_charge(file->budget, memory, CONTENT_BUDGET_WAIT_MS, err) < 0)
        return -1;
    file->charged = memory;
    return 0;
}
