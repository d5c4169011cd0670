"""The S3 back end and its cache, against a server that verifies every signature."""

import collections
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import st
from support.server import BINARY
from support.services import BUCKET
from support.tensors import assert_identical, patterned_model

MIB = 1 << 20
MODEL = patterned_model({f"w{n}": (256, 256) for n in range(6)})


def round_trip(server):
    server.put("r/v", st.dumps(MODEL), 201)
    assert_identical(server.weights("r/v"), MODEL)
    server.get("/readyz")


def cached_bytes(server):
    return sum(path.stat().st_size for path in (server.data / "cache").iterdir())


@pytest.mark.parametrize("sqlite", [False, True])
def test_objects_come_and_go_under_an_odd_prefix(launch, services, sqlite):
    store = services.new_store("a b+c&d=é")
    server = launch(backend=store.backend(sqlite=sqlite))
    round_trip(server)
    assert len(store.object_keys()) == len(MODEL) and not (server.data / "blobs").exists()
    server.delete("r/v")
    assert "kept_by_bucket" not in server.post("/v1/admin/gc").json()
    assert store.object_keys() == [] and cached_bytes(server) == 0


def test_a_bucket_may_be_a_host_name(launch, store):
    endpoint = f"http://localhost:{store.objects.port}"
    round_trip(launch(backend=store.backend(endpoint=endpoint, query="?addressing=virtual")))
    assert len(store.object_keys()) == len(MODEL)


def test_a_session_token_is_sent_and_signed(launch, store):
    issued = store.objects.client("sts").assume_role(
        RoleArn="arn:aws:iam::000000000000:role/any", RoleSessionName="test"
    )["Credentials"]
    keys = {"AWS_ACCESS_KEY_ID": issued["AccessKeyId"]}
    keys["AWS_SECRET_ACCESS_KEY"] = issued["SecretAccessKey"]
    with pytest.raises(RuntimeError, match="answered 40"):
        launch(backend=store.backend(**keys))
    round_trip(launch(backend=store.backend(**keys, AWS_SESSION_TOKEN=issued["SessionToken"])))


def test_a_wrong_secret_is_named_at_start_and_not_printed(launch, store):
    with pytest.raises(RuntimeError, match=r"SignatureDoesNotMatch.*AWS_") as failure:
        launch(backend=store.backend(AWS_SECRET_ACCESS_KEY="not-the-secret"))
    assert "not-the-secret" not in str(failure.value)


def test_blobs_on_a_later_page_of_the_listing_forbid_a_new_index(launch, services, store):
    round_trip(launch(backend=store.backend()))
    early = [f"{store.prefix}/-{number:04}+&" for number in range(1001)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: store.objects.s3.put_object(Bucket=BUCKET, Key=key), early))
    other = services.new_store()
    other.prefix = store.prefix
    with pytest.raises(RuntimeError, match="the index is empty"):
        launch(backend=other.backend())


def test_an_index_refuses_another_bucket(launch, store):
    round_trip(launch(backend=store.backend()))
    right, store.prefix = store.prefix, "elsewhere"
    with pytest.raises(RuntimeError, match=right):
        launch(backend=store.backend())


@pytest.mark.parametrize("fault", ["slow down", "cut", "flip"])
def test_a_transfer_that_goes_wrong_is_made_again(s3_proxy, launch, store, fault):
    server, struck = launch(backend=store.backend(endpoint=s3_proxy.url)), set()

    def strike_once(method, path):
        if "?" not in path and not path.endswith("/readyz") and (method, path) not in struck:
            struck.add((method, path))
            return fault

    s3_proxy.before = strike_once
    round_trip(server)
    assert len(struck) == 2 * len(MODEL)
    assert server.post("/v1/admin/scrub").json()["damaged"] == []


def test_64_pods_make_a_replica_fetch_each_blob_once(s3_proxy, launch, store):
    weights = patterned_model({f"w{n}": (512, 512) for n in range(24)})
    server = launch(backend=store.backend(endpoint=s3_proxy.url))
    server.put("r/v", st.dumps(weights))
    rules = [{"match": "*", "split": [None, "tp"]}]
    server.put_layout("columns", {"mesh": [["tp", 64]], "rules": rules})

    def start_pod(rank):
        wanted = {name: array[:, 8 * rank : 8 * rank + 8] for name, array in weights.items()}
        assert_identical(server.weights("r/v", f"layout=columns&rank={rank}"), wanted)

    with ThreadPoolExecutor(64) as pool:
        list(pool.map(start_pod, range(64)))
    server.restart()
    start_pod(0)
    fetches = [path for method, path, _ in s3_proxy.seen if method == "GET" and "?" not in path]
    assert list(collections.Counter(fetches).values()) == [1] * len(weights)
    assert len({connection for *_, connection in s3_proxy.seen}) < len(s3_proxy.seen)


def test_the_cache_keeps_to_its_bound_and_is_never_trusted(launch, store):
    weights = patterned_model({f"w{n}": (MIB,) for n in range(20)})
    server = launch("--cache-bytes", "48M", backend=store.backend())
    server.put("r/v", st.dumps(weights))
    assert_identical(server.weights("r/v"), weights)
    server.stop()
    assert 0 < cached_bytes(server) <= 48 * MIB

    for number, path in enumerate((server.data / "cache").iterdir()):
        path.write_bytes(bytes(4 * MIB if number % 2 else 100))
    server.start()
    assert_identical(server.weights("r/v", "include=w19"), {"w19": weights["w19"]})
    assert_identical(server.weights("r/v"), weights)
    assert server.get("/v1/status").json()["damaged_blobs"] == 0


@pytest.mark.parametrize(
    "content", [None, b"short", bytes(256 * 1024)], ids=["gone", "cut", "zero"]
)
def test_a_damaged_object_is_found_and_healed(launch, store, content):
    server = launch(backend=store.backend())
    round_trip(server)
    where = {"Bucket": BUCKET, "Key": store.object_keys()[0]}
    if content is None:
        store.objects.s3.delete_object(**where)
    else:
        store.objects.s3.put_object(**where, Body=content)

    [hit] = server.post("/v1/admin/scrub").json()["damaged"]
    assert (hit["version"], len(hit["tensors"])) == ("v", 1)
    server.put("r/again", st.dumps(MODEL))
    assert_identical(launch(backend=store.backend()).weights("r/v"), MODEL)


@pytest.mark.parametrize("etag", [None, "other etag"])
def test_an_upload_counts_only_on_an_object_with_its_bytes(s3_proxy, launch, store, etag):
    server = launch(backend=store.backend(endpoint=s3_proxy.url))
    server.put("r/v", st.dumps(MODEL))
    server.get("r/v/stats")  # They read every blob, and would otherwise do so at any time.
    store.objects.s3.put_object(Bucket=BUCKET, Key=store.object_keys()[0], Body=bytes(256 * 1024))
    s3_proxy.seen.clear()
    s3_proxy.before = lambda *_: etag
    server.put("r/again/files/m.safetensors", st.dumps(MODEL), 201)
    counts = collections.Counter(method for method, path, _ in s3_proxy.seen if "?" not in path)
    assert (counts["PUT"], counts["GET"]) == (1, len(MODEL) if etag else 1)
    server.post("r/again/commit")
    for version in ("v", "again"):
        assert_identical(server.weights(f"r/{version}"), MODEL)


@pytest.mark.parametrize("program", ["storage_writer", "storage_collector", "storage_concurrency"])
def test_the_storage_suite_passes_here_too(store, program):
    index = store.postgres.url("public").partition("&")[0]
    env = {"CKPTD_TEST_BLOBS": f"s3://{BUCKET}/{store.prefix}", "CKPTD_TEST_INDEX": index}
    command = [BINARY.parent / "tests/unit" / program]
    count_indexes = "SELECT COUNT(*) FROM pg_tables WHERE tablename = 'blobs'"
    before = int(store.postgres.sql(count_indexes))
    subprocess.run(command, env=os.environ | store.backend().env | env, check=True)
    assert int(store.postgres.sql(count_indexes)) > before
