/* The texts of chosen elements of an XML reply, read with expat. */
#ifndef STORAGE_S3_XML_H
#define STORAGE_S3_XML_H

#include "base/buffer.h"

/* A list of fields ends with a zeroed one. */
struct xml_field {
    const char *path; /* Below the root element, such as "Contents/Key". */
    char *text;       /* Empty if there is no such element, and cut if it does not fit. */
    size_t room;
};

#define XML_FIELD(path, array)                                                                     \
    {                                                                                              \
        path, array, sizeof(array)                                                                 \
    }

typedef int xml_record_fn(void *context, struct error *err);

/* Fills the fields; of a repeated element, the last counts. A document that is malformed or has a
 * DOCTYPE is ERROR_BAD_FORMAT, and the fields then hold what came before the fault. */
int xml_read(struct bytes document, const struct xml_field *fields, struct error *err);
/* The same, but at the end of each element at `record` it calls `each` and empties the fields. */
int xml_read_records(struct bytes document, const struct xml_field *fields, const char *record,
                     xml_record_fn *each, void *context, struct error *err);

#endif
