/* A tar of the store at one moment, which unpacks into a data folder. Traffic goes on meanwhile;
 * the space of what is collected returns once the backup is closed. */
#ifndef CHECKPOINT_UPKEEP_BACKUP_H
#define CHECKPOINT_UPKEEP_BACKUP_H

#include <stddef.h>
#include <stdint.h>

#include "checkpoint/store.h"

struct backup;

/* `since` is NULL, or the mark of an earlier backup, whose blobs are then left out.
 * The caller ends *out with backup_close, which accepts NULL. */
int backup_open(struct store *store, const char *since, struct backup **out, struct error *err);
void backup_close(struct backup *backup);

/* For the Backup-Mark header. */
const char *backup_mark(const struct backup *backup);
/* The exact length of the tar. */
uint64_t backup_size(const struct backup *backup);
/* The next bytes of the tar; *got is less than `size` only at its end. */
int backup_read(struct backup *backup, void *buffer, size_t size, size_t *got, struct error *err);

#endif
