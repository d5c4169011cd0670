#include "storage/s3/xml.h"

#include <expat.h>
#include <limits.h>
#include <string.h>

#include "base/checked.h"

struct xml_reader {
    XML_Parser parser;
    const struct xml_field *fields;
    const char *record;
    xml_record_fn *each;
    void *context;
    struct buffer path; /* Each open element's name and a slash before it, from the root on. */
    struct error *err;
    bool failed; /* A handler set `err`. Expat may call others before it stops. */
};

static void stop(struct xml_reader *reader)
{
    reader->failed = true;
    XML_StopParser(reader->parser, XML_FALSE);
}

static bool is_at(const struct xml_reader *reader, const char *path)
{
    const char *below_root = reader->failed ? NULL : strchr(buffer_text(&reader->path) + 1, '/');

    return below_root && strcmp(below_root + 1, path) == 0;
}

static void empty_fields(const struct xml_field *fields)
{
    for (; fields->path; fields++)
        fields->text[0] = 0;
}

static void open_element(void *context, const char *name, const char **attributes)
{
    struct xml_reader *reader = context;

    (void)attributes;
    if (!reader->failed && buffer_printf(&reader->path, reader->err, "/%s", name) < 0)
        stop(reader);
    for (const struct xml_field *field = reader->fields; field->path; field++) {
        if (is_at(reader, field->path))
            field->text[0] = 0;
    }
}

static void take_text(void *context, const char *text, int size)
{
    const struct xml_reader *reader = context;

    for (const struct xml_field *field = reader->fields; field->path; field++) {
        if (is_at(reader, field->path))
            strncat(field->text, text,
                    min_u64((size_t)size, field->room - 1 - strlen(field->text)));
    }
}

static void close_element(void *context, const char *name)
{
    struct xml_reader *reader = context;

    if (reader->failed)
        return;
    if (reader->record && is_at(reader, reader->record)) {
        if (reader->each(reader->context, reader->err) < 0)
            stop(reader);
        empty_fields(reader->fields);
    }
    reader->path.size -= 1 + strlen(name);
    reader->path.data[reader->path.size] = 0;
}

/* No store sends one, and its entities could make a small reply large. */
static void refuse_doctype(void *context, const char *name, const char *system_id,
                           const char *public_id, int has_subset)
{
    struct xml_reader *reader = context;

    (void)name;
    (void)system_id;
    (void)public_id;
    (void)has_subset;
    (void)error_set(reader->err, ERROR_BAD_FORMAT, "the XML has a DOCTYPE");
    stop(reader);
}

int xml_read_records(struct bytes document, const struct xml_field *fields, const char *record,
                     xml_record_fn *each, void *context, struct error *err)
{
    struct xml_reader reader = {XML_ParserCreate(NULL), fields, record, each, context, .err = err};
    enum XML_Error fault;

    empty_fields(fields);
    if (!reader.parser)
        return error_no_memory(err);
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, open_element, close_element);
    XML_SetCharacterDataHandler(reader.parser, take_text);
    XML_SetStartDoctypeDeclHandler(reader.parser, refuse_doctype);
    XML_Parse(reader.parser, (const char *)document.data, (int)min_u64(document.size, INT_MAX), 1);
    fault = XML_GetErrorCode(reader.parser);
    XML_ParserFree(reader.parser);
    buffer_release(&reader.path);
    if (reader.failed)
        return -1;
    if (fault == XML_ERROR_NO_MEMORY)
        return error_no_memory(err);
    if (fault != XML_ERROR_NONE)
        return error_set(err, ERROR_BAD_FORMAT, "the XML is malformed: %s", XML_ErrorString(fault));
    return 0;
}

int xml_read(struct bytes document, const struct xml_field *fields, struct error *err)
{
    return xml_read_records(document, fields, NULL, NULL, NULL, err);
}
