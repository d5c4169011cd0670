/* The Hugging Face download protocol: a repository is a run, and a revision is a version, an id or
 * a tag, with "main" for the latest commit. */
#ifndef API_HUB_HUB_H
#define API_HUB_HUB_H

#include "api/http/route.h"

extern const struct http_route hub_routes[];

#endif
