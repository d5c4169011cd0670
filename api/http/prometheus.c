#include "api/http/prometheus.h"

#include <inttypes.h>

int prometheus_family(struct buffer *out, const char *name, const char *type, const char *help,
                      struct error *err)
{
    return buffer_printf(out, err, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

int prometheus_counter(struct buffer *out, const char *name, const char *help, uint64_t value,
                       struct error *err)
{
    if (prometheus_family(out, name, "counter", help, err) < 0)
        return -1;
    return buffer_printf(out, err, "%s %" PRIu64 "\n", name, value);
}

int prometheus_gauge(struct buffer *out, const char *name, const char *help, uint64_t value,
                     struct error *err)
{
    if (prometheus_family(out, name, "gauge", help, err) < 0)
        return -1;
    return buffer_printf(out, err, "%s %" PRIu64 "\n", name, value);
}
