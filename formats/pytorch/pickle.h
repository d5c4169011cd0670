/* Python's pickles, protocols 2 to 5, read as data.
 *
 * 1. Nothing is imported or called. A global is its name, and a call is a record of what would have
 *    been called with what.
 * 2. Reading does not recurse, and takes time and memory in proportion to the input.
 * 3. One value may stand in many places, even inside itself. Whoever follows values to any depth
 *    must bound the depth and the work, as tensors.h does.
 *
 * A malformed pickle is ERROR_BAD_FORMAT, and one past LIMIT_PICKLE or LIMIT_PICKLE_VALUES is
 * ERROR_TOO_LARGE. */
#ifndef FORMATS_PYTORCH_PICKLE_H
#define FORMATS_PYTORCH_PICKLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/tensor.h"

enum pickle_kind {
    PICKLE_NONE,
    PICKLE_BOOL,       /* `integer` is 0 or 1. */
    PICKLE_INT,        /* `integer` */
    PICKLE_BIG_INT,    /* Past 64 bits: `count` bytes at `text`, lowest first, two's complement. */
    PICKLE_FLOAT,      /* `real` */
    PICKLE_TEXT,       /* `count` bytes at `text`, and a NUL. Not checked for UTF-8. */
    PICKLE_BYTES,      /* The same, for bytes and bytearray. */
    PICKLE_GLOBAL,     /* `text` is "module.name". */
    PICKLE_TUPLE,      /* `count` values at `items`. */
    PICKLE_LIST,       /* The same. */
    PICKLE_SET,        /* The same. */
    PICKLE_DICT,       /* The same, keys and values in turn: `count` is twice the pairs. */
    PICKLE_OBJECT,     /* `object` */
    PICKLE_PERSISTENT, /* A persistent id, which is items[0]. */
};

struct pickle_value {
    enum pickle_kind kind;
    uint32_t number; /* Its own among the pickle's values, below value_count. */
    uint32_t count;
    uint32_t capacity; /* The reader's. */
    union {
        int64_t integer;
        double real;
        const char *text;
        const struct pickle_value **items;
        struct pickle_object *object;
    };
};

/* The result of a call, or an instance of a class. */
struct pickle_object {
    const struct pickle_value *callable;
    const struct pickle_value *arguments; /* A tuple. */
    const struct pickle_value *keywords;  /* A dict. This and the rest may be NULL. */
    const struct pickle_value *state;     /* For __setstate__, or the attributes. */
    struct pickle_value *dict;            /* The items set in it, as in an OrderedDict. */
    struct pickle_value *list;            /* The items appended to it, as to a deque. */
};

struct pickle {
    const struct pickle_value *root;
    size_t size; /* Bytes up to and including STOP. */
    size_t value_count;
    const struct pickle_value **persistent; /* Every PICKLE_PERSISTENT, in the pickle's order. */
    size_t persistent_count;
};

/* Reads the pickle at the start of `input`, and ignores what follows it. The values live in the
 * arena and borrow nothing from the input. */
int pickle_read(struct bytes input, struct arena *arena, struct pickle *out, struct error *err);

/* Finds where a pickle ends in a stream, and keeps none of it. A zeroed scan is ready. */
struct pickle_scan {
    uint64_t size;    /* Bytes of the pickle so far. */
    uint64_t opcodes; /* Each makes at most one value. */
    bool done;        /* Its STOP has passed. */
    /* The rest is private. */
    uint8_t lines, length_size, length_seen;
    uint64_t length, skip;
};

/* Takes the next bytes. *used of them belong to the pickle: all, unless `done` is now set. Fails on
 * an unknown opcode, and as soon as the pickle is known to pass LIMIT_PICKLE. */
int pickle_scan_push(struct pickle_scan *scan, struct bytes input, size_t *used, struct error *err);

/* Each accessor takes NULL or a value of another kind, and then gives NULL, 0 or false. So calls
 * can be nested, with one check at the end. */

/* The items of a tuple, list or set, of a torch.Size, or of an object that was appended to. */
size_t pickle_length(const struct pickle_value *value);
const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index);

/* The pairs of a dict, or of an object that items were set in, such as an OrderedDict. */
size_t pickle_pair_count(const struct pickle_value *value);
const struct pickle_value *pickle_pair_key(const struct pickle_value *value, size_t index);
const struct pickle_value *pickle_pair_value(const struct pickle_value *value, size_t index);
/* The value under a text key; the last one, as in Python, if the key recurs. It searches all the
 * pairs, so go through a large dict by index. */
const struct pickle_value *pickle_get(const struct pickle_value *value, const char *key);

/* The "module.name" of a global, or of what an object was made by. */
const char *pickle_global(const struct pickle_value *value);
const char *pickle_class(const struct pickle_value *value);
bool pickle_is_a(const struct pickle_value *value, const char *class_name);
const struct pickle_value *pickle_argument(const struct pickle_value *value, size_t index);
const struct pickle_value *pickle_state(const struct pickle_value *value);
/* An attribute of an object, from its __dict__ or its slots. */
const struct pickle_value *pickle_attribute(const struct pickle_value *value, const char *name);

bool pickle_is_none(const struct pickle_value *value);
/* Text that is UTF-8 and holds no NUL. */
const char *pickle_text(const struct pickle_value *value);
/* An integer or a bool. For an enum, pass pickle_argument(value, 0). */
bool pickle_int(const struct pickle_value *value, int64_t *out);
/* The same, if it is not negative. */
bool pickle_u64(const struct pickle_value *value, uint64_t *out);
/* A tuple, list or torch.Size of at most LIMIT_DIMS such numbers. `dims` has room for LIMIT_DIMS,
 * and *out borrows it. */
bool pickle_shape(const struct pickle_value *value, uint64_t *dims, struct shape *out);

#endif
