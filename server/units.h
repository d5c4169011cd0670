/* Sizes and spans of time as people type them. Each parser returns false for anything else. */
#ifndef SERVER_UNITS_H
#define SERVER_UNITS_H

#include <stdbool.h>
#include <stdint.h>

/* "4096", "64M", "1.5T", "500GiB". K, M, G, T and P are powers of 1,024, however they end. */
bool units_parse_size(const char *text, uint64_t *bytes);
/* "90s", "30m", "24h", "7d", "1h30m", "250ms". A number alone is refused: it could mean any. */
bool units_parse_duration(const char *text, int64_t *ms);

#endif
