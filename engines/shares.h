/* How each engine deals out heads, rows and layers, and the sizes at which it can. */
#ifndef ENGINES_SHARES_H
#define ENGINES_SHARES_H

#include "engines/config.h"

/* Refuses sizes that the engine could not run, and lists those that it could. */
int shares_check(const struct engine_config *config, uint64_t tp, uint64_t pp, struct error *err);

/* The rest take sizes that passed shares_check. */

/* A tensor rank's share of a length that is cut. What lies past the length is padding. */
struct interval shares_of_length(const struct engine_config *config, enum length length,
                                 uint64_t tp, uint64_t rank);
/* As torch.chunk cuts: equal shares, then a shorter one, then empty ones. */
struct interval shares_chunk(uint64_t length, uint64_t count, uint64_t index);
struct interval shares_of_layers(const struct engine_config *config, uint64_t pp, uint64_t stage);

#endif
