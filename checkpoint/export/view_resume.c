/* Whether a download can be continued without its ETag: its names must never have meant other
 * bytes. */
#include <stdio.h>

#include "base/checked.h"
#include "base/log.h"
#include "checkpoint/export/view_parts.h"
#include "storage/index/meanings.h"

/* What an open version serves has a name of its own in meanings.h. It is empty for other views. */
enum { UPLOADED_NAME_SIZE = LIMIT_NAME + LIMIT_PATH + 2 };

static void name_uploaded(const struct view *view, const char *version,
                          char name[UPLOADED_NAME_SIZE])
{
    const struct view_request *request = &view->inputs.request;

    *name = '\0';
    if (request->subject == VIEW_FILE || request->subject == VIEW_FILES_TAR)
        snprintf(name, UPLOADED_NAME_SIZE, "%s/%s", version, request->name ? request->name : "");
}

static struct bytes identity_of(const struct view *view)
{
    return (struct bytes){view->source->identity.bytes, DIGEST_SIZE};
}

int view_check_resumable(struct view *view, const char *reference, struct error *err)
{
    static const char WAY_OUT[] = "download from the start, or send If-Range with the ETag of the "
                                  "first reply";
    const struct version_row *row = &view->inputs.version->row;
    const struct view_request *request = &view->inputs.request;
    const char *layouts = meanings_document_scope(DOCUMENT_LAYOUT);
    char uploaded[UPLOADED_NAME_SIZE];
    const struct {
        const char *what, *scope, *name;
        struct bytes now;
    } names[] = {
        {"version", row->run, reference, {0}},
        {"download", row->run, uploaded, identity_of(view)},
        {"config= version", request->other.run, request->other.reference, {0}},
        {"layout", layouts, request->layout, {0}},
        {"layout", layouts, request->from, {0}},
        {"name map", meanings_document_scope(DOCUMENT_NAME_MAP), request->name_map, {0}},
    };

    if (row->state != VERSION_COMMITTED)
        return error_set_code(err, CODE_MOVING_NAME,
                              "version '%s' is still open, so its files may have changed since the "
                              "download began; %s",
                              row->name, WAY_OUT);
    name_uploaded(view, reference, uploaded);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bool reused = false;

        if (names[i].name && *names[i].name &&
            index_name_was_reused(view->inputs.store->index, names[i].scope, names[i].name,
                                  names[i].now, &reused, err) < 0)
            return -1;
        if (reused)
            return error_set_code(
                err, CODE_MOVING_NAME,
                "the %s '%.300s' has meant other bytes before, so the range could "
                "join two different files; %s",
                names[i].what, names[i].name, WAY_OUT);
    }
    return 0;
}

void view_note_download(struct view *view)
{
    const struct version_row *row = &view->inputs.version->row;
    char name[UPLOADED_NAME_SIZE];
    struct error err;

    /* Readers that take checksums, as a job's ranks do at every save, resume by ETag. */
    if (row->state == VERSION_COMMITTED || view->checked.read)
        return;
    name_uploaded(view, row->name, name);
    /* Reading must work on a full disk. */
    if (index_meaning_note(view->inputs.store->index, row->run, name, identity_of(view), &err) < 0)
        log_message(LOG_WARN, "a download of an open version was not noted: %s", err.message);
}
