"""/metrics and the example alerts, judged by Prometheus's own tool."""

import re
import subprocess
import time

from support import st, wire
from support.server import ROOT, wait_until
from support.tensors import patterned_model

DATA = st.dumps(patterned_model({"w": (256, 1024)}))
VERSION = 'method="PUT",route="/v1/checkpoints/{run}/{version}"'


def promtool(*arguments, text=None):
    command = ["promtool", *arguments]
    result = subprocess.run(command, input=text, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr


def test_metrics_count_what_happened(server):
    promtool("check", "metrics", text=server.get("/metrics").text)
    for step in range(3):
        server.put(f"team~net/v{step}", DATA)
    server.put("team~net/latest", b"", 400)
    server.get('/no/such/"route', 404)
    server.get("team~net/v0/weights.ckpt")
    server.post("/v1/admin/gc")
    server.post("/v1/admin/scrub")

    # A request is counted just after its reply has gone out.
    expected = {
        f'ckptd_http_requests_total{{{VERSION},code="201"}}': 3,
        f'ckptd_http_requests_total{{{VERSION},code="400"}}': 1,
        'ckptd_http_requests_total{method="other",route="other",code="404"}': 1,
        f'ckptd_http_request_duration_seconds_bucket{{{VERSION},le="600"}}': 4,
        "ckptd_http_received_bytes_total": 3 * len(DATA),
        "ckptd_commits_total": 3,
        "ckptd_versions": 3,
        "ckptd_logical_bytes": 3 * len(DATA),
        "ckptd_stored_bytes": server.stored_bytes(),
        "ckptd_damaged_blobs": 0,
        "ckptd_index_up": 1,
        "ckptd_index_writable": 1,
    }
    wait_until(lambda: expected.items() <= wire.metrics(server).items())
    samples = wire.metrics(server)
    assert samples["ckptd_blob_deduplicated_bytes_total"] >= 2 << 20
    assert samples["ckptd_http_sent_bytes_total"] >= 1 << 20
    for name in (
        'ckptd_last_commit_timestamp_seconds{run="team/net"}',
        "ckptd_last_collection_timestamp_seconds",
        "ckptd_last_scrub_timestamp_seconds",
    ):
        assert abs(samples[name] - time.time()) < 600
    promtool("check", "metrics", text=server.get("/metrics").text)


def test_the_alerts_fire_when_they_should():
    promtool("test", "rules", "tests/service/alerts_test.yaml")


def test_the_alerts_and_the_manual_name_real_metrics(server):
    families = set(re.findall(r"^# TYPE (\S+)", server.get("/metrics").text, re.M))
    alerts, manual = (
        set(re.findall(r"\bckptd_\w+", (ROOT / page).read_text()))
        for page in ("deploy/alerts.yaml", "docs/server.md")
    )
    assert alerts and alerts <= families
    assert manual == families
