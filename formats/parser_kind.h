/* What each kind of parser gives parser.c, and what they share. For this folder only. */
#ifndef FORMATS_PARSER_KIND_H
#define FORMATS_PARSER_KIND_H

#include "formats/parser.h"

struct parser_kind {
    int (*push)(struct parser *parser, struct bytes input, struct error *err);
    /* *out starts zeroed. */
    int (*finish)(struct parser *parser, struct parser_summary *out, struct error *err);
    void (*free)(struct parser *parser);
    size_t (*weight)(const struct parser *parser); /* May be NULL. */
};

/* The first member of each kind's own struct. No callback of the sink is NULL. */
struct parser {
    const struct parser_kind *kind;
    struct parser_sink sink;
};

/* Each returns NULL on failure. parser_new fills in the sink. */
struct parser *ckpt_parser_new(struct error *err);
struct parser *safetensors_parser_new(struct error *err);
struct parser *torch_zip_parser_new(struct error *err);
struct parser *torch_legacy_parser_new(struct error *err);
struct parser *encrypted_parser_new(const struct parser_sink *sink, struct bytes key,
                                    struct error *err);

/* Sets the summary's verdict on a sum that the file states. */
void parser_compare_crc(struct parser_summary *summary, uint64_t stated, uint32_t computed);
/* Refuses a name that struct tensor cannot carry. */
int parser_check_name(struct bytes name, struct error *err);

#endif
