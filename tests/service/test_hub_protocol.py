"""The routes under /hub, through the stock huggingface_hub client."""

import hashlib
import os

import pytest

from support import st, tar
from support.server import wait_until
from support.tensors import patterned_model

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import huggingface_hub as hub
from huggingface_hub import errors

FOLDER = {
    "config.json": b"{}",
    "docs.md": b"beside docs/",
    "docs/a b+%.txt": b"a",
    "docs/deep/c.txt": b"",
    "docs/e.txt": b"e",
    "model.safetensors": st.dumps(patterned_model({"w": (300, 1024)}), {"format": "pt"}),
}
NEWER = FOLDER | {"config.json": b"[]"}


@pytest.fixture(scope="module")
def server(shared_server):
    for run in ("team~net", "solo"):
        shared_server.put(f"{run}/v1", tar.dumps(FOLDER))
    shared_server.put("team~net/open/files/config.json", b"{}")
    shared_server.put("/v1/tags/team~net/prod", json={"version": "v1"})
    return shared_server


@pytest.fixture
def api(server):
    return hub.HfApi(endpoint=server.address("/hub"), token=False)


def read_folder(root):
    files = [path for path in root.rglob("*") if path.is_file() and ".cache" not in path.parts]
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    ("repo", "revision"), [("team/net", None), ("team/net", "prod"), ("solo", "v1")]
)
def test_a_snapshot_is_the_uploaded_folder(api, tmp_path, repo, revision):
    api.snapshot_download(repo, revision=revision, local_dir=tmp_path / "m", cache_dir=tmp_path)
    assert read_folder(tmp_path / "m") == FOLDER


def test_listings(api, server):
    def tree(*folder, **options):
        return sorted(entry.path for entry in api.list_repo_tree("team/net", *folder, **options))

    info = api.model_info("team/net")
    assert info.sha == server.get("team~net/v1").json()["id"]
    assert [file.rfilename for file in info.siblings] == sorted(FOLDER)
    assert tree() == ["config.json", "docs", "docs.md", "model.safetensors"]
    assert tree("docs") == ["docs/a b+%.txt", "docs/deep", "docs/e.txt"]
    assert tree(recursive=True) == sorted([*FOLDER, "docs", "docs/deep"])
    found = api.get_paths_info("team/net", ["docs/a b+%.txt", "doc", "docs/deep"])
    assert [type(entry).__name__ for entry in found] == ["RepoFile", "RepoFolder"]


def test_the_file_system_reads_ranges(server):
    files = hub.HfFileSystem(endpoint=server.address("/hub"), token=False)
    with files.open("team/net/model.safetensors", block_size=4096) as file:
        file.seek(700_001)
        assert file.read(9) == FOLDER["model.safetensors"][700_001:700_010]


@pytest.mark.parametrize(
    ("repo", "revision", "name", "error"),
    [
        ("team/absent", None, "config.json", errors.RepositoryNotFoundError),
        ("team/net", "absent", "config.json", errors.RevisionNotFoundError),
        ("team/net", "open", "config.json", errors.RevisionNotFoundError),
        ("team/net", "refs/pr/1", "config.json", errors.RevisionNotFoundError),
        ("team/net", None, "absent.json", errors.RemoteEntryNotFoundError),
    ],
)
def test_what_is_missing_raises_the_matching_error(api, tmp_path, repo, revision, name, error):
    with pytest.raises(error):
        api.hf_hub_download(repo, name, revision=revision, cache_dir=tmp_path)


def test_a_missing_folder_does_not_abort_a_load(api):
    with pytest.raises(errors.RemoteEntryNotFoundError):
        list(api.list_repo_tree("team/net", "additional_chat_templates"))


def test_the_client_stays_on_the_version_that_it_looked_up(server):
    server.put("moving/v1", tar.dumps(FOLDER))
    path = "/hub/moving/resolve/main/config.json"
    metadata = hub.get_hf_file_metadata(server.address(path), token=False)
    server.put("moving/v2", tar.dumps(NEWER))
    assert server.get(metadata.location.removeprefix(server.url)).content == b"{}"
    assert server.get(path + "?download=true").content == b"[]"
    server.head(path, allow_redirects=False)


def test_tokens(launch, tmp_path):
    (tmp_path / "tokens").write_text("job-1 write\npod-2 read team/*\npod-3 read other\n")
    server = launch("--tokens", tmp_path / "tokens")
    server.put("team~net/v1", tar.dumps(FOLDER), headers={"Authorization": "Bearer job-1"})
    api = hub.HfApi(endpoint=server.address("/hub"))
    for token, status in ((False, 401), ("pod-3", 403)):
        with pytest.raises(errors.HfHubHTTPError) as refusal:
            api.model_info("team/net", token=token)
        assert refusal.value.response.status_code == status
    api.hf_hub_download("team/net", "config.json", token="pod-2", local_dir=tmp_path / "m")
    assert read_folder(tmp_path / "m") == {"config.json": b"{}"}
    api.auth_check("team/net", token="pod-2")
    with pytest.raises(errors.HfHubHTTPError, match="403"):
        api.auth_check("team/net", token="pod-3")
    with pytest.raises(errors.HfHubHTTPError, match="ckptctl push"):
        api.create_repo("team/net", exist_ok=True, token="pod-2")


@pytest.mark.parametrize("repo", ["history", "team/history"])
def test_refs_and_commits_follow_the_run(api, server, repo):
    run = repo.replace("/", "~")
    a, b, c = (server.put(f"{run}/{name}", tar.dumps(FOLDER)).json()["id"] for name in "abc")
    server.put(f"{run}/open/files/config.json", b"{}")
    server.put(f"/v1/tags/{run}/best", json={"version": "b"})
    refs = api.list_repo_refs(repo, include_pull_requests=True)
    assert [(ref.name, ref.ref, ref.target_commit) for ref in refs.branches + refs.tags] == [
        ("main", "refs/heads/main", c),
        ("best", "refs/tags/best", b),
    ]
    assert [commit.commit_id for commit in api.list_repo_commits(repo)] == [c, b, a]
    assert [commit.title for commit in api.list_repo_commits(repo, revision="best")] == ["b", "a"]
    api.auth_check(repo)
    for call in (api.auth_check, api.list_repo_refs, api.list_repo_commits):
        with pytest.raises(errors.RepositoryNotFoundError):
            call(repo + "-absent")


WRITES = {
    "create_repo": lambda api, _: api.create_repo("team/net", exist_ok=True),
    "upload_folder": lambda api, path: api.upload_folder(repo_id="team/net", folder_path=path),
    "upload_file": lambda api, _: api.upload_file(
        repo_id="solo", path_or_fileobj=b"x" * 100_000, path_in_repo="model.safetensors"
    ),
    "upload_card": lambda api, _: api.upload_file(
        repo_id="solo", path_or_fileobj=b"---\nlicense: mit\n---\n", path_in_repo="README.md"
    ),
    "delete_file": lambda api, _: api.delete_file("config.json", "team/net"),
    "create_tag": lambda api, _: api.create_tag("team/net", tag="new"),
    "delete_tag": lambda api, _: api.delete_tag("team/net", tag="prod"),
    "create_branch": lambda api, _: api.create_branch("team/net", branch="new", exist_ok=True),
    "settings": lambda api, _: api.update_repo_settings("team/net", private=True),
    "delete_repo": lambda api, _: api.delete_repo("team/net", missing_ok=True),
    "auth_check": lambda api, _: api.auth_check("team/net", write=True),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_told_to_use_ckptctl(api, tmp_path, write):
    (tmp_path / "model.safetensors").write_bytes(FOLDER["model.safetensors"])
    with pytest.raises(errors.HfHubHTTPError, match="ckptctl push FOLDER RUN/VERSION") as refusal:
        WRITES[write](api, tmp_path)
    assert refusal.value.response.status_code == 405


def test_an_unknown_read_is_not_taken_for_a_write(server):
    assert server.get("/hub/api/datasets/team/net", 404).json()["code"] == "no_route"


def test_a_listing_does_not_wait_for_the_checksum_of_a_large_file(api, server):
    large = bytes(257 << 20)
    server.put("large/v/files/data.bin", large)
    server.put("large/v/files/config.json", b"{}")
    server.post("large/v/commit")
    first = server.get("/hub/api/models/large/tree/main")
    assert ["lfs" in entry for entry in first.json()] == [True, False]
    assert "hf cache verify" in first.headers["X-HF-Warning"]

    found = wait_until(lambda: api.get_paths_info("large", "data.bin")[0].lfs)
    assert (found.sha256, found.size) == (hashlib.sha256(large).hexdigest(), len(large))
    later = server.get("/hub/api/models/large/tree/main")
    assert "X-HF-Warning" not in later.headers
    assert [entry["oid"] for entry in later.json()] == [entry["oid"] for entry in first.json()]
