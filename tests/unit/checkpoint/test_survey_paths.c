/* What is read from a file's path. */
#include "base/checked.h"
#include "checkpoint/survey/mindspore.h"
#include "checkpoint/survey/paths.h"
#include "storage/index/files.h"
#include "tests/unit/check.h"

static void test_ranks_come_from_folders_before_names(void **state)
{
    static const struct {
        const char *path;
        int64_t rank;
    } cases[] = {
        {"model.ckpt", RANK_NONE},
        {"rank_12/net.ckpt", 12},
        {"rank007/net.ckpt", 7},
        {"out/RANK_3/deep/net.ckpt", 3},
        {"rank_1/rank_2/net.ckpt", 2},
        {"rank_1/net_rank_5-1_10.ckpt", 1},
        {"llama_rank_5-1_10.ckpt", 5},
        {"rank_0.safetensors", 0},
        {"model-rank-3-part-1.safetensors", 3},
        {"model-rank-2.safetensors", 2},
        {"rank5.ckpt", RANK_NONE},
        {"frank_5.ckpt", RANK_NONE},
        {"rank_/net.ckpt", RANK_NONE},
        {"rank_3_old/net.ckpt", RANK_NONE},
        {"lora_rank_8/net.ckpt", RANK_NONE},
        {"shard-00003-model-00001-of-00002.safetensors", 2},
        {"shard-00003-of-00004.safetensors", RANK_NONE},
        {"shard-00000-model.safetensors", RANK_NONE},
        {"model-00001-of-00002.safetensors", RANK_NONE},
        {"rank_0/PServer_0_net-1_1.ckpt", RANK_NONE},
    };
    struct error err;
    int64_t rank;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(path_rank(cases[i].path, &rank, &err));
        if (rank != cases[i].rank)
            check_fail("%s has rank %d", cases[i].path, (int)rank);
    }
    assert_refused(path_rank("rank_131072/a.ckpt", &rank, &err), ERROR_TOO_LARGE, "rank=");
    assert_refused(path_rank("rank_18446744073709551617/a.ckpt", &rank, &err), ERROR_TOO_LARGE,
                   "rank=");
}

static void test_names_promise_weights_in_any_letter_case(void **state)
{
    (void)state;
    assert_true(path_promises_weights("a/Model.SafeTensors"));
    assert_true(path_promises_weights("._a/NET.CKPT"));
    assert_false(path_promises_weights("a/._net.ckpt"));
    assert_false(path_promises_weights("net.ckpt.tmp"));
    assert_true(mindspore_is_unified_part("unified/part12.safetensors"));
    assert_false(mindspore_is_unified_part("part.safetensors"));
    assert_false(mindspore_is_unified_part("part1/counterpart1.safetensors"));
    assert_false(mindspore_is_unified_part("part1.ckpt"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ranks_come_from_folders_before_names),
        cmocka_unit_test(test_names_promise_weights_in_any_letter_case),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
