/* Stores and files for the tests of records and uploads. */
#ifndef TESTS_UNIT_CHECKPOINT_UPLOAD_SAMPLES_H
#define TESTS_UNIT_CHECKPOINT_UPLOAD_SAMPLES_H

#include "checkpoint/record/file_record.h"
#include "checkpoint/store_open.h"
#include "checkpoint/upload/upload.h"
#include "formats/mindspore/cipher.h"

/* cmocka fixtures: *state is a struct store on a temporary folder. */
int sample_store_open(void **state);
int sample_store_close(void **state);
#define SAMPLE_TEST(test)                                                                          \
    cmocka_unit_test_setup_teardown(test, sample_store_open, sample_store_close)

/* A U8 row named "t<number>", whose bytes follow from its number and their position. */
struct sample_tensor {
    unsigned number;
    size_t size;
};

uint8_t sample_byte(unsigned number, uint64_t position);

/* Each appends a file. A .ckpt tensor is split into records of at most `record_size` bytes. */
void sample_ckpt(struct buffer *out, const struct sample_tensor *tensors, size_t count,
                 size_t record_size);
void sample_safetensors(struct buffer *out, const struct sample_tensor *tensors, size_t count);
void sample_encrypt(struct buffer *out, const struct buffer *plain, enum cipher_mode mode,
                    struct bytes key, size_t frame_size);

/* A request for that path of the version "run/v". */
struct upload_request sample_request(const char *path, const struct buffer *file);
/* Sends the file from the request's range_start up to `end`, in chunks whose sizes follow from
 * `seed`. Before the file's end, the upload is then cut off. `created` may be NULL. */
int sample_upload(struct store *store, const struct upload_request *request,
                  const struct buffer *file, size_t end, uint64_t seed, bool *created,
                  struct error *err);
/* The record of a whole file of "run/v". */
struct file_record *sample_record(struct store *store, const char *path);
/* Checks that the record gives back exactly this file. */
void sample_assert_original(struct store *store, const struct file_record *record,
                            const struct buffer *file);

#endif
