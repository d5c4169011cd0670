/* Which requests need a place at the gate, and how they wait for it.
 *
 * Uploads and work take theirs when their head has arrived. A download takes its place once the
 * handler has shown that the body is large, so HEAD, refusals and small files never wait.
 *
 * Clients and proxies give up on a silent server, huggingface_hub after 10 seconds. So a download
 * that still waits after one period begins its reply, and gets TURN_TRICKLE bytes of the body for
 * each further one. */
#ifndef API_HTTP_TURN_H
#define API_HTTP_TURN_H

#include "api/http/request.h"

enum { TURN_TRICKLE = 16 };

/* For a request whose route is known. Work returns only once it has its place. */
int turn_admit(struct http_request *req, struct error *err);
/* For a reply that is about to stream its body. If that is large, it takes a download's place or
 * waits one period for it. */
int turn_begin_download(struct http_request *req, struct error *err);
/* Waits one more period, if the request is in a line. It fails if the server drains, or if the
 * client has gone, which sets req->abandoned. */
int turn_wait(struct http_request *req, struct error *err);

/* For a handler that waits for a new version, before it begins to and then from time to time. It
 * takes a watch's place, and fails as turn_wait does. */
int turn_watch(struct http_request *req, struct error *err);

bool turn_is_waiting(const struct http_request *req);
/* Whether the request holds a place or waits for one. */
bool turn_is_heavy(const struct http_request *req);

#endif
