/* Tells what a file is from its first bytes. A name is never consulted. */
#ifndef FORMATS_SNIFF_H
#define FORMATS_SNIFF_H

#include "base/buffer.h"

/* Enough to see past the longest tensor name. */
enum { SNIFF_SIZE = 8192 };

enum file_type {
    FILE_TYPE_UNKNOWN,
    FILE_TYPE_CKPT,
    FILE_TYPE_SAFETENSORS,
    FILE_TYPE_ENCRYPTED, /* MindSpore's cipher frames. */
    FILE_TYPE_TORCH,     /* A zip that begins as torch.save's do. */
    FILE_TYPE_TORCH_LEGACY,
    FILE_TYPE_STRATEGY, /* MindSpore's, in protobuf. */
    FILE_TYPE_GROUP,    /* MindSpore's group-info file. */
    FILE_TYPE_TAR,
    /* The rest are what people send in place of weights. */
    FILE_TYPE_EMPTY,
    FILE_TYPE_ZEROS,
    FILE_TYPE_LFS_POINTER,
    FILE_TYPE_HTML,
    FILE_TYPE_XML,
    FILE_TYPE_JSON,
    FILE_TYPE_TEXT,
    FILE_TYPE_ZIP,
    FILE_TYPE_PICKLE,
    FILE_TYPE_GGUF,
    FILE_TYPE_NPY,
    FILE_TYPE_HDF5,
    FILE_TYPE_GZIP,
    FILE_TYPE_ZSTD,
    FILE_TYPE_XZ,
    FILE_TYPE_BZIP2,
    FILE_TYPE_FORM,        /* A multipart form, as curl -F sends. */
    FILE_TYPE_APPLEDOUBLE, /* The ._NAME companion that tar on macOS adds to each file. */
    FILE_TYPE_COUNT,
};

/* `head` is the first SNIFF_SIZE bytes, or the whole of a shorter file; more is ignored.
 * Other protobuf files, such as SentencePiece and ONNX models, are FILE_TYPE_UNKNOWN. */
enum file_type sniff(struct bytes head);

/* A noun phrase, such as "a Git LFS pointer". */
const char *file_type_name(enum file_type content);
/* For a file that should have held weights: records ERROR_BAD_FORMAT, with the code "not_weights",
 * saying what it is and what to do, and returns -1. The caller adds the file's name. */
int file_type_refuse(enum file_type content, struct error *err);

#endif
