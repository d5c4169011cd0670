/* The opcodes of a pickle, named as in Python's pickletools, and the form of their arguments. */
#ifndef FORMATS_PYTORCH_PICKLE_OPCODES_H
#define FORMATS_PYTORCH_PICKLE_OPCODES_H

#include <stdint.h>

#include "base/error.h"
#include "base/limits.h"

enum pickle_form {
    PICKLE_FORM_UNKNOWN,
    PICKLE_FORM_FIXED,   /* `size` bytes. */
    PICKLE_FORM_COUNTED, /* A length of `size` bytes, and then that many. */
    PICKLE_FORM_LINES,   /* `size` lines. */
};

/* Those that only protocols 0 and 1 write are left out, except INT, which Python 2 needs. */
/* clang-format off */
#define PICKLE_OPCODES(X)                     \
    X(MARK, '(', FIXED, 0)                    \
    X(STOP, '.', FIXED, 0)                    \
    X(POP, '0', FIXED, 0)                     \
    X(POP_MARK, '1', FIXED, 0)                \
    X(DUP, '2', FIXED, 0)                     \
    X(INT, 'I', LINES, 1)                     \
    X(BININT, 'J', FIXED, 4)                  \
    X(BININT1, 'K', FIXED, 1)                 \
    X(BININT2, 'M', FIXED, 2)                 \
    X(NONE, 'N', FIXED, 0)                    \
    X(BINPERSID, 'Q', FIXED, 0)               \
    X(REDUCE, 'R', FIXED, 0)                  \
    X(BINSTRING, 'T', COUNTED, 4)             \
    X(SHORT_BINSTRING, 'U', COUNTED, 1)       \
    X(BINUNICODE, 'X', COUNTED, 4)            \
    X(APPEND, 'a', FIXED, 0)                  \
    X(BUILD, 'b', FIXED, 0)                   \
    X(GLOBAL, 'c', LINES, 2)                  \
    X(EMPTY_DICT, '}', FIXED, 0)              \
    X(APPENDS, 'e', FIXED, 0)                 \
    X(BINGET, 'h', FIXED, 1)                  \
    X(LONG_BINGET, 'j', FIXED, 4)             \
    X(EMPTY_LIST, ']', FIXED, 0)              \
    X(OBJ, 'o', FIXED, 0)                     \
    X(BINPUT, 'q', FIXED, 1)                  \
    X(LONG_BINPUT, 'r', FIXED, 4)             \
    X(SETITEM, 's', FIXED, 0)                 \
    X(TUPLE, 't', FIXED, 0)                   \
    X(EMPTY_TUPLE, ')', FIXED, 0)             \
    X(SETITEMS, 'u', FIXED, 0)                \
    X(BINFLOAT, 'G', FIXED, 8)                \
    X(PROTO, 0x80, FIXED, 1)                  \
    X(NEWOBJ, 0x81, FIXED, 0)                 \
    X(EXT1, 0x82, FIXED, 1)                   \
    X(EXT2, 0x83, FIXED, 2)                   \
    X(EXT4, 0x84, FIXED, 4)                   \
    X(TUPLE1, 0x85, FIXED, 0)                 \
    X(TUPLE2, 0x86, FIXED, 0)                 \
    X(TUPLE3, 0x87, FIXED, 0)                 \
    X(NEWTRUE, 0x88, FIXED, 0)                \
    X(NEWFALSE, 0x89, FIXED, 0)               \
    X(LONG1, 0x8a, COUNTED, 1)                \
    X(LONG4, 0x8b, COUNTED, 4)                \
    X(BINBYTES, 'B', COUNTED, 4)              \
    X(SHORT_BINBYTES, 'C', COUNTED, 1)        \
    X(SHORT_BINUNICODE, 0x8c, COUNTED, 1)     \
    X(BINUNICODE8, 0x8d, COUNTED, 8)          \
    X(BINBYTES8, 0x8e, COUNTED, 8)            \
    X(EMPTY_SET, 0x8f, FIXED, 0)              \
    X(ADDITEMS, 0x90, FIXED, 0)               \
    X(FROZENSET, 0x91, FIXED, 0)              \
    X(NEWOBJ_EX, 0x92, FIXED, 0)              \
    X(STACK_GLOBAL, 0x93, FIXED, 0)           \
    X(MEMOIZE, 0x94, FIXED, 0)                \
    X(FRAME, 0x95, FIXED, 8)                  \
    X(BYTEARRAY8, 0x96, COUNTED, 8)
/* clang-format on */

#define PICKLE_OPCODE_ENUM(name, code, form, size) OPCODE_##name = (code),
enum pickle_opcode { PICKLE_OPCODES(PICKLE_OPCODE_ENUM) };

struct pickle_syntax {
    enum pickle_form form;
    uint8_t size;
};

/* Fails for a byte that is none of the opcodes above. `position` is for the message. */
int pickle_syntax_of(uint8_t opcode, uint64_t position, struct pickle_syntax *out,
                     struct error *err);

static inline int pickle_refuse_size(struct error *err)
{
    return error_set(err, ERROR_TOO_LARGE,
                     "the pickle is larger than %d bytes; save large arrays as tensors",
                     LIMIT_PICKLE);
}

#endif
