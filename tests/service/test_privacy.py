"""What stays private with no option set: files on disk, a team's documents and .git folders."""

import io
import os
import stat
import tarfile

import pytest

from support import archives, backends, deltas, st, tar
from support.server import ROOT, warning_codes
from support.tensors import patterned_model

MODEL = patterned_model({"w": (600, 1024)})
FOLDER = {"config.json": b"{}", "model.safetensors": st.dumps(MODEL)}


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes(paths):
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


def assert_all_private(folder):
    paths = [folder, *folder.rglob("*")]
    assert modes(path for path in paths if path.is_dir()) == {0o700}
    assert modes(path for path in paths if path.is_file()) == {0o600}


def test_the_data_folder_a_backup_and_an_export_are_private(local_server, tmp_path):
    local_server.put("r/v", tar.dumps(FOLDER | {"sub/notes.txt": b"notes"}))
    backup = local_server.get("/v1/admin/backup").content
    assert_all_private(local_server.data)
    with tarfile.open(fileobj=io.BytesIO(backup)) as archive:
        assert {member.mode for member in archive if member.isfile()} == {0o600}
    local_server.stop()
    assert local_server.command("export", "r/v", tmp_path / "out").returncode == 0
    assert_all_private(tmp_path / "out")


@pytest.mark.parametrize("has_other_files", [False, True])
def test_an_older_data_folder_is_made_private(launch, tmp_path, has_other_files):
    archives.unpack(ROOT / "tests/fixtures/format/1.tar.gz", tmp_path)
    data, other = tmp_path / "data", tmp_path / "data/notes.txt"
    if has_other_files:
        other.touch()
    for path in [data, *data.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    launch(home=tmp_path, backend=backends.LOCAL)
    assert modes(set(data.iterdir()) - {other}) == {0o700, 0o600}
    assert modes([data]) == {0o755 if has_other_files else 0o700}
    assert not has_other_files or modes([other]) == {0o644}


GLOBS = {"root": "", "a": "a-*", "a1": "a-1*", "b": "b-*", "prod": "*-prod"}
A, A1, B, PROD, OPERATOR = (
    {"headers": {"Authorization": f"Bearer {name}"}} for name in ("a", "a1", "b", "prod", "root")
)
ROWS = {"mesh": [["tp", 2]], "rules": [{"match": "w", "split": ["tp"]}]}
COLUMNS = {"mesh": [["tp", 2]], "rules": [{"match": "w", "split": [None, "tp"]}]}
KINDS = [("layouts", ROWS, COLUMNS), ("name-maps", {"w": "x"}, {"w": "y"})]


@pytest.fixture
def teams(launch, tmp_path):
    (tmp_path / "tokens").write_text("".join(f"{t} admin {glob}\n" for t, glob in GLOBS.items()))
    return launch("--tokens", tmp_path / "tokens")


def listed(server, kind, who, limit=1):
    found, after = [], ""
    while after is not None:
        page = server.get(f"/v1/{kind}?limit={limit}" + (after and f"&after={after}"), **who).json()
        found += [(row["name"], row["runs"]) for row in page[kind.replace("-", "_")]]
        after = page["next"]
        assert after is None or after == found[-1][0]
    return found


@pytest.mark.parametrize(("kind", "one", "another"), KINDS)
def test_to_another_team_a_name_is_unknown_and_free(teams, kind, one, another):
    path = f"/v1/{kind}/doc"
    unknown = teams.get(path, 404, **B).json()["detail"]
    teams.put(path, status=201, json=one, **A)
    for method, query in [
        ("GET", ""),
        ("GET", "?runs=a-*"),
        ("DELETE", ""),
        ("DELETE", "?runs=a-*"),
    ]:
        for who in (B, PROD):
            assert teams.request(method, path + query, 404, **who).json()["detail"] == unknown
    teams.put(path, status=201, json=another, **B)
    assert [teams.get(path, **who).json() for who in (A, A1, B)] == [one, one, another]
    for method in ("GET", "DELETE"):
        assert "runs=" in teams.request(method, path, 409, **OPERATOR).json()["detail"]
    assert teams.get(f"{path}?runs=b-*", **OPERATOR).json() == another
    teams.delete(path, 403, **A1)
    teams.delete(path, **B)
    assert teams.get(path, **OPERATOR).json() == one


@pytest.mark.parametrize(("kind", "one", "another"), KINDS)
def test_a_name_has_one_meaning_for_each_run(teams, kind, one, another):
    path = f"/v1/{kind}/doc"
    teams.put(path, status=201, json=one, **A)
    for who in (A, A1, PROD, OPERATOR):
        teams.put(path, status=409, json=another, **who)
    teams.put(path, status=200, json=one, **A1)
    teams.put(path, status=201, json=one, **OPERATOR)
    assert teams.get(path, **B).json() == one
    teams.put(path, status=409, json=another, **B)


def test_lists_leave_out_other_teams_documents(teams):
    for name, who in [("k", A), ("l", B), ("m", OPERATOR), ("n", A), ("n", B), ("o", B)]:
        teams.put(f"/v1/layouts/{name}", json=ROWS, **who)
    assert listed(teams, "layouts", A) == [("k", "a-*"), ("m", "*"), ("n", "a-*")]
    assert listed(teams, "layouts", PROD) == [("m", "*")]
    assert len(listed(teams, "layouts", OPERATOR)) == 6


def test_a_version_uses_the_documents_of_its_own_run(teams):
    teams.put("/v1/layouts/cut", json=ROWS, **A)
    teams.put("/v1/name-maps/map", json={"w": "x"}, **A)
    for run in ("a-1", "b-1"):
        teams.put(f"{run}/v", st.dumps(MODEL), **OPERATOR)
    assert list(teams.weights("a-1/v", "name_map=map", **A1)) == ["x"]
    assert teams.weights("a-1/v", "layout=cut&rank=0", **OPERATOR)["w"].shape == (300, 1024)
    for who in (B, OPERATOR):
        for query in ("layout=cut&rank=0", "from=cut", "name_map=map"):
            teams.get(f"b-1/v/plan?{query}", 404, **who)
            teams.get(f"b-1/v/weights.ckpt?{query}", 404, **who)
    teams.get("/v1/layouts/cut?format=ckpt", 404, **B)
    teams.put("b-1/put?layout=cut", st.dumps(MODEL), 404, **B)
    for rank in range(2):
        half = st.dumps({"w": MODEL["w"][:, rank * 512 :][:, :512].copy()})
        teams.put(f"b-1/ranks/files/rank_{rank}/model.safetensors", half, **B)
    teams.post("b-1/ranks/commit?layout=cut&ranks=2", 404, **B)
    teams.put("/v1/layouts/cut", json=COLUMNS, **B)
    teams.post("b-1/ranks/commit?layout=cut&ranks=2", **B)
    assert teams.weights("b-1/ranks", **B)["w"].tobytes() == MODEL["w"].tobytes()
    assert teams.weights("b-1/v", "layout=cut&rank=0", **B)["w"].shape == (600, 512)


def test_the_documents_of_an_older_store_stay_shared(launch, tmp_path):
    archives.unpack(ROOT / "tests/fixtures/format/1.tar.gz", tmp_path)
    (tmp_path / "tokens").write_text("b read b-*\n")
    server = launch("--tokens", tmp_path / "tokens", home=tmp_path, backend=backends.LOCAL)
    (name, runs), *_ = listed(server, "layouts", B)
    assert runs == "*" and server.get(f"/v1/layouts/{name}", **B).content


KEPT = FOLDER | {".gitattributes": b"*", "my.git/notes.txt": b"notes"}


def test_a_git_folder_is_not_stored(server):
    clone = {".git/config": b"secret", "sub/.git/cut.safetensors": b"no header"}
    manifest = server.put("r/v", tar.dumps(clone | KEPT | {"./.git/HEAD": b"ref"})).json()
    assert "git_left_out" in warning_codes(manifest)
    assert manifest["bytes"] == sum(map(len, KEPT.values()))
    assert tar.loads(server.get("r/v/files.tar").content) == KEPT
    assert "git_left_out" not in warning_codes(server.put("r/plain", tar.dumps(KEPT)).json())
    for path in (".git/config", "sub/.git/config"):
        assert server.put(f"r/open/files/{path}", b"secret", 400).json()["code"] == "bad_path"


def test_a_link_into_a_git_folder_is_not_dropped_in_silence(server):
    stream = io.BytesIO(tar.dumps({".git/annex/key": FOLDER["model.safetensors"]}))
    with tarfile.open(fileobj=stream, mode="a") as archive:
        link = tarfile.TarInfo("model.safetensors")
        link.type, link.linkname = tarfile.LNKTYPE, ".git/annex/key"
        archive.addfile(link)
    assert "--exclude=.git" in server.put("r/v", stream.getvalue(), 422).json()["detail"]


def test_the_git_folder_of_an_older_version_is_not_served(launch, tmp_path):
    archives.unpack(ROOT / "tests/fixtures/clone/store.tar.gz", tmp_path)
    server = launch(home=tmp_path, backend=backends.LOCAL)
    for view in ("files.tar", "files.tar?dtype=f16", "weights.tar?pack=hf"):
        assert set(tar.loads(server.get(f"r/v/{view}").content)) == set(FOLDER)
    for listing in ("r/v", "/hub/api/models/r", "/hub/api/models/r/tree/main?recursive=true"):
        assert ".git" not in server.get(listing).text
    for route in ("r/v/files", "r/v/sha256", "r/v/digests", "/hub/r/resolve/main"):
        for path in (".git/config", "sub/.git/config.json"):
            server.get(f"{route}/{path}", 404)
    copy = deltas.file(".git/config") + deltas.copy(0, 6) + deltas.end(b"secret")
    reply = server.put("r/new/files/a?delta=true&bytes=6&base=r/v", copy, range(400, 500))
    assert reply.json()["code"] == "bad_base"
    server.stop()
    assert server.command("export", "r/v", tmp_path / "out").returncode == 0
    assert (tmp_path / "out/.git/config").read_bytes() == b"secret"


def test_the_hub_refuses_an_output_key(server):
    server.put("r/v", tar.dumps(FOLDER))
    headers = {"Checkpoint-Output-Key": "11" * 16}
    for method in ("GET", "HEAD"):
        server.request(method, "/hub/r/resolve/main/model.safetensors", 400, headers=headers)
