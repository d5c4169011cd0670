/* The credentials in use, fetched again before they expire and when the store refuses them.
 *
 * One thread fetches at a time, and the others wait for it only if theirs cannot work. If a fetch
 * fails, the log says so and the old credentials stay in use. Threads may share a cache. */
#ifndef STORAGE_S3_CREDENTIALS_H
#define STORAGE_S3_CREDENTIALS_H

#include "storage/s3/credential_sources.h"

struct s3_credential_cache;

/* It contacts nobody, and borrows the configuration. The caller ends *out with
 * s3_credential_cache_free, which accepts NULL. */
int s3_credential_cache_new(const struct s3_config *config, struct s3_credential_cache **out,
                            struct error *err);
void s3_credential_cache_free(struct s3_credential_cache *cache);

/* Fails only while no fetch has ever worked. */
int s3_credential_cache_get(struct s3_credential_cache *cache, struct s3_credentials *out,
                            struct error *err);
/* Notes that the store refused these, so that a later `get` fetches others. */
void s3_credential_cache_refuse(struct s3_credential_cache *cache,
                                const struct s3_credentials *refused);

#endif
