"""The stock huggingface_hub library and its `hf` command, through /hub."""

import json
from pathlib import Path

import pytest

from support import llms, st, tar
from support.hub import run_client
from support.tensors import assert_identical

CONFIG = llms.CONFIGS["mistral"]
FILES = llms.folder(CONFIG) | {"tokenizer.json": b"{}", "notes/read me é.txt": b"hello"}
HF = "-m", "huggingface_hub.cli.hf"


def read_folder(path):
    files = [file for file in Path(path).rglob("*") if file.is_file()]
    by_path = {str(file.relative_to(path)): file for file in files}
    return {name: file.read_bytes() for name, file in by_path.items() if name[0] != "."}


def test_snapshot_download_follows_main_a_tag_a_name_and_an_id(server, tmp_path):
    newer = FILES | {"tokenizer.json": b'{"version": 2}'}
    first = server.put("team~mistral/v1", tar.dumps(FILES)).json()["id"]
    second = server.put("team~mistral/v2", tar.dumps(newer)).json()["id"]
    server.put("/v1/tags/team~mistral/prod", json={"version": "v1"})
    code = f"""if True:
        import json, huggingface_hub as hub
        revisions = None, "prod", "v2", "{first}"
        print(json.dumps([hub.snapshot_download("team/mistral", revision=r) for r in revisions]))"""
    folders = json.loads(run_client(server, tmp_path, "-c", code))
    assert [Path(folder).name for folder in folders] == [second, first, second, first]
    assert [read_folder(folder) for folder in folders] == [newer, FILES, newer, FILES]


def test_hf_download_merges_a_version_that_was_uploaded_as_rank_files(server, tmp_path):
    llms.upload_as_ranks(server, "mistral/step-9", CONFIG, 3)
    run_client(server, tmp_path / "hf", *HF, "download", "mistral", "--local-dir", tmp_path / "out")
    files = read_folder(tmp_path / "out")
    assert set(files) == {"config.json", "model.safetensors"}
    assert json.loads(files["config.json"]) == CONFIG
    assert_identical(st.loads(files["model.safetensors"]), llms.weights(CONFIG))


def test_the_client_sends_its_token_and_understands_each_refusal(launch, tmp_path):
    writer, reader = "w" * 32, "r" * 32
    (tmp_path / "tokens").write_text(f"{writer} write\n{reader} read team/*\n")
    server = launch("--tokens", tmp_path / "tokens")
    for run in ("team~mistral", "secret"):
        server.put(f"{run}/v1", tar.dumps(FILES), headers={"Authorization": f"Bearer {writer}"})
    code = """if True:
        import json, huggingface_hub as hub
        def outcome(repo, file="tokenizer.json", **options):
            try:
                return open(hub.hf_hub_download(repo, file, **options)).read()
            except Exception as error:
                return type(error).__name__
        print(json.dumps([
            outcome("team/mistral", "absent.json"),
            outcome("team/mistral", revision="v9"),
            outcome("team/absent"),
            outcome("secret"),
            outcome("team/mistral", token=False),
            outcome("team/mistral"),
        ]))"""
    file, revision, repo, *denied, allowed = json.loads(
        run_client(server, tmp_path / "hf", "-c", code, token=reader)
    )
    assert file.endswith("EntryNotFoundError") and not file.startswith("Local")
    assert (revision, repo) == ("RevisionNotFoundError", "RepositoryNotFoundError")
    assert all(name.endswith("Error") for name in denied)
    assert allowed == "{}"


def test_hf_cache_verify_accepts_a_download_and_finds_a_changed_byte(server, tmp_path):
    server.put("uploaded/v", tar.dumps(FILES | {"empty": b""}))
    llms.upload_as_ranks(server, "merged/v", CONFIG, 2)
    for run in ("uploaded", "merged"):
        run_client(server, tmp_path, *HF, "download", run)
        run_client(server, tmp_path, *HF, "cache", "verify", run, "--fail-on-missing-files")
    [config] = tmp_path.glob("hub/models--merged/snapshots/*/config.json")
    config.resolve().chmod(0o600)
    config.write_bytes(config.read_bytes().replace(b"mistral", b"Mistral"))
    with pytest.raises(AssertionError, match=r"config\.json"):
        run_client(server, tmp_path, *HF, "cache", "verify", "merged")


def test_hf_cache_verify_waits_for_a_checksum_that_nobody_has_asked_for(server, tmp_path):
    large = bytes(257 << 20)
    server.put("large/v/files/data.bin", large)
    server.post("large/v/commit")
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/data.bin").write_bytes(large)
    verify = "cache", "verify", "large", "--local-dir", tmp_path / "copy"
    run_client(server, tmp_path / "hf", *HF, *verify, "--fail-on-missing-files")


@pytest.mark.parametrize("command", [("download", "--dry-run"), ("models", "ls", "--recursive")])
def test_other_hf_commands_do_not_wait_for_checksums(server, tmp_path, command):
    server.put("large/v/files/data.bin", bytes(257 << 20))
    server.post("large/v/commit")
    code = f"""if True:
        import subprocess, sys
        command = [sys.executable, *{[*HF, *command, "large"]}]
        print(subprocess.run(command, capture_output=True, check=True).stderr)
    """
    assert "still computing" in run_client(server, tmp_path, "-c", code)


def test_hf_upload_names_ckptctl(server, tmp_path):
    (tmp_path / "config.json").write_bytes(b"{}")
    with pytest.raises(AssertionError, match="ckptctl push"):
        run_client(server, tmp_path / "hf", *HF, "upload", "team/new", tmp_path / "config.json")
