/* The headers that describe an upload's body. Each parser fails with ERROR_BAD_REQUEST. */
#ifndef API_ROUTES_UPLOAD_HEADERS_H
#define API_ROUTES_UPLOAD_HEADERS_H

#include <stdint.h>

#include "base/digest.h"

/* Content-Digest or Repr-Digest (RFC 9530), as `name` says. It must hold a sha-256, or the client
 * would count on a check that was never made. */
int upload_parse_digest(const char *name, const char *header, struct digest *out,
                        struct error *err);
/* Content-Range, which must run to the file's end: "bytes START-(TOTAL-1)/TOTAL". */
int upload_parse_range(const char *header, uint64_t *start, uint64_t *total, struct error *err);

#endif
