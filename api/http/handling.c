#include "api/http/handling.h"

#include "api/http/send.h"
#include "checkpoint/store.h"

static int handle(struct http_request *req, struct error *err)
{
    return req->route->handle(req, err) < 0 ? -1 : send_read_first_block(req, err);
}

static int handle_afresh(void *context, struct error *err)
{
    struct http_request *req = context;
    size_t header_count = req->reply.header_count;
    int rc = handle(req, err);

    if (account_check(err) == 0)
        return rc;
    http_reply_rewind(&req->reply, header_count);
    return -1;
}

int handling_run(struct http_request *req, struct error *err)
{
    if (req->route->scope != SCOPE_READ)
        return handle(req, err);
    req->account = (struct account){.budget = req->store->budget,
                                    .hurries = http_request_is_hub_lookup(req),
                                    .watch = http_request_watch(req)};
    req->account.turn.holds = req->body_charge;
    return account_run(&req->account, handle_afresh, req, err);
}
