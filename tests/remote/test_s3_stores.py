"""The habits of real object stores: MinIO's own, and those of others through a mock before it."""

import collections
import threading
import urllib.parse
from xml.sax.saxutils import escape

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support import st
from support.mocks import refusal
from support.services import BUCKET, REGION
from support.tensors import assert_identical, patterned_model

MODEL = patterned_model({f"w{n}": (256, 256) for n in range(3)})


@pytest.fixture
def front(mock, services):
    """MinIO, except where `front.habit(request)` gives an answer."""
    server = mock(lambda request: server.habit(request) or request.forward(services.objects.port))
    server.habit = lambda request: None
    return server


def round_trip(server):
    server.put("r/v", st.dumps(MODEL), 201)
    assert_identical(server.weights("r/v"), MODEL)


def botocore_agrees(request, keys):
    """Whether botocore, given the decoded query, makes the same signature."""
    fields = request.headers["Authorization"].split(" ", 1)[1].split(", ")
    given = dict(field.split("=") for field in fields)
    headers = {name: request.headers[name] for name in given["SignedHeaders"].split(";")}
    url = f"http://{request.headers['Host']}{request.target.partition('?')[0]}"
    again = AWSRequest(request.method, url, headers, params=request.query)
    again.context["timestamp"] = request.headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials(*keys.values()), "s3", REGION)
    text = signer.string_to_sign(again, signer.canonical_request(again))
    return signer.signature(text, again) == given["Signature"]


def page_of_two(request, keys, kind):
    query, token_start = request.query, "1+/a=="
    if kind == "refuses v2" and "list-type" in query:
        return refusal(501, "NotImplemented")
    after = query.get("continuation-token" if kind == "v2" else "marker", "")
    left = [key for key in keys if key > after.removeprefix(token_start)]
    escaped = kind != "ignores encoding-type" and query["encoding-type"] == "url"
    spell = urllib.parse.quote_plus if escaped else escape
    page = f"<IsTruncated>{'true' if left[2:] else 'false'}</IsTruncated>"
    for key in left[:2]:
        page += f"<Contents>\n<Key>{spell(key)}</Key>"
        page += "<LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>"
    if left[2:] and kind == "v2":
        page += f"<NextContinuationToken>{token_start}{escape(left[1])}</NextContinuationToken>"
    if left[2:] and kind == "NextMarker":
        page += f"<NextMarker>{spell(left[1])}</NextMarker>"
    page += "<EncodingType>url</EncodingType>" if escaped else ""
    return 200, f'<ListBucketResult xmlns="urn:s3">{page}</ListBucketResult>'.encode(), {}


def add_orphans(store, count):
    named = store.object_keys()
    for number in range(count):
        store.objects.s3.put_object(Bucket=BUCKET, Key=f"{named[0][:-4]}{number:04x}")
    return named


@pytest.mark.parametrize(
    "kind", ["v2", "last key", "NextMarker", "refuses v2", "ignores encoding-type"]
)
def test_a_sweep_reaches_every_page(front, launch, services, kind):
    store = services.new_store("a b+c&d=é%41")

    def list_in_pages(request):
        if not botocore_agrees(request, store.objects.keys):
            return refusal(403, "SignatureDoesNotMatch")
        return request.is_listing and page_of_two(request, store.object_keys(), kind)

    front.habit = list_in_pages
    server = launch(backend=store.backend(endpoint=front.url, sqlite=True))
    round_trip(server)
    named = add_orphans(store, 6)
    server.post("/v1/admin/gc")
    assert store.object_keys() == named


def test_a_key_that_xml_cannot_carry_does_not_stop_a_sweep(launch, store):
    server = launch(backend=store.backend(sqlite=True))
    round_trip(server)
    named, foreign = add_orphans(store, 1), f"{store.prefix}/z\x01"
    store.objects.s3.put_object(Bucket=BUCKET, Key=foreign)
    server.post("/v1/admin/gc")
    assert store.object_keys() == [*named, foreign]


@pytest.mark.parametrize(
    "page",
    [
        b"<html><body>Welcome</body></html>",
        b"<R><IsTruncated>false</IsTruncated>",
        b"<R><IsTruncated>true</IsTruncated></R>",
        b"<R><IsTruncated>true</IsTruncated><Contents><Key>same</Key></Contents></R>",
    ],
    ids=["no listing", "cut", "no next page", "the same page again"],
)
def test_a_broken_listing_does_not_pass_for_an_empty_bucket(front, launch, store, page):
    front.habit = lambda request: request.is_listing and (200, page, {})
    with pytest.raises(RuntimeError, match="gave no S3 listing"):
        launch(backend=store.backend(endpoint=front.url))


def test_a_store_that_refuses_path_style_is_answered_with_the_setting(front, launch, store):
    server = launch(backend=store.backend(endpoint=front.url))
    front.habit = lambda request: refusal(404, "NoSuchKey")
    assert "?addressing=virtual" in server.put("r/v", st.dumps(MODEL), 503).json()["detail"]
    front.habit = lambda request: refusal(403, "SecondLevelDomainForbidden")
    with pytest.raises(RuntimeError, match=r"\?addressing=virtual"):
        launch(backend=store.backend(endpoint=front.url))


def test_a_redirect_names_the_region(front, launch, store):
    region = {"x-amz-bucket-region": "ap-south-1"}
    front.habit = lambda request: refusal(301, "PermanentRedirect", headers=region)
    with pytest.raises(RuntimeError, match="AWS_REGION=ap-south-1"):
        launch(backend=store.backend(endpoint=front.url))


def test_a_bucket_with_object_lock_gets_the_checksum_that_it_asks_for(front, launch, store):
    def require_checksum(request):
        if request.method == "PUT" and "Content-MD5" not in request.headers:
            message = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object"
            return refusal(400, "InvalidRequest", f"{message} requests with Object Lock parameters")

    front.habit = require_checksum
    server = launch(backend=store.backend(endpoint=front.url))
    round_trip(server)
    front.seen.clear()
    server.put("r/more", st.dumps(patterned_model({"other": (256, 256)})))
    puts = [request.target for request in front.seen if request.method == "PUT"]
    assert sum("/witness-of-" not in target for target in puts) == 1


@pytest.mark.parametrize("locked", [False, True], ids=["versioned", "locked"])
def test_a_collection_says_that_the_bucket_keeps_what_it_freed(launch, store, locked):
    s3, bucket = store.objects.s3, store.schema.replace("_", "-")
    s3.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=locked)
    if locked:
        rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
        lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
        s3.put_object_lock_configuration(Bucket=bucket, ObjectLockConfiguration=lock)
    else:
        s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    backend = store.backend()
    backend.flags[1] = f"s3://{bucket}"
    server = launch(backend=backend)
    round_trip(server)
    server.delete("r/v")

    assert server.post("/v1/admin/gc").json()["kept_by_bucket"] is True
    assert server.get("/v1/status").json()["collection"]["last"]["kept_by_bucket"] is True
    assert server.log().count("noncurrent versions") == 1
    left = s3.list_object_versions(Bucket=bucket)
    marked = {marker["Key"] for marker in left["DeleteMarkers"]}
    assert len(marked) == len(MODEL) and marked <= {kept["Key"] for kept in left["Versions"]}


@pytest.mark.parametrize(
    ("answer", "times"),
    [((408, b"", {}), 2), (refusal(503, "SlowDown"), 6)],
    ids=["408", "SlowDown"],
)
def test_a_store_that_asks_for_patience_gets_it(front, launch, store, answer, times):
    server, tries = launch(backend=store.backend(endpoint=front.url)), collections.Counter()

    def refuse_at_first(request):
        tries[request.target] += 1
        is_blob = request.method == "PUT" and "/witness-of-" not in request.target
        return is_blob and tries[request.target] <= times and answer

    front.habit = refuse_at_first
    round_trip(server)


def test_a_slow_listing_leaves_a_replica_ready(front, launch, store):
    server, over = launch(backend=store.backend(endpoint=front.url)), threading.Event()
    front.habit = lambda request: request.is_listing and over.wait(60) and None
    try:
        server.get("/readyz")
    finally:
        over.set()


@pytest.mark.parametrize(
    ("habit", "status"),
    [
        (lambda request: refusal(404, "NoSuchBucket"), 503),
        (lambda request: (404, b"a proxy's page", {}), 503),
        (lambda request: refusal(403, "AccessDenied"), 503),
        (lambda request: not request.is_listing and refusal(403, "AccessDenied"), 200),
        (lambda request: refusal(503, "SlowDown"), 200),
    ],
    ids=["no bucket", "no store", "no rights", "missing is forbidden", "throttled"],
)
def test_readiness_follows_the_store(front, launch, store, habit, status):
    server = launch(backend=store.backend(endpoint=front.url))
    front.habit = habit
    server.get("/readyz", status)
