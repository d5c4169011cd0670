/* From MindSpore's device matrix and tensor map to a cut.
 *
 * A map value counts device axes from the right. Axes that the map never names hold replicas, and
 * optimizer sharding cuts dimension 0 once more among consecutive replicas. The recorded step is a
 * true stride only for some matrices, so it is read as a flag. */
#include <inttypes.h>

#include "base/checked.h"
#include "layouts/mindspore/strategy_model.h"

#define refuse(err, ...) error_set(err, ERROR_BAD_FORMAT, __VA_ARGS__)
#define LONGEST ((int64_t)1 << 44)

static struct mesh_axis axis_named(struct numbers matrix, int64_t value)
{
    struct mesh_axis axis = {1, 1};

    for (int64_t i = 0; i <= value; i++) {
        axis.stride *= axis.size;
        axis.size = (uint32_t)matrix.values[matrix.count - 1 - (size_t)i];
    }
    return axis;
}

static uint32_t shares_of(const struct strategy_entry *entry, size_t first, size_t count)
{
    uint32_t shares = 1;

    for (size_t i = first; i < first + count; i++)
        shares *= axis_named(entry->dev_matrix, entry->tensor_map.values[i]).size;
    return shares;
}

static uint32_t device_count(struct numbers matrix)
{
    struct mesh_axis first = axis_named(matrix, (int64_t)matrix.count - 1);

    return first.stride * first.size;
}

static uint32_t replica_count(const struct strategy_entry *entry)
{
    return device_count(entry->dev_matrix) / shares_of(entry, 0, entry->tensor_map.count);
}

static uint32_t optimizer_group(const struct strategy_entry *entry)
{
    if (entry->shard_size == 0 || entry->shard_step == 0)
        return 1;
    return entry->shard_size < 0 ? replica_count(entry) : (uint32_t)entry->shard_size;
}

static int check_matrix(struct numbers matrix, struct error *err)
{
    int64_t devices = 1;

    if (matrix.count > LIMIT_MESH_AXES)
        return error_set(err, ERROR_TOO_LARGE, "dev_matrix has more than %d axes", LIMIT_MESH_AXES);
    for (size_t i = 0; i < matrix.count; i++) {
        if (matrix.values[i] < 1)
            return refuse(err, "dev_matrix has an axis of size %" PRId64, matrix.values[i]);
        if (matrix.values[i] > LIMIT_RANKS / devices)
            return error_set(err, ERROR_TOO_LARGE, "dev_matrix has more than %d devices",
                             LIMIT_RANKS);
        devices *= matrix.values[i];
    }
    return 0;
}

static int check_map(const struct strategy_entry *entry, struct error *err)
{
    uint64_t used = 0;

    if (entry->tensor_map.count > LIMIT_DIMS)
        return error_set(err, ERROR_TOO_LARGE, "tensor_map has more than %d entries", LIMIT_DIMS);
    for (size_t i = 0; i < entry->tensor_map.count; i++) {
        int64_t value = entry->tensor_map.values[i];

        if (value < -1 || value >= (int64_t)entry->dev_matrix.count)
            return refuse(err, "tensor_map names axis %" PRId64 ", but dev_matrix has %zu", value,
                          entry->dev_matrix.count);
        if (value < 0 || axis_named(entry->dev_matrix, value).size == 1)
            continue;
        if (used >> value & 1)
            return refuse(err, "tensor_map names axis %" PRId64 " twice", value);
        used |= (uint64_t)1 << value;
    }
    for (size_t i = 0; i < entry->shape.count; i++)
        if (entry->shape.values[i] < 0)
            return refuse(err, "tensor_shape has a negative length");
    return 0;
}

static size_t first_group(struct numbers nesting, const struct strategy_entry *entry)
{
    return nesting.count > 0 ? (size_t)nesting.values[0] : min_u64(entry->tensor_map.count, 1);
}

/* Training lists the rows of each share of dimension 0. merge_sliced_parameter lists those of each
 * slice, which repeats them when other dimensions are cut too. */
static int check_manual_split(const struct strategy_entry *entry, struct error *err)
{
    struct numbers rows = entry->split_rows;
    uint32_t shares = shares_of(entry, 0, first_group(entry->nesting, entry));

    if (rows.count == 0)
        return 0;
    if (rows.count != shares && rows.count != shares_of(entry, 0, entry->tensor_map.count))
        return refuse(
            err, "param_split_shape has %zu entries, but tensor_map cuts dimension 0 into %" PRIu32,
            rows.count, shares);
    for (size_t i = 0; i < rows.count; i++) {
        int64_t count = rows.values[i];

        if (count < 0 || count > LONGEST || count % optimizer_group(entry) != 0)
            return refuse(err,
                          "param_split_shape has %" PRId64
                          " rows in a share, which is negative, too large or no multiple of the "
                          "optimizer group",
                          count);
        if (count != rows.values[i - i % (rows.count / shares)])
            return refuse(err,
                          "param_split_shape gives unequal rows to slices that lie side by side");
    }
    return 0;
}

static int read_manual_split(struct numbers rows, struct arena *arena, struct dim_split *dim,
                             struct error *err)
{
    uint64_t *lengths = arena_alloc(arena, dim->share_count, sizeof *lengths, err);

    if (!lengths)
        return -1;
    for (size_t i = 0; i < dim->share_count; i++)
        lengths[i] = (uint64_t)rows.values[i * (rows.count / dim->share_count)];
    dim->manual = (struct lengths){dim->share_count, lengths};
    return 0;
}

int strategy_entry_check(const struct strategy_entry *entry, uint32_t *devices, struct error *err)
{
    int64_t size = entry->shard_size;

    if (check_matrix(entry->dev_matrix, err) < 0 || check_map(entry, err) < 0)
        return -1;
    if (entry->shard_step < INT32_MIN || entry->shard_step > INT32_MAX || size < -1 ||
        size > INT32_MAX)
        return refuse(err, "opt_weight_shard_step or opt_weight_shard_size is out of range");
    if (size > 0 && entry->shard_step != 0 && replica_count(entry) % size != 0)
        return refuse(err,
                      "opt_weight_shard_size is %" PRId64 ", which does not divide the %" PRIu32
                      " replicas of a slice",
                      size, replica_count(entry));
    if (entry->field < 0 || entry->field > LIMIT_PARTS)
        return refuse(err, "field must lie between 0 and %d", LIMIT_PARTS);
    if (entry->field > 0 && entry->split_rows.count == 0 && optimizer_group(entry) > 1)
        return refuse(err, "it has both field bands and optimizer sharding, an order of rows that "
                           "MindSpore does not define; save without one of them");
    *devices = device_count(entry->dev_matrix);
    return check_manual_split(entry, err);
}

/* Returns how many axes hold replicas. */
static size_t list_replica_axes(const struct strategy_entry *entry, struct mesh_axis *out)
{
    size_t count = 0;

    for (int64_t value = (int64_t)entry->dev_matrix.count - 1; value >= 0; value--) {
        bool named = false;

        for (size_t i = 0; i < entry->tensor_map.count; i++)
            named = named || entry->tensor_map.values[i] == value;
        if (!named)
            out[count++] = axis_named(entry->dev_matrix, value);
    }
    return count;
}

/* MindSpore merges field bands in plain rank order, whatever the map says. */
static struct split_rule field_cut(const struct strategy_entry *entry, struct dim_split *dim,
                                   struct mesh_axis *axis)
{
    *axis = (struct mesh_axis){1, device_count(entry->dev_matrix)};
    *dim = DIM_SPLIT_WHOLE;
    dim->axes = (struct mesh_axes){1, axis};
    dim->share_count = axis->size;
    dim->bands = (uint32_t)entry->field;
    return (struct split_rule){1, dim};
}

int strategy_entry_split(const struct strategy_entry *entry, struct numbers nesting, bool optimized,
                         struct arena *arena, struct split_rule *out, struct error *err)
{
    const struct numbers map = entry->tensor_map;
    size_t ndim = nesting.count > 0 ? nesting.count : map.count, next = 0;
    struct dim_split *dims = arena_alloc(arena, max_u64(ndim, 1), sizeof *dims, err);
    struct mesh_axis *axes =
        arena_alloc(arena, map.count + entry->dev_matrix.count + 1, sizeof *axes, err);

    if (!dims || !axes)
        return -1;
    if (entry->field > 0 && entry->split_rows.count == 0) {
        *out = field_cut(entry, dims, axes);
        return 0;
    }
    for (size_t i = 0; i < map.count; i++)
        axes[i] = axis_named(entry->dev_matrix, map.values[i]);
    for (size_t i = 0; i < ndim; i++) {
        dims[i] = DIM_SPLIT_WHOLE;
        dims[i].axes.count = nesting.count > 0 ? (size_t)nesting.values[i] : 1;
        dims[i].axes.axes = axes + next;
        dims[i].share_count = mesh_axes_size(dims[i].axes);
        next += dims[i].axes.count;
    }
    dims[0].subshare_count = optimized ? optimizer_group(entry) : 1;
    dims[0].replica_axes = (struct mesh_axes){list_replica_axes(entry, axes + next), axes + next};
    if (ndim > 0 && entry->split_rows.count > 0 &&
        read_manual_split(entry->split_rows, arena, dims, err) < 0)
        return -1;
    *out = (struct split_rule){(uint32_t)ndim, dims};
    return 0;
}

/* An expanded map has an entry for each axis of a nested one, and does not say which belong
 * together. All but the last of a group have a dimension exactly as long as their axis. */
struct expansion {
    const struct strategy_entry *entry;
    struct shape shape;
    bool is_piece, optimized;
};

static bool group_fits(const struct expansion *e, size_t first, size_t count, uint32_t dim)
{
    const struct strategy_entry *entry = e->entry;
    const bool has_shape = entry->shape.count == entry->tensor_map.count;
    uint64_t shares = shares_of(entry, first, count), length = 1, whole = e->shape.dims[dim];

    for (size_t i = first; i < first + count; i++) {
        uint64_t recorded = has_shape ? (uint64_t)entry->shape.values[i] : 1;

        if (count > 1 && entry->tensor_map.values[i] < 0)
            return false;
        if (has_shape && i + 1 < first + count && recorded != shares_of(entry, i, 1))
            return false;
        if (!checked_mul(length, recorded, &length))
            return false;
    }
    shares *= dim == 0 && e->optimized ? optimizer_group(entry) : 1;
    if (e->is_piece && !checked_mul(whole, shares, &whole))
        return false;
    return has_shape ? whole == length : whole % shares == 0;
}

/* ways[i][d] counts, up to 2, the groupings of the entries from i on into the dimensions from d. */
static void count_ways(const struct expansion *e, uint8_t ways[][LIMIT_DIMS + 1])
{
    const size_t total = e->entry->tensor_map.count;

    ways[total][e->shape.ndim] = 1;
    for (size_t first = total; first-- > 0;)
        for (uint32_t dim = 0; dim < e->shape.ndim; dim++)
            for (size_t end = first + 1; end <= total; end++)
                if (ways[end][dim + 1] > 0 && group_fits(e, first, end - first, dim))
                    ways[first][dim] = (uint8_t)min_u64(ways[first][dim] + ways[end][dim + 1], 2);
}

int strategy_entry_nest(const struct strategy_entry *entry, struct shape shape, bool is_piece,
                        bool optimized, struct arena *arena, struct numbers *out, struct error *err)
{
    size_t ndim = entry->nesting.count > 0 ? entry->nesting.count : entry->tensor_map.count;
    char text[SHAPE_TEXT_SIZE];

    *out = entry->nesting;
    if (ndim == shape.ndim || ndim == 0 || shape.ndim == 0)
        return 0;

    const struct expansion e = {entry, shape, is_piece, optimized};
    uint8_t ways[LIMIT_DIMS + 1][LIMIT_DIMS + 1] = {{0}};
    int64_t *counts = arena_alloc(arena, shape.ndim, sizeof *counts, err);

    if (!counts)
        return -1;
    if (entry->nesting.count == 0 && entry->split_rows.count == 0)
        count_ways(&e, ways);
    if (ways[0][0] != 1)
        return error_set(err, ERROR_IMPOSSIBLE,
                         "its tensor_map has %zu entries for the shape %s; %s", ndim,
                         shape_text(shape, text),
                         ways[0][0] == 0 ? "check that the strategy is this model's"
                                         : "they can be nested in several ways, so give the "
                                           "strategy as protobuf from MindSpore 2.6 or later");
    for (size_t dim = 0, first = 0; dim < shape.ndim; dim++) {
        size_t count = 1;

        while (ways[first + count][dim + 1] == 0 || !group_fits(&e, first, count, (uint32_t)dim))
            count++;
        counts[dim] = (int64_t)count;
        first += count;
    }
    *out = (struct numbers){shape.ndim, counts};
    return 0;
}
