/* Lines of Prometheus's text format. Names and help texts are literals that need no escaping. */
#ifndef API_HTTP_PROMETHEUS_H
#define API_HTTP_PROMETHEUS_H

#include <stdint.h>

#include "base/buffer.h"

/* The lines that open a family, whose samples the caller appends. */
int prometheus_family(struct buffer *out, const char *name, const char *type, const char *help,
                      struct error *err);
/* A whole family of one sample. */
int prometheus_counter(struct buffer *out, const char *name, const char *help, uint64_t value,
                       struct error *err);
int prometheus_gauge(struct buffer *out, const char *name, const char *help, uint64_t value,
                     struct error *err);

#endif
