/* What the handlers of several resources need. */
#ifndef API_ROUTES_COMMON_H
#define API_ROUTES_COMMON_H

#include "api/http/request.h"
#include "checkpoint/catalog/listing.h"
#include "checkpoint/catalog/version.h"
#include "checkpoint/export/view.h"

/* Reads limit= and after=. */
int route_page(const struct http_request *req, struct page *out, struct error *err);

/* Says which version answered, in Checkpoint-Version and Checkpoint-Id. `id` may be NULL or "". */
int route_name_version(struct http_request *req, const char *name, const char *id,
                       struct error *err);
/* Opens the version that the path and attempt= name, and says which it is.
 * The caller ends *out with version_close. */
int route_open_version(struct http_request *req, struct version **out, struct error *err);

/* Replies with the view as a download, and takes it over, even on failure. `reference` is how the
 * request named the version. A request for the rest of a file needs an ETag if a name in it has
 * ever meant other bytes; with `moving`, every range past the start needs one. */
int route_reply_view(struct http_request *req, struct view *view, const char *reference,
                     bool moving, struct error *err);

/* 200 with {"freed_bytes"}. */
int route_reply_freed(struct http_request *req, uint64_t bytes, struct error *err);

#endif
