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
/* The next `size` bytes of the tar. Damaged blobs are left out, and zeros after the tar's end make
 * up for them; the read that takes the very last byte then fails with ERROR_DAMAGED. */
int backup_read(struct backup *backup, void *buffer, size_t size, struct error *err);

#endif
