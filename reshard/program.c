#include "reshard/program.h"

#include <string.h>

#include "base/checked.h"
#include "reshard/gather.h"
#include "reshard/transposed_read.h"

struct program {
    const struct expr *expr; /* Anything but a reshape. */
    /* As an input of a concatenation: where it starts in each round, and its bytes there. */
    uint64_t start, run;
    /* Of a part. With no gather, it is slice 0 as that is stored. */
    struct program_source source;
    const struct gather *gather;
    /* Of a concatenation, a stride, and a transpose of more than one part. */
    const struct program *inputs;
    uint64_t round_size; /* Of a stride, the bytes of one run. */
    /* Of a stride: in the input, the bytes from run to run, and those of all runs along the axis.
     */
    uint64_t period, line;
};

struct program_compiler {
    program_slices *list_slices;
    struct arena *arena;
    size_t lanes;
};

static int compile_part(struct program_compiler *compiler, struct program *program,
                        struct error *err)
{
    struct expr_part part = expr_part_at(program->expr, 0);
    const struct tensor *stored = part.stored;
    struct selection whole;
    struct program_storage storage = {0};
    uint32_t order[LIMIT_DIMS];

    program->source.leaf = part.leaf;
    if (compiler->list_slices(part.leaf, compiler->arena, &storage, err) < 0)
        return -1;

    struct gather_spec spec = {
        .whole = stored->shape,
        .dtype = storage.dtype ? storage.dtype : stored->dtype,
        .flags = stored->flags,
        .cast = part.dtype,
        .sources = storage.slices,
        .source_count = storage.count,
        .strides = storage.strides,
    };

    if (tensor_is_opaque(stored) ||
        (program->expr->op == EXPR_STORED && storage.count == 0 && !storage.strides &&
         !storage.dtype && !(stored->flags & TENSOR_WIDE_BF16)))
        return 0;
    if (selection_whole(stored->shape, compiler->arena, &whole, err) < 0)
        return -1;
    spec.wanted = part.selection ? *part.selection : whole;
    if (spec.source_count == 0) {
        spec.sources = &whole;
        spec.source_count = 1;
    }
    if (program->expr->op == EXPR_TRANSPOSE) {
        const uint32_t ndim = stored->shape.ndim;

        for (uint32_t dim = 0; dim < ndim; dim++)
            order[dim] = dim + 2 < ndim ? dim : 2 * ndim - 3 - dim;
        spec.order = order;
    }
    return gather_compile(&spec, compiler->arena, &program->gather, err);
}

static int compile(struct program_compiler *compiler, const struct expr *expr, size_t lane,
                   struct program *program, struct error *err);

static bool is_part(const struct expr *expr)
{
    return expr->op == EXPR_STORED || expr->op == EXPR_SELECT || expr->op == EXPR_CAST;
}

static int compile_move(struct program_compiler *compiler, struct program *program,
                        struct error *err)
{
    const struct expr *expr = program->expr;
    struct program *input = arena_alloc(compiler->arena, 1, sizeof *input, err);

    if (!input)
        return -1;
    program->inputs = input;
    if (expr->op == EXPR_STRIDE && expr->type.bytes > 0) {
        uint64_t rounds = expr_concat_rounds(expr);

        program->round_size = expr->type.bytes / rounds;
        program->line = expr->input->type.bytes / (rounds / expr->groups);
        program->period = (program->line - program->round_size) / (expr->groups - 1);
    }
    return compile(compiler, expr->input, program->source.lane, input, err);
}

static int compile(struct program_compiler *compiler, const struct expr *expr, size_t lane,
                   struct program *program, struct error *err)
{
    program->expr = expr = expr->op == EXPR_RESHAPE ? expr->input : expr;
    program->source.lane = lane;
    if (expr->op == EXPR_CONSTANT)
        return 0;
    if (is_part(expr) || (expr->op == EXPR_TRANSPOSE && is_part(expr->input)))
        return compile_part(compiler, program, err);
    if (expr->op != EXPR_CONCAT)
        return compile_move(compiler, program, err);

    struct program *inputs = arena_alloc(compiler->arena, expr->input_count, sizeof *inputs, err);
    uint64_t rounds = expr_concat_rounds(expr);

    if (!inputs)
        return -1;
    for (size_t i = 0; i < expr->input_count; i++) {
        inputs[i].start = program->round_size;
        inputs[i].run = expr->inputs[i]->type.bytes / rounds;
        program->round_size += inputs[i].run;
        if (compile(compiler, expr->inputs[i], rounds > 1 ? ++compiler->lanes : lane, &inputs[i],
                    err) < 0)
            return -1;
    }
    program->inputs = inputs;
    return 0;
}

int program_compile(const struct expr *expr, program_slices *list_slices, struct arena *arena,
                    const struct program **out, struct error *err)
{
    struct program_compiler compiler = {list_slices, arena, 0};
    struct program *program = arena_alloc(arena, 1, sizeof *program, err);

    if (!program || compile(&compiler, expr, 0, program, err) < 0)
        return -1;
    *out = program;
    return 0;
}

bool program_transposes(const struct program *program)
{
    if (program->expr->op == EXPR_TRANSPOSE || program->expr->op == EXPR_STRIDE)
        return program->expr->op == EXPR_TRANSPOSE || program_transposes(program->inputs);
    for (size_t i = 0; program->inputs && i < program->expr->input_count; i++) {
        if (program_transposes(&program->inputs[i]))
            return true;
    }
    return program->gather && gather_transposes(program->gather);
}

/* Leads a gather's callbacks to the caller's. */
struct program_call {
    program_window *window;
    program_span_visitor *visit;
    void *context;
    struct program_source source;
};

static int open_window(void *context, size_t slice, uint64_t offset, uint64_t reach,
                       struct bytes *out, struct error *err)
{
    struct program_call *call = context;

    call->source.slice = slice;
    return call->window(call->context, call->source, offset, reach, out, err);
}

static int read_part(const struct program *part, uint64_t offset, uint8_t *out, size_t size,
                     struct program_call *call, struct error *err)
{
    call->source = part->source;
    if (part->gather)
        return gather_read(part->gather, offset, out, size, open_window, call, err);
    for (size_t done = 0; done < size;) {
        struct bytes window;

        if (open_window(call, 0, offset + done, size - done, &window, err) < 0)
            return -1;
        window.size = min_u64(window.size, size - done);
        memcpy(out + done, window.data, window.size);
        done += window.size;
    }
    return 0;
}

/* The last input that starts at or before `position` of a round. */
static size_t find_input(const struct program *concat, uint64_t position)
{
    size_t low = 0, high = concat->expr->input_count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        if (concat->inputs[middle].start <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static int read_range(const struct program *program, uint64_t offset, uint8_t *out, size_t size,
                      struct program_call *call, struct error *err);

/* Where a byte of a stride lies in its input. */
static uint64_t stride_source(const struct program *stride, uint64_t offset)
{
    uint64_t round = offset / stride->round_size, groups = stride->expr->groups;

    return round / groups * stride->line + round % groups * stride->period +
           offset % stride->round_size;
}

static int read_stride(const struct program *stride, uint64_t offset, uint8_t *out, size_t size,
                       struct program_call *call, struct error *err)
{
    for (size_t done = 0, step; done < size; done += step) {
        step = min_u64(size - done, stride->round_size - (offset + done) % stride->round_size);
        if (read_range(stride->inputs, stride_source(stride, offset + done), out + done, step, call,
                       err) < 0)
            return -1;
    }
    return 0;
}

struct input_read {
    const struct program *input;
    struct program_call *call;
};

static int read_input(void *context, uint64_t offset, uint8_t *out, size_t size, struct error *err)
{
    const struct input_read *read = context;

    return read_range(read->input, offset, out, size, read->call, err);
}

static int read_range(const struct program *program, uint64_t offset, uint8_t *out, size_t size,
                      struct program_call *call, struct error *err)
{
    const struct expr *expr = program->expr;

    if (size == 0)
        return 0;
    if (expr->op == EXPR_CONSTANT) {
        if (expr->constant)
            memcpy(out, (const uint8_t *)expr->constant + offset, size);
        else
            memset(out, 0, size);
        return 0;
    }
    if (!program->inputs)
        return read_part(program, offset, out, size, call, err);
    if (expr->op == EXPR_STRIDE)
        return read_stride(program, offset, out, size, call, err);
    if (expr->op == EXPR_TRANSPOSE) {
        struct input_read read = {program->inputs, call};

        return transposed_read(&(struct transposed_source){&expr->type, read_input, &read}, offset,
                               out, size, err);
    }

    uint64_t round = offset / program->round_size;
    size_t index = find_input(program, offset % program->round_size);
    uint64_t skip = offset % program->round_size - program->inputs[index].start;

    for (size_t done = 0; done < size; skip = 0) {
        const struct program *input = &program->inputs[index];
        size_t step = min_u64(input->run - skip, size - done);

        if (read_range(input, round * input->run + skip, out + done, step, call, err) < 0)
            return -1;
        done += step;
        if (++index == expr->input_count) {
            index = 0;
            round++;
        }
    }
    return 0;
}

int program_read(const struct program *program, uint64_t offset, void *out, size_t size,
                 program_window *window, void *context, struct error *err)
{
    struct program_call call = {.window = window, .context = context};

    return read_range(program, offset, out, size, &call, err);
}

static void visit_span(void *context, size_t slice, uint64_t start, uint64_t end)
{
    struct program_call *call = context;

    call->source.slice = slice;
    call->visit(call->context, call->source, start, end);
}

/* How many of an input's bytes come before `offset` of its concatenation. */
static uint64_t bytes_before(const struct program *concat, const struct program *input,
                             uint64_t offset)
{
    uint64_t within = max_u64(offset % concat->round_size, input->start) - input->start;

    return offset / concat->round_size * input->run + min_u64(within, input->run);
}

static void visit_range(const struct program *program, uint64_t start, uint64_t end,
                        struct program_call *call)
{
    if (start == end || program->expr->op == EXPR_CONSTANT)
        return;
    if (program->expr->op == EXPR_STRIDE) {
        visit_range(program->inputs, stride_source(program, start),
                    stride_source(program, end - 1) + 1, call);
        return;
    }
    if (program->expr->op == EXPR_TRANSPOSE && program->inputs) {
        uint64_t size = transposed_matrix_size(&program->expr->type);

        visit_range(program->inputs, start - start % size, div_ceil_u64(end, size) * size, call);
        return;
    }
    if (program->expr->op == EXPR_CONCAT) {
        for (size_t i = 0; i < program->expr->input_count; i++) {
            const struct program *input = &program->inputs[i];

            visit_range(input, bytes_before(program, input, start),
                        bytes_before(program, input, end), call);
        }
        return;
    }
    call->source = program->source;
    if (program->gather)
        gather_spans(program->gather, start, end - start, visit_span, call);
    else
        visit_span(call, 0, start, end);
}

void program_spans(const struct program *program, uint64_t offset, uint64_t size,
                   program_span_visitor *visit, void *context)
{
    struct program_call call = {.visit = visit, .context = context};

    visit_range(program, offset, offset + size, &call);
}
