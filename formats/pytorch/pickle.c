#include "formats/pytorch/pickle.h"

#include <endian.h>
#include <string.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/mem.h"
#include "base/text.h"
#include "formats/pytorch/pickle_opcodes.h"

/* A global is copied from two texts that the memo can supply again and again. */
enum { GLOBAL_NAME_SIZE = 512 };

struct value_list {
    struct pickle_value **items;
    size_t count, capacity;
};

/* Python's pickle machine, without the parts that run code. */
struct machine {
    struct bytes input;
    size_t position;
    size_t opcode_position;
    struct arena *arena;
    struct value_list stack;
    struct value_list memo; /* With NULL for a place that was never set. */
    size_t memo_used;
    size_t *marks; /* Heights of the stack. */
    size_t mark_count, mark_capacity;
    struct pickle_value *small[UINT8_MAX + 1]; /* Shapes are mostly these integers. */
    struct pickle pickle;
    size_t persistent_capacity;
    struct error *err;
};

static void record_malformed(const struct machine *m, const char *what)
{
    error_record(m->err, error_code_of(ERROR_BAD_FORMAT), "the pickle %s at byte %zu", what,
                 m->opcode_position);
}

#define malformed(m, what) (record_malformed(m, what), error_failure())

static int take(struct machine *m, uint64_t count, struct bytes *out)
{
    if (count > LIMIT_PICKLE - m->position)
        return pickle_refuse_size(m->err);
    if (count > m->input.size - m->position)
        return malformed(m, "is cut short");
    *out = (struct bytes){m->input.data + m->position, count};
    m->position += count;
    return 0;
}

/* At most eight bytes, lowest first. */
static uint64_t unsigned_of(struct bytes bytes)
{
    uint64_t value = 0;

    for (size_t i = 0; i < bytes.size; i++)
        value |= (uint64_t)bytes.data[i] << (8 * i);
    return value;
}

static int take_argument(struct machine *m, struct pickle_syntax syntax, struct bytes *out)
{
    size_t end = m->position;

    if (syntax.form != PICKLE_FORM_LINES) {
        if (take(m, syntax.size, out) < 0)
            return -1;
        return syntax.form == PICKLE_FORM_COUNTED ? take(m, unsigned_of(*out), out) : 0;
    }
    for (unsigned line = 0; line < syntax.size; line++) {
        const uint8_t *found = memchr(m->input.data + end, '\n', m->input.size - end);

        if (!found)
            return malformed(m, "is cut short");
        end = (size_t)(found - m->input.data) + 1;
    }
    if (take(m, end - m->position, out) < 0)
        return -1;
    out->size--;
    return 0;
}

static int too_many(const struct machine *m)
{
    return error_set(m->err, ERROR_TOO_LARGE,
                     "the pickle holds more than %d values; save long lists as tensors",
                     LIMIT_PICKLE_VALUES);
}

static struct pickle_value *make(struct machine *m, enum pickle_kind kind)
{
    struct pickle_value *value = NULL;

    if (m->pickle.value_count == LIMIT_PICKLE_VALUES) {
        too_many(m);
        return NULL;
    }
    value = arena_alloc(m->arena, 1, sizeof *value, m->err);
    if (value) {
        value->kind = kind;
        value->number = (uint32_t)m->pickle.value_count++;
    }
    return value;
}

/* NULL stands for a failure that is already recorded. */
static int push(struct machine *m, struct pickle_value *value)
{
    struct value_list *stack = &m->stack;

    if (!value)
        return -1;
    if (stack->count == LIMIT_PICKLE_VALUES)
        return too_many(m);
    if (stack->count == stack->capacity &&
        mem_reserve(&stack->items, &stack->capacity, stack->count + 1, sizeof(void *), m->err) < 0)
        return -1;
    stack->items[stack->count++] = value;
    return 0;
}

static size_t above_mark(const struct machine *m)
{
    return m->stack.count - (m->mark_count ? m->marks[m->mark_count - 1] : 0);
}

/* The topmost values, which stay on the stack. */
static struct pickle_value **peek(const struct machine *m, size_t count)
{
    if (above_mark(m) >= count)
        return m->stack.items + (m->stack.count - count);
    record_malformed(m, "uses a value that it has not made");
    return NULL;
}

/* The same, taken off. They can be read until the next push. */
static struct pickle_value **pop(struct machine *m, size_t count)
{
    struct pickle_value **values = peek(m, count);

    if (values)
        m->stack.count -= count;
    return values;
}

static int push_mark(struct machine *m)
{
    if (m->mark_count == LIMIT_PICKLE_VALUES)
        return too_many(m);
    if (mem_reserve(&m->marks, &m->mark_capacity, m->mark_count + 1, sizeof *m->marks, m->err) < 0)
        return -1;
    m->marks[m->mark_count++] = m->stack.count;
    return 0;
}

/* Ends the last mark, and counts the values above it. */
static int pop_mark(struct machine *m, size_t *count)
{
    if (!m->mark_count)
        return malformed(m, "uses a mark that it has not set");
    *count = above_mark(m);
    m->mark_count--;
    return 0;
}

static struct pickle_value *make_integer(struct machine *m, enum pickle_kind kind, int64_t integer)
{
    bool small = kind == PICKLE_INT && integer >= 0 && integer <= UINT8_MAX;
    struct pickle_value *value = small && m->small[integer] ? m->small[integer] : make(m, kind);

    if (value)
        value->integer = integer;
    if (small)
        m->small[integer] = value;
    return value;
}

static struct pickle_value *make_text(struct machine *m, enum pickle_kind kind, struct bytes bytes)
{
    struct pickle_value *value = make(m, kind);

    if (!value)
        return NULL;
    value->count = (uint32_t)bytes.size;
    value->text = arena_copy(m->arena, bytes.data, bytes.size, m->err);
    return value->text ? value : NULL;
}

static struct pickle_value *make_signed(struct machine *m, struct bytes bytes)
{
    uint64_t bits = 0;

    if (bytes.size > sizeof bits)
        return make_text(m, PICKLE_BIG_INT, bytes);
    bits = unsigned_of(bytes);
    if (bytes.size && bytes.size < sizeof bits && bytes.data[bytes.size - 1] & 0x80)
        bits |= UINT64_MAX << (8 * bytes.size);
    return make_integer(m, PICKLE_INT, (int64_t)bits);
}

static int push_decimal(struct machine *m, struct bytes line)
{
    size_t minus = line.size && line.data[0] == '-';
    uint64_t digits = 0;

    if (!text_parse_u64((const char *)line.data + minus, line.size - minus, &digits) ||
        digits > (uint64_t)INT64_MAX + minus)
        return malformed(m, "has a malformed integer");
    return push(m, make_integer(m, PICKLE_INT, (int64_t)(minus ? 0 - digits : digits)));
}

static int push_float(struct machine *m, struct bytes bytes)
{
    struct pickle_value *value = make(m, PICKLE_FLOAT);
    uint64_t bits = be64toh(unsigned_of(bytes));

    if (value)
        memcpy(&value->real, &bits, sizeof bits);
    return push(m, value);
}

static int push_global(struct machine *m, struct bytes module, struct bytes name)
{
    uint8_t text[GLOBAL_NAME_SIZE];
    size_t size = module.size + 1 + name.size;

    if (size > sizeof text)
        return malformed(m, "names a global of more than 512 bytes");
    memcpy(text, module.data, module.size);
    text[module.size] = '.';
    memcpy(text + module.size + 1, name.data, name.size);
    if (memchr(text, 0, size) || !text_is_utf8(text, size))
        return malformed(m, "names a global that is no text");
    return push(m, make_text(m, PICKLE_GLOBAL, (struct bytes){text, size}));
}

static int push_line_global(struct machine *m, struct bytes lines)
{
    size_t first = 0;

    while (lines.data[first] != '\n')
        first++;
    return push_global(m, (struct bytes){lines.data, first},
                       (struct bytes){lines.data + first + 1, lines.size - first - 1});
}

static int push_stack_global(struct machine *m)
{
    struct pickle_value **parts = pop(m, 2);

    if (!parts)
        return -1;
    if (parts[0]->kind != PICKLE_TEXT || parts[1]->kind != PICKLE_TEXT)
        return malformed(m, "names a global that is no text");
    return push_global(m, (struct bytes){(const uint8_t *)parts[0]->text, parts[0]->count},
                       (struct bytes){(const uint8_t *)parts[1]->text, parts[1]->count});
}

/* Moves the topmost values to the end of a container. */
static int move_into(struct machine *m, struct pickle_value *container, size_t count)
{
    struct pickle_value **values = container ? pop(m, count) : NULL;
    size_t needed = 0;

    if (!values)
        return -1;
    if (!count)
        return 0;
    needed = container->count + count;
    if (needed > container->capacity) {
        /* Most containers are filled once, so the first size is exact. */
        size_t capacity = max_u64(needed, 2 * (size_t)container->capacity);
        const struct pickle_value **items = arena_alloc(m->arena, capacity, sizeof(void *), m->err);

        if (!items)
            return -1;
        if (container->count)
            memcpy(items, container->items, container->count * sizeof(void *));
        container->items = items;
        container->capacity = (uint32_t)capacity;
    }
    memcpy(container->items + container->count, values, count * sizeof(void *));
    container->count = (uint32_t)needed;
    return 0;
}

static int gather(struct machine *m, enum pickle_kind kind, size_t count)
{
    struct pickle_value *container = make(m, kind);

    return move_into(m, container, count) < 0 ? -1 : push(m, container);
}

/* Adds the topmost values to the list, dict or set below them, or to an object that acts as one. */
static int extend(struct machine *m, enum pickle_kind kind, size_t count)
{
    struct pickle_value **values = peek(m, count + 1);
    struct pickle_value *target = values ? values[0] : NULL;

    if (!target)
        return -1;
    if (kind == PICKLE_DICT && count % 2)
        return malformed(m, "has a key without a value");
    if (target->kind == PICKLE_OBJECT) {
        struct pickle_value **own =
            kind == PICKLE_DICT ? &target->object->dict : &target->object->list;

        if (!*own)
            *own = make(m, kind);
        return move_into(m, *own, count);
    }
    if (target->kind != kind)
        return malformed(m, "adds items to a value that takes none");
    return move_into(m, target, count);
}

/* The callable, its arguments and, if `count` is 3, its keywords are the topmost values. */
static int push_object(struct machine *m, size_t count)
{
    struct pickle_value **parts = pop(m, count);
    struct pickle_value *value = parts ? make(m, PICKLE_OBJECT) : NULL;

    if (!value)
        return -1;
    if (parts[1]->kind != PICKLE_TUPLE || (count == 3 && parts[2]->kind != PICKLE_DICT))
        return malformed(m, "has a call with malformed arguments");
    value->object = arena_alloc(m->arena, 1, sizeof *value->object, m->err);
    if (!value->object)
        return -1;
    value->object->callable = parts[0];
    value->object->arguments = parts[1];
    value->object->keywords = count == 3 ? parts[2] : NULL;
    return push(m, value);
}

static int set_state(struct machine *m)
{
    struct pickle_value **parts = peek(m, 2);

    if (!parts)
        return -1;
    /* Python would merge a second state into the first, and no pickler writes one. */
    if (parts[0]->kind != PICKLE_OBJECT || parts[0]->object->state)
        return malformed(m, "gives state to a value that takes none");
    parts[0]->object->state = parts[1];
    m->stack.count--;
    return 0;
}

static int push_persistent(struct machine *m)
{
    struct pickle *pickle = &m->pickle;

    if (gather(m, PICKLE_PERSISTENT, 1) < 0 ||
        arena_reserve(m->arena, &pickle->persistent, &m->persistent_capacity,
                      pickle->persistent_count + 1, sizeof(void *), m->err) < 0)
        return -1;
    pickle->persistent[pickle->persistent_count++] = m->stack.items[m->stack.count - 1];
    return 0;
}

static int memo_put(struct machine *m, uint64_t index)
{
    struct value_list *memo = &m->memo;
    struct pickle_value **top = peek(m, 1);

    if (!top)
        return -1;
    /* Picklers number their memo in order, so this keeps it as small as the input. */
    if (index > m->position + UINT8_MAX)
        return malformed(m, "skips far ahead in its memo");
    if (index >= LIMIT_PICKLE_VALUES)
        return too_many(m);
    if (mem_reserve(&memo->items, &memo->capacity, index + 1, sizeof(void *), m->err) < 0)
        return -1;
    while (memo->count <= index)
        memo->items[memo->count++] = NULL;
    m->memo_used += !memo->items[index];
    memo->items[index] = *top;
    return 0;
}

static int memo_get(struct machine *m, uint64_t index)
{
    if (index >= m->memo.count || !m->memo.items[index])
        return malformed(m, "recalls a value that it has not kept");
    return push(m, m->memo.items[index]);
}

/* The opcodes that take everything above the last mark. */
static int run_marked(struct machine *m, enum pickle_opcode opcode)
{
    size_t count = 0;

    if (pop_mark(m, &count) < 0)
        return -1;
    switch (opcode) {
    case OPCODE_TUPLE:
        return gather(m, PICKLE_TUPLE, count);
    case OPCODE_FROZENSET:
        return gather(m, PICKLE_SET, count);
    case OPCODE_APPENDS:
        return extend(m, PICKLE_LIST, count);
    case OPCODE_SETITEMS:
        return extend(m, PICKLE_DICT, count);
    case OPCODE_ADDITEMS:
        return extend(m, PICKLE_SET, count);
    case OPCODE_OBJ:
        if (!count)
            return malformed(m, "has an instance without a class");
        return gather(m, PICKLE_TUPLE, count - 1) < 0 ? -1 : push_object(m, 2);
    default:
        m->stack.count -= count;
        return 0;
    }
}

static int run(struct machine *m, enum pickle_opcode opcode, struct bytes argument)
{
    struct pickle_value **top = NULL;

    switch (opcode) {
    case OPCODE_PROTO:
        return unsigned_of(argument) > 5 ? malformed(m, "states a protocol after 5") : 0;
    case OPCODE_FRAME:
        return 0;
    case OPCODE_STOP:
        top = pop(m, 1);
        m->pickle.root = top ? *top : NULL;
        return top ? 0 : -1;
    case OPCODE_MARK:
        return push_mark(m);
    case OPCODE_POP:
        if (m->mark_count && !above_mark(m))
            return run_marked(m, OPCODE_POP_MARK);
        return pop(m, 1) ? 0 : -1;
    case OPCODE_DUP:
        top = peek(m, 1);
        return top ? push(m, *top) : -1;
    case OPCODE_NONE:
        return push(m, make(m, PICKLE_NONE));
    case OPCODE_NEWTRUE:
    case OPCODE_NEWFALSE:
        return push(m, make_integer(m, PICKLE_BOOL, opcode == OPCODE_NEWTRUE));
    case OPCODE_INT:
        return push_decimal(m, argument);
    case OPCODE_BININT1:
    case OPCODE_BININT2:
        return push(m, make_integer(m, PICKLE_INT, (int64_t)unsigned_of(argument)));
    case OPCODE_BININT:
    case OPCODE_LONG1:
    case OPCODE_LONG4:
        return push(m, make_signed(m, argument));
    case OPCODE_BINFLOAT:
        return push_float(m, argument);
    case OPCODE_BINSTRING: /* Python 2's str, which torch.load decodes as UTF-8. */
    case OPCODE_SHORT_BINSTRING:
    case OPCODE_BINUNICODE:
    case OPCODE_SHORT_BINUNICODE:
    case OPCODE_BINUNICODE8:
        return push(m, make_text(m, PICKLE_TEXT, argument));
    case OPCODE_BINBYTES:
    case OPCODE_SHORT_BINBYTES:
    case OPCODE_BINBYTES8:
    case OPCODE_BYTEARRAY8:
        return push(m, make_text(m, PICKLE_BYTES, argument));
    case OPCODE_GLOBAL:
        return push_line_global(m, argument);
    case OPCODE_STACK_GLOBAL:
        return push_stack_global(m);
    case OPCODE_EXT1: /* A global known by a number, which only its writer can look up. */
    case OPCODE_EXT2:
    case OPCODE_EXT4:
        return push(m, make_text(m, PICKLE_GLOBAL, (struct bytes){(const uint8_t *)"?.?", 3}));
    case OPCODE_EMPTY_TUPLE:
        return push(m, make(m, PICKLE_TUPLE));
    case OPCODE_EMPTY_LIST:
        return push(m, make(m, PICKLE_LIST));
    case OPCODE_EMPTY_DICT:
        return push(m, make(m, PICKLE_DICT));
    case OPCODE_EMPTY_SET:
        return push(m, make(m, PICKLE_SET));
    case OPCODE_TUPLE1:
    case OPCODE_TUPLE2:
    case OPCODE_TUPLE3:
        return gather(m, PICKLE_TUPLE, (size_t)(opcode - OPCODE_TUPLE1) + 1);
    case OPCODE_APPEND:
        return extend(m, PICKLE_LIST, 1);
    case OPCODE_SETITEM:
        return extend(m, PICKLE_DICT, 2);
    case OPCODE_REDUCE:
    case OPCODE_NEWOBJ:
        return push_object(m, 2);
    case OPCODE_NEWOBJ_EX:
        return push_object(m, 3);
    case OPCODE_BUILD:
        return set_state(m);
    case OPCODE_BINPERSID:
        return push_persistent(m);
    case OPCODE_BINPUT:
    case OPCODE_LONG_BINPUT:
        return memo_put(m, unsigned_of(argument));
    case OPCODE_MEMOIZE:
        return memo_put(m, m->memo_used);
    case OPCODE_BINGET:
    case OPCODE_LONG_BINGET:
        return memo_get(m, unsigned_of(argument));
    case OPCODE_POP_MARK:
    case OPCODE_TUPLE:
    case OPCODE_FROZENSET:
    case OPCODE_APPENDS:
    case OPCODE_SETITEMS:
    case OPCODE_ADDITEMS:
    case OPCODE_OBJ:
        break;
    }
    return run_marked(m, opcode);
}

static int step(struct machine *m)
{
    struct pickle_syntax syntax;
    struct bytes opcode = {0}, argument = {0};

    m->opcode_position = m->position;
    if (take(m, 1, &opcode) < 0 ||
        pickle_syntax_of(opcode.data[0], m->opcode_position, &syntax, m->err) < 0 ||
        take_argument(m, syntax, &argument) < 0)
        return -1;
    return run(m, opcode.data[0], argument);
}

int pickle_read(struct bytes input, struct arena *arena, struct pickle *out, struct error *err)
{
    struct machine m = {.input = input, .arena = arena, .err = err};
    int rc = mem_reserve(&m.stack.items, &m.stack.capacity, 1, sizeof(void *), err);

    while (rc == 0 && !m.pickle.root)
        rc = step(&m);
    mem_free(m.stack.items);
    mem_free(m.memo.items);
    mem_free(m.marks);
    if (rc < 0)
        return -1;
    m.pickle.size = m.position;
    *out = m.pickle;
    return 0;
}
