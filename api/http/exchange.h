/* The life of one request, as libmicrohttpd's three callbacks. Each `context` is the server.
 *
 * A client always gets the reason for a refusal. What the head decides is answered at once, before
 * any 100 Continue, and what the client sends regardless is read and dropped before the connection
 * closes. A fault in the body is answered once the rest of the body has been dropped. */
#ifndef API_HTTP_EXCHANGE_H
#define API_HTTP_EXCHANGE_H

#include <microhttpd.h>

/* The request line has arrived. Only this callback sees the target before it is decoded. */
void *exchange_begin(void *context, const char *target, struct MHD_Connection *mhd);
/* Called for the head, for each part of the body, and once more at the body's end. */
enum MHD_Result exchange_advance(void *context, struct MHD_Connection *mhd, const char *url,
                                 const char *method, const char *version, const char *data,
                                 size_t *size, void **request);
/* The reply was sent, or the connection ended. */
void exchange_end(void *context, struct MHD_Connection *mhd, void **request,
                  enum MHD_RequestTerminationCode how);

#endif
