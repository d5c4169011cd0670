#include "checkpoint/plan/compare.h"

#include <string.h>

#include "base/account.h"
#include "base/checked.h"
#include "checkpoint/plan/byte_plan.h"
#include "checkpoint/plan/leaf.h"

enum { HALF_BLOCK = READ_BLOCK_SIZE / 2 };

struct side {
    struct named_expr tensor;
    struct byte_plan plan;
    struct byte_plan_reader reader;
};

static int open_side(const struct view_inputs *inputs, const struct model_tensor *source,
                     struct arena *arena, struct side *side, struct error *err)
{
    const struct expr *whole = inputs_stored_expr(inputs, source, arena, err);

    byte_plan_reader_init(&side->reader, &side->plan, inputs, RANK_NONE);
    side->tensor.name = source->tensor.name;
    side->tensor.expr = leaf_choose_copy(whole, RANK_NONE, arena, err);
    if (!side->tensor.expr || tensor_reader_check(&side->tensor, err) < 0)
        return error_wrap(err, "%s/%s", inputs->version->row.run, inputs->version->row.name);
    return 0;
}

static void close_side(struct side *side)
{
    byte_plan_reader_release(&side->reader);
    byte_plan_release(&side->plan);
}

static int compare_bytes(struct budget *budget, struct side *a, struct side *b, bool *same,
                         struct error *err)
{
    uint64_t size = a->tensor.expr->type.bytes;
    uint8_t *block = NULL;
    int rc = 0;

    if (byte_plan_add_tensor(&a->plan, &a->tensor, 0, size, err) < 0 ||
        byte_plan_add_tensor(&b->plan, &b->tensor, 0, size, err) < 0)
        return -1;
    block = account_take(budget, READ_BLOCK_SIZE, err);
    if (!block)
        return -1;
    *same = true;
    for (uint64_t offset = 0; rc == 0 && *same && offset < size; offset += HALF_BLOCK) {
        size_t step = min_u64(size - offset, HALF_BLOCK);

        if (account_check(err) < 0 ||
            byte_plan_read(&a->reader, offset, block, step, size, err) < 0 ||
            byte_plan_read(&b->reader, offset, block + HALF_BLOCK, step, size, err) < 0)
            rc = -1;
        else
            *same = memcmp(block, block + HALF_BLOCK, step) == 0;
    }
    budget_return(budget, block, READ_BLOCK_SIZE);
    return rc;
}

bool compare_types(const struct tensor *a, const struct tensor *b)
{
    return a->dtype == b->dtype && a->flags == b->flags && a->bytes == b->bytes &&
           shape_equal(a->shape, b->shape);
}

/* Returns whether the digests settle it. */
static bool compare_digests(const struct model_tensor *a, const struct model_tensor *b, bool *same)
{
    /* The unused half of a four-byte BF16 is in its digest. */
    bool wide = (a->tensor.flags | b->tensor.flags) & TENSOR_WIDE_BF16;

    if (!compare_types(&a->tensor, &b->tensor))
        return false;
    *same = digest_equal(&a->content, &b->content);
    return *same || (!wide && a->placement_id != 0 && a->placement_id == b->placement_id);
}

int compare_tensors(const struct view_inputs *a_inputs, const struct model_tensor *a,
                    const struct view_inputs *b_inputs, const struct model_tensor *b, bool *same,
                    struct error *err)
{
    struct side first = {0}, second = {0};
    struct arena arena = {0};
    int rc = -1;

    if (!a->differs && !b->differs && compare_digests(a, b, same))
        return 0;
    if (open_side(a_inputs, a, &arena, &first, err) < 0 ||
        open_side(b_inputs, b, &arena, &second, err) < 0)
        goto out;
    *same = false;
    if (compare_types(&first.tensor.expr->type, &second.tensor.expr->type) &&
        !compare_digests(a, b, same) &&
        compare_bytes(a_inputs->store->budget, &first, &second, same, err) < 0)
        goto out;
    rc = 0;
out:
    close_side(&first);
    close_side(&second);
    arena_release(&arena);
    return rc;
}

int compare_computed(const struct view_inputs *inputs, const struct named_expr *a,
                     const struct named_expr *b, bool *same, struct error *err)
{
    struct side first = {.tensor = *a}, second = {.tensor = *b};
    int rc = 0;

    *same = false;
    byte_plan_reader_init(&first.reader, &first.plan, inputs, RANK_NONE);
    byte_plan_reader_init(&second.reader, &second.plan, inputs, RANK_NONE);
    if (tensor_reader_check(a, err) < 0 || tensor_reader_check(b, err) < 0)
        rc = -1;
    else if (compare_types(&a->expr->type, &b->expr->type))
        rc = compare_bytes(inputs->store->budget, &first, &second, same, err);
    close_side(&first);
    close_side(&second);
    return rc;
}
