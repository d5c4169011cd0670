#include <inttypes.h>

#include "base/checked.h"
#include "base/limits.h"
#include "formats/pytorch/pickle.h"
#include "formats/pytorch/pickle_opcodes.h"

#define SYNTAX_ROW(name, code, form, size) [code] = {PICKLE_FORM_##form, size},
static const struct pickle_syntax SYNTAX[UINT8_MAX + 1] = {PICKLE_OPCODES(SYNTAX_ROW)};

int pickle_syntax_of(uint8_t opcode, uint64_t position, struct pickle_syntax *out,
                     struct error *err)
{
    if (SYNTAX[opcode].form == PICKLE_FORM_UNKNOWN)
        return error_set(err, ERROR_BAD_FORMAT,
                         "byte %" PRIu64 " of the pickle, 0x%02x, is no opcode of protocols 2 to 5",
                         position, opcode);
    *out = SYNTAX[opcode];
    return 0;
}

static int scan_opcode(struct pickle_scan *scan, uint8_t opcode, struct error *err)
{
    struct pickle_syntax syntax;

    if (pickle_syntax_of(opcode, scan->size, &syntax, err) < 0)
        return -1;
    scan->opcodes++;
    scan->done = opcode == OPCODE_STOP;
    scan->skip = syntax.form == PICKLE_FORM_FIXED ? syntax.size : 0;
    scan->lines = syntax.form == PICKLE_FORM_LINES ? syntax.size : 0;
    scan->length_size = syntax.form == PICKLE_FORM_COUNTED ? syntax.size : 0;
    scan->length_seen = 0;
    scan->length = 0;
    return 0;
}

int pickle_scan_push(struct pickle_scan *scan, struct bytes input, size_t *used, struct error *err)
{
    size_t at = 0;

    while (at < input.size && !scan->done) {
        uint8_t byte = input.data[at];
        size_t step = 1;

        if (scan->skip) {
            step = min_u64(scan->skip, input.size - at);
            scan->skip -= step;
        } else if (scan->lines) {
            if (byte == '\n')
                scan->lines--;
        } else if (scan->length_seen < scan->length_size) {
            scan->length |= (uint64_t)byte << (8 * scan->length_seen++);
            if (scan->length_seen == scan->length_size)
                scan->skip = scan->length;
        } else if (scan_opcode(scan, byte, err) < 0) {
            return -1;
        }
        at += step;
        scan->size += step;
        if (scan->size > LIMIT_PICKLE || scan->skip > LIMIT_PICKLE - scan->size)
            return pickle_refuse_size(err);
    }
    *used = at;
    return 0;
}
