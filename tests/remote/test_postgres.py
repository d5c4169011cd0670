"""PostgreSQL as it is run in production: with a synchronous standby, read-only at times, and with
a role that may only change rows."""

import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support import ckpt, st, wire
from support.server import wait_until
from support.services import Postgres
from support.tensors import assert_identical, patterned_model

MODEL = patterned_model({"w": (512, 256), "b": (8,)})
LARGE = patterned_model({"w": (24 << 20,)})
WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name = 'ckptd'"


@pytest.fixture
def new_postgres(services):
    started = []

    def start(primary=None):
        started.append(Postgres(services.folder / secrets.token_hex(6), primary))
        return started[-1]

    yield start
    for postgres in started:
        postgres.stop()


@pytest.fixture
def primary(new_postgres):
    return new_postgres()


@pytest.fixture
def store(services, primary):
    return services.new_store(postgres=primary)


@pytest.fixture
def standby(new_postgres, primary, store):
    standby = new_postgres(primary)
    # A default that does not wait for the standby must not count for ckptd.
    primary.configure("synchronous_commit", "local")
    primary.configure("synchronous_standby_names", "*")
    wait_until(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync")
    return standby


def with_index(store, url):
    backend = store.backend()
    return replace(backend, flags=[*backend.flags[:-1], url])


def with_both_hosts(store, standby):
    url = store.postgres.url(store.schema)
    return with_index(store, url.replace("/postgres?", f",127.0.0.1:{standby.port}/postgres?"))


def await_status(server, status):
    wait_until(lambda: server.get("/readyz").json() == {"status": status})
    assert f"\nckptd_index_writable {int(status == 'ok')}\n" in server.get("/metrics").text


def lose_standby_during(store, standby, table, begin):
    """Stops the standby while the request that `begin` starts is about to write to that table."""
    locks = f"FROM pg_locks WHERE relation = '{table}'::regclass AND"
    with ThreadPoolExecutor(1) as pool:
        pool.submit(store.sql, f"BEGIN; LOCK {table} IN SHARE MODE; SELECT pg_sleep(120)")
        holder = wait_until(lambda: store.sql(f"SELECT pid {locks} mode = 'ShareLock' AND granted"))
        request = begin()
        wait_until(lambda: store.sql(f"SELECT pid {locks} NOT granted"))
        standby.stop()
        store.sql(f"SELECT pg_terminate_backend({holder})")
    return request


def cut_waits_short(primary, function, times):
    for _ in range(times):
        wait_until(lambda: primary.sql(f"SELECT {function}(pid) {WAITING}"))


@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
@pytest.mark.parametrize("table", ["file_records", "version_records"], ids=["upload", "commit"])
def test_nothing_that_the_standby_lacks_is_acknowledged(
    launch, store, primary, standby, function, table
):
    first, second = (launch(backend=with_both_hosts(store, standby)) for _ in range(2))

    def upload(server):
        return server.put("r/v/files/model.ckpt", ckpt.dumps(MODEL), None).status_code

    def commit(server):
        return server.post("r/v/commit", None).status_code

    send = upload if table == "file_records" else commit
    assert send is upload or upload(first) == 201
    count = f"SELECT COUNT(*) FROM {table}"
    with ThreadPoolExecutor(2) as pool:
        sent = [lose_standby_during(store, standby, table, lambda: pool.submit(send, first))]
        cut_waits_short(primary, function, 1)
        wait_until(lambda: store.sql(count) == "1")
        sent.append(pool.submit(send, second))
        cut_waits_short(primary, function, 10)
        early = {request.result() for request in sent if request.done()}
        primary.stop()
        standby.start()
        assert standby.sql(count, store.schema) == "0"
        standby.sql("SELECT pg_promote()")
    assert early <= {503}

    # The replicas follow the promotion, and a repeat then succeeds.
    if all(request.result() >= 300 for request in sent):
        wait_until(lambda: send(first) < 300)
    assert second.get("r/v/files/model.ckpt").content == ckpt.dumps(MODEL)
    assert second.committed("r") == (["v"] if send is commit else [])


def test_downloads_go_on_while_the_standby_is_down(launch, store, primary, standby):
    server = launch(backend=store.backend())
    known = server.put("r/v", ckpt.dumps(MODEL), 201).json()["id"]
    standby.stop()
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(server.put, "r/w", ckpt.dumps(MODEL), 503)
        wait_until(lambda: primary.sql(f"SELECT pid {WAITING}"))
        assert_identical(server.weights(f"r/{known}"), MODEL)
        assert upload.result().headers["Retry-After"]
    await_status(server, "read_only")
    assert "standby" in server.post("r/v/commit", 503).json()["detail"]
    newcomer = launch(backend=store.backend())
    await_status(newcomer, "read_only")
    assert_identical(newcomer.weights("r/v"), MODEL)

    standby.start()
    await_status(server, "ok")
    server.post("r/v/commit", 200)
    server.put("r/w", ckpt.dumps(MODEL), 201)


def test_a_commit_whose_wait_was_cut_succeeds_once_the_standby_has_it(
    launch, store, primary, standby
):
    server = launch(backend=store.backend())
    server.put("r/v/files/model.ckpt", ckpt.dumps(MODEL), 201)
    with ThreadPoolExecutor(1) as pool:
        commit = lose_standby_during(
            store, standby, "version_records", lambda: pool.submit(server.post, "r/v/commit", 201)
        )
        cut_waits_short(primary, "pg_cancel_backend", 1)
        standby.start()
        commit.result()
    primary.stop()
    standby.sql("SELECT pg_promote()")
    assert standby.sql("SELECT COUNT(*) FROM version_records", store.schema) == "1"


def test_a_read_by_id_from_a_read_only_database_is_noted_once_it_can_be(launch, store, primary):
    server = launch(backend=store.backend())
    known = server.put("r/v", ckpt.dumps(MODEL), 201).json()["id"]
    primary.configure("default_transaction_read_only", "on")
    assert_identical(server.weights(f"r/{known}"), MODEL)
    assert store.sql("SELECT COUNT(*) FROM reads") == "0"
    primary.configure("default_transaction_read_only", "off")
    wait_until(lambda: store.sql("SELECT COUNT(*) FROM reads") == "1")


def test_a_download_from_a_read_only_database_is_safe_from_the_collector(launch, store, primary):
    early = launch(backend=store.backend())
    early.put("r/v", st.dumps(LARGE), 201)
    early.put("r/unread", ckpt.dumps(MODEL), 201)
    primary.configure("default_transaction_read_only", "on")
    assert_identical(early.weights("r/unread"), MODEL)
    assert early.put("r/w", ckpt.dumps(MODEL), 503).json()["code"] == "index_unavailable"
    await_status(early, "read_only")
    early.stop()

    reader = launch(backend=store.backend())
    connection, reply = wire.begin_download(reader, "r/v/weights.safetensors")
    with connection:
        # Frozen, the reader cannot add the row of its lease once that is possible again.
        reader.process.send_signal(signal.SIGSTOP)
        try:
            primary.configure("default_transaction_read_only", "off")
            collector = launch(backend=store.backend())
            collector.delete("r/v")
            collector.delete("r/unread")
            collector.post("/v1/admin/gc")
            assert store.sql("SELECT COUNT(*) FROM leases") == "0"
            assert store.sql("SELECT name FROM versions") == "v"
        finally:
            reader.process.send_signal(signal.SIGCONT)
        assert_identical(st.loads(reply.read()), LARGE)
    await_status(reader, "ok")
    wait_until(lambda: collector.post("/v1/admin/gc") and not store.object_keys())


def test_the_collector_waits_for_leases_that_a_restart_took_away(launch, store, primary):
    reader, collector = (launch(backend=store.backend()) for _ in range(2))
    collector.put("r/v", st.dumps(LARGE), 201)
    primary.configure("default_transaction_read_only", "on")
    connection, reply = wire.begin_download(reader, "r/v/weights.safetensors")
    with connection:
        reader.process.send_signal(signal.SIGSTOP)
        try:
            primary.configure("default_transaction_read_only", "off")
            primary.stop()
            primary.start()
            collector.delete("r/v")
            assert collector.post("/v1/admin/gc").json()["freed_bytes"] == 0
            assert store.sql("SELECT name FROM versions") == "v"
        finally:
            reader.process.send_signal(signal.SIGCONT)
        assert_identical(st.loads(reply.read()), LARGE)


def test_no_replica_starts_on_a_standby(launch, store, standby):
    launch(backend=store.backend()).stop()
    wait_until(lambda: standby.sql("SELECT to_regclass('receipts')", store.schema))
    for query in ("", "&target_session_attrs=any"):
        with pytest.raises(RuntimeError, match=r"(is a|hot) standby"):
            launch(backend=with_index(store, standby.url(store.schema) + query))


def test_a_role_with_only_data_rights_runs_a_replica(launch, store):
    launch(backend=store.backend()).stop()
    store.sql(
        f"CREATE ROLE rows LOGIN; GRANT USAGE ON SCHEMA {store.schema} TO rows;"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {store.schema} TO rows"
    )
    url = store.postgres.url(store.schema).replace("//test@", "//rows@")
    server = launch(backend=with_index(store, url))
    server.put("r/v", ckpt.dumps(MODEL), 201)
    assert_identical(server.weights("r/v"), MODEL)
    server.delete("r/v")
    wait_until(lambda: server.post("/v1/admin/gc") and not store.object_keys())
