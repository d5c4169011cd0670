/* Tells what a file is from its first bytes. A name is never consulted. */
#ifndef FORMATS_SNIFF_H
#define FORMATS_SNIFF_H

#include "base/buffer.h"

/* Enough to see past the longest tensor name. */
enum { SNIFF_SIZE = 8192 };

enum content {
    CONTENT_UNKNOWN,
    CONTENT_CKPT,
    CONTENT_SAFETENSORS,
    CONTENT_ENCRYPTED, /* MindSpore's cipher frames. */
    CONTENT_STRATEGY,  /* MindSpore's, in protobuf. */
    CONTENT_GROUP,     /* MindSpore's group-info file. */
    CONTENT_TAR,
    /* The rest are what people send in place of weights. */
    CONTENT_EMPTY,
    CONTENT_ZEROS,
    CONTENT_LFS_POINTER,
    CONTENT_HTML,
    CONTENT_XML,
    CONTENT_JSON,
    CONTENT_TEXT,
    CONTENT_ZIP,
    CONTENT_PICKLE,
    CONTENT_GGUF,
    CONTENT_NPY,
    CONTENT_HDF5,
    CONTENT_GZIP,
    CONTENT_ZSTD,
    CONTENT_XZ,
    CONTENT_BZIP2,
    CONTENT_FORM,        /* A multipart form, as curl -F sends. */
    CONTENT_APPLEDOUBLE, /* The ._NAME companion that tar on macOS adds to each file. */
    CONTENT_COUNT,
};

/* `head` is the first SNIFF_SIZE bytes, or the whole of a shorter file; more is ignored.
 * Other protobuf files, such as SentencePiece and ONNX models, are CONTENT_UNKNOWN. */
enum content sniff(struct bytes head);

/* A noun phrase, such as "a Git LFS pointer". */
const char *content_name(enum content content);
/* For a file that should have held weights: records ERROR_BAD_FORMAT, with the code "not_weights",
 * saying what it is and what to do, and returns -1. The caller adds the file's name. */
int content_refuse(enum content content, struct error *err);

#endif
