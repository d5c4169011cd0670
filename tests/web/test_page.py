"""The web page's versions, models and upkeep. test_run_page.py has its runs."""

import json
import subprocess
import sys

import numpy as np
import pytest
from selenium.webdriver.common.keys import Keys

from support import ckpt, st, tar
from support.server import ROOT
from support.tensors import assert_identical, patterned, patterned_model

CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 100,
    "tie_word_embeddings": True,
}
LAYER = {f"self_attn.{part}_proj": (64, 64) for part in "qo"}
LAYER |= {f"self_attn.{part}_proj": (16, 64) for part in "kv"}
LAYER |= {"mlp.gate_proj": (128, 64), "mlp.up_proj": (128, 64), "mlp.down_proj": (64, 128)}
LAYER |= {"input_layernorm": (64,), "post_attention_layernorm": (64,)}
SHAPES = {f"model.layers.{n}.{name}.weight": shape for n in (0, 1) for name, shape in LAYER.items()}
SHAPES |= {"model.embed_tokens.weight": (100, 64), "model.norm.weight": (64,)}
WEIGHTS = patterned_model(SHAPES, "BF16")
GRID = {
    "mesh": [["dp", 2], ["tp", 4]],
    "rules": [{"match": "*norm*", "split": []}, {"match": "*", "split": ["dp", "tp"]}],
}


def grid_share(array, rank):
    return array if array.ndim == 1 else np.split(np.split(array, 2)[rank // 4], 4, 1)[rank % 4]


@pytest.fixture
def llama(server):
    server.put_layout("train", GRID)
    server.put("llama/step-1000", st.dumps(WEIGHTS | {"model.norm.weight": patterned("x", (64,))}))
    shares = [{name: grid_share(a, rank) for name, a in WEIGHTS.items()} for rank in range(8)]
    server.put_ranks("llama/step-2000", shares)
    server.put("llama/step-2000/files/config.json", json.dumps(CONFIG))
    server.post("llama/step-2000/commit?layout=train&ranks=8", json={"metadata": {"loss": 1.93}})
    server.put("/v1/tags/llama/prod", json={"version": "step-2000"})
    return server


def test_a_keyboard_leads_from_the_runs_to_a_tensor(browser, llama):
    browser.open(llama)
    browser.find("th", "Deleting frees")
    browser.find("main a", "llama").send_keys(Keys.ENTER)
    assert "prod" in browser.find("tr", "step-2000").text
    browser.tab_to("td a")
    browser.press(Keys.ENTER)
    browser.find(".tree summary")
    browser.find(".tabs")
    browser.tab_to("input[type=search]")
    browser.press("1.mlp DOWN", Keys.TAB, Keys.ENTER)
    browser.find("#cut h3", "model.layers.1.mlp.down_proj.weight")


def test_the_picture_shows_the_saved_cut_beside_the_served_one(browser, llama):
    browser.open(llama, "runs/llama/prod")
    browser.choose("target", "vLLM")
    browser.find("input[name=rank]").send_keys(Keys.ARROW_UP, Keys.TAB)
    browser.find("#cut p", "Rank 1 (outlined) gets [64:128, 0:64], read from saved rank 4–7")

    saved = browser.texts("#cut figure:first-child title")
    assert len(saved) == 8 and "rank 6: [50:100, 32:48]" in saved
    assert browser.texts("#cut figure:last-child title") == [
        *("rank 0: [0:64, 0:64]", "rank 1: [64:128, 0:64]", "zero padding")
    ]
    browser.find(".tree summary", "0.").click()
    browser.find(".tree summary", "self_attn.").click()
    browser.find(".tree button", "q_proj").click()
    browser.find("#cut p", "gets [32:64, 0:64]")
    browser.snapshot("version")

    light = browser.find("body").value_of_css_property("background-color")
    browser.use_scheme("dark")
    assert browser.find("body").value_of_css_property("background-color") != light
    browser.snapshot("version-dark")


def test_the_form_builds_a_curl_line_that_works(browser, llama, tmp_path):
    browser.open(llama, "runs/llama/step-2000")
    browser.choose("target", "layout train")
    browser.choose("format", "ckpt")
    browser.find("input[name=rank]").send_keys(Keys.ARROW_UP)
    browser.find("input[name=include]").send_keys("*.0.mlp.up* it's", Keys.TAB)
    browser.find("#outcome", "1 tensor")
    (tmp_path / "out").mkdir()
    subprocess.run(browser.find("#curl").text, shell=True, cwd=tmp_path / "out", check=True)

    [file] = (tmp_path / "out").iterdir()
    name = "model.layers.0.mlp.up_proj.weight"
    assert_identical(ckpt.loads(file.read_bytes()), {name: grid_share(WEIGHTS[name], 1)})
    browser.choose("target", "vLLM")
    browser.find("input[name=tp]").send_keys(Keys.ARROW_UP, Keys.TAB)
    browser.find("#outcome .problem")


def ready_lines(browser, tool):
    browser.find(".tabs button", tool).click()
    return browser.find("#lines").text


def offered(browser):
    browser.find("form.fields:not([aria-busy])")
    fields = browser.all("form.fields label:not([hidden]) > *")
    return {field.get_attribute("name") for field in fields}, browser.texts("option:not([hidden])")


def test_a_version_says_what_its_model_is_and_how_to_load_it(browser, llama, tmp_path):
    llama.put("llama/step-2000/scores", json={"eval_loss": 1.875})
    browser.open(llama, "runs/llama/prod")
    assert "vllm serve llama --revision step-2000" in ready_lines(browser, "vLLM")
    assert 'LlamaForCausalLM.from_pretrained("llama"' in ready_lines(browser, "Transformers")
    facts = dict(zip(browser.texts("dt"), browser.texts("dd"), strict=True))
    wanted = {"Architecture": "LlamaForCausalLM", "Dtypes": "BF16", "eval_loss": "1.875"}
    assert wanted.items() <= facts.items() and browser.texts("#tags .tag") == ["prod"]
    parameters = browser.find("dd span").get_attribute("title")
    assert parameters == f"{sum(array.size for array in WEIGHTS.values()):,}"

    out = tmp_path / "out"
    out.mkdir()
    subprocess.run(ready_lines(browser, "curl"), shell=True, cwd=out, check=True)
    assert_identical(st.loads(next(out.iterdir()).read_bytes()), WEIGHTS)
    fetch = "import ckptd\n" + ready_lines(browser, "MindSpore").splitlines()[1]
    env = {"PYTHONPATH": ROOT / "clients/python/src"}
    subprocess.run([sys.executable, "-c", fetch], cwd=out, env=env, check=True)
    assert_identical(ckpt.loads((out / "model.ckpt").read_bytes()), WEIGHTS)
    assert json.loads(browser.download(browser.find("td a", "config.json"), tmp_path)) == CONFIG


def test_only_what_applies_is_offered(browser, llama):
    browser.open(llama, "runs/llama/step-2000")
    fields, options = offered(browser)
    assert "from" in fields and not fields & {"replicas", "config", "crc", "tp"}
    assert {"vLLM", "the source layout", "layout train", "Hugging Face folder"} <= set(options)
    assert "builtin:megatron-to-hf" not in options

    llama.put("r/ints", st.dumps({"ids": np.arange(3)}))
    browser.open(llama, "runs/r/ints")
    browser.find("h1", "ints")
    assert offered(browser)[0] == {"format", "pack", "include", "exclude", "config"}
    browser.find(".tabs")
    assert browser.texts(".tabs button") == ["curl", "MindSpore"]

    browser.open(llama, "runs/llama/step-1000")
    browser.find("h1", "step-1000")
    assert "vLLM" not in offered(browser)[1]
    browser.find("input[name=config]").send_keys("llama/prod", Keys.TAB)
    assert "vLLM" in offered(browser)[1]


def test_a_subfolder_is_offered_only_if_the_hub_has_it(browser, server):
    files = {"config.json": json.dumps(CONFIG).encode(), "model.safetensors": st.dumps(WEIGHTS)}
    files |= {f"checkpoint-5/{path}": data for path, data in files.items()}
    server.put("r/flat", tar.dumps(files))
    server.put("r/nested", tar.dumps({f"out/{path}": data for path, data in files.items()}))
    browser.open(server, "runs/r/flat/model/checkpoint-5")
    assert 'subfolder="checkpoint-5"' in ready_lines(browser, "Transformers")
    browser.open(server, "runs/r/nested/model/out%2Fcheckpoint-5")
    browser.find("h1", "nested")
    browser.find(".tabs")
    assert browser.texts(".tabs button") == ["curl", "MindSpore"]


def test_no_line_is_offered_that_its_tool_would_refuse_or_misread(browser, server):
    def tools(place):
        browser.open(server, f"runs/{place}")
        browser.find("h1", place.replace("/", " / "))
        browser.find(".tabs")
        return browser.texts(".tabs button")

    files = {"config.json": json.dumps(CONFIG).encode(), "model.safetensors": st.dumps(WEIGHTS)}
    server.put("--help/v", tar.dumps(files))
    dashed = server.put("r/--help", tar.dumps(files)).json()
    server.put("r/ckpt", ckpt.dumps(WEIGHTS))
    server.put("r/complex", ckpt.dumps({"z": np.ones(2, "c8")}))
    assert tools("--help/v") == ["curl", "MindSpore"]
    assert tools("r/ckpt") == ["MindSpore", "curl"]
    assert tools("r/complex") == ["curl"]
    assert "vLLM" in tools("r/--help")
    assert f"--revision {dashed['id']} " in ready_lines(browser, "vLLM")


def test_the_transformers_lines_stop_if_they_would_ask_another_hub(browser, llama):
    browser.open(llama, "runs/llama/prod")
    setup = ready_lines(browser, "Transformers").partition("from transformers")[0]

    def run(code):
        return subprocess.run([sys.executable, "-c", code], env={}, capture_output=True, text=True)

    assert run(setup + "print(ENDPOINT)").stdout == f"{llama.url}/hub\n"
    assert "restart Python" in run("import huggingface_hub.constants\n" + setup).stderr


def test_copy_works_where_the_browser_withholds_its_clipboard_object(browser, llama):
    browser.open(llama, "runs/llama/prod")
    line = ready_lines(browser, "curl")
    browser.driver.execute_script("delete Navigator.prototype.clipboard")
    browser.find(".heading > button", "Copy").click()
    field = browser.find("input[name=tag]")
    field.send_keys(Keys.CONTROL, "v")
    assert field.get_attribute("value") == line


def test_a_version_shows_its_nans_and_every_digit_of_a_seed(browser, server):
    seed = 2**62 + 1
    tensors = {"w": np.array([np.nan, np.inf, np.inf], "f4"), "seed": np.array(seed)}
    server.put("r/v/files/model.safetensors", st.dumps(tensors))
    server.post("r/v/commit", json={"metadata": {"seeds": [-seed, 1.5, "7"]}})
    server.put("r/v/scores", json={"tokens": float(seed)})
    browser.open(server, "runs/r/v")
    browser.find("#flaws", "NaN")
    assert browser.texts("#flaws .tag") == ["1 NaN", "2 infinite"]
    assert {str(seed), f'[-{seed},1.5,"7"]'} <= set(browser.texts("td"))
    assert "4.61169e+18" in browser.texts("dd")


def test_long_names_fit_a_narrow_window(browser, server):
    name = "x" * 128
    for version in "ab":
        server.put(f"{name}/{version}", st.dumps({name: np.ones((2, 2), "f4")}))
        server.put(f"{name}/{version}/scores", json={name: 1, "loss": 2})
    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    overflow = "return arguments[0].scrollWidth - arguments[0].clientWidth"
    for place, last, parts in (
        (name, ".chart", "html, section:has(.chart)"),
        (f"{name}/a", "#cut h3", "html"),
    ):
        browser.open(server, f"runs/{place}")
        browser.find(last)
        assert {browser.driver.execute_script(overflow, part) for part in browser.all(parts)} == {0}


def test_a_tag_moves_only_from_where_the_page_said_it_was(browser, llama):
    def prod():
        return llama.get("/v1/tags/llama/prod").json()["version"]

    llama.put("llama/other", st.dumps(WEIGHTS))
    browser.open(llama, "runs/llama/step-1000")
    browser.find("input[name=tag]").send_keys("prod")
    llama.put("/v1/tags/llama/prod", json={"version": "other"})
    browser.find("button", "Move here from step-2000").click()
    browser.find(".problem", "Someone has moved prod to other")
    assert prod() == "other"
    browser.find("button", "Move here from other").click()
    browser.find("#tags", "prod")
    assert prod() == "step-1000"
    browser.find("input[name=tag]").send_keys("2", Keys.ENTER)
    browser.find("#tags", "prod2")


def test_a_config_and_file_names_stay_text(browser, server, tmp_path):
    code = "<b>os; os.abort() #"
    config = json.dumps({"model_type": "own", "architectures": [code]}).encode()
    files = {"config.json": config, "model.safetensors": st.dumps(WEIGHTS), "a b/#1?'%.txt": b"odd"}
    server.put("r/v", tar.dumps(files))
    browser.open(server, "runs/r/v")
    browser.find("dd", code)
    assert "abort" not in ready_lines(browser, "Transformers") and not browser.all("main b")
    assert browser.download(browser.find("td a", "#1?'%.txt"), tmp_path) == b"odd"


def test_two_versions_are_compared(browser, llama):
    browser.open(llama, "runs/llama")
    browser.find("button", "Compare").click()
    assert browser.find("section", "Changed").text.split() == ["Changed", "model.norm.weight"]


UNET = patterned_model({"down.weight": (6, 4), "down.bias": (6,)})
VAE = patterned_model({"decoder.weight": (3, 5)})


def pipeline(unet):
    parts = {"unet": unet, "vae": VAE}
    return tar.dumps(
        {
            f"{name}/diffusion_pytorch_model.safetensors": st.dumps(tensors)
            for name, tensors in parts.items()
        }
    )


def test_the_tree_the_picture_and_the_curl_line_follow_the_chosen_model(browser, server, tmp_path):
    server.put("sdxl/v1", pipeline(UNET))
    browser.open(server, "runs/sdxl/v1")
    browser.find("#cut h3", "down.weight")
    assert browser.texts(".models a") == ["unet", "vae"]
    assert not browser.all(".problem")

    browser.find(".models a", "vae").click()
    browser.find("#cut h3", "decoder.weight")
    browser.find("#outcome", "1 tensor")
    assert browser.texts(".models [aria-current]") == ["vae"]
    assert browser.texts(".tree button") == ["decoder.weightF32 [3, 5]"]
    browser.snapshot("models")
    (tmp_path / "out").mkdir()
    subprocess.run(browser.find("#curl").text, shell=True, cwd=tmp_path / "out", check=True)
    [file] = (tmp_path / "out").iterdir()
    assert_identical(st.loads(file.read_bytes()), VAE)


def test_a_version_opens_on_its_main_model(browser, server):
    files = {"a/model.safetensors": st.dumps(VAE), "model.safetensors": st.dumps(UNET)}
    server.put("r/v", tar.dumps(files))
    browser.open(server, "runs/r/v")
    browser.find("#cut h3", "down.weight")
    assert "main" in browser.find(".models tr:has([aria-current])").text


def test_versions_of_several_models_are_compared_model_by_model(browser, server):
    server.put("sdxl/v1", pipeline(UNET))
    server.put("sdxl/v2", pipeline(UNET | {"down.bias": patterned("new", (6,))}))
    browser.open(server, "runs/sdxl")
    browser.find("button", "Compare").click()
    assert browser.find("section", "Changed").text.split() == ["Changed", "down.bias"]
    browser.find(".models a", "vae").click()
    browser.find(".models [aria-current]", "vae")
    assert browser.texts("dd") == ["0", "0", "0", "1"]


def test_warnings_are_in_plain_words_and_names_stay_text(browser, server):
    markup = "<img src=x onerror=alert(1)>"
    server.put_ranks("r/v", [patterned_model({markup: (2, 2)}, step=rank) for rank in range(2)])
    server.put("r/v/files/%3Cb%3Ebold", b"text")
    server.post("r/v/commit?layout=replicated&ranks=2", json={"metadata": {markup: markup}})
    browser.open(server, "runs/r/v")
    assert markup in browser.find(".warning", "Copies that should be equal differ").text
    for place in (".tree button", "#cut h3", "td"):
        browser.find(place, markup)
    browser.find("td", "<b>bold")
    assert not browser.all("main img, main b")
    assert "default-src 'none'" in server.get("/").headers["Content-Security-Policy"]


def test_a_huge_version_makes_few_elements_and_is_searched_whole(browser, server):
    names = [f"layers.{n // 1000}.experts.{n % 1000}.weight" for n in range(200_000)]
    server.put("r/v", st.dumps(dict.fromkeys(names, np.zeros(2, "u1"))))
    browser.open(server, "runs/r/v")
    browser.find("[role=status]", "200,000 tensors")
    assert len(browser.all(".tree *")) < 2000
    browser.find("input[type=search]").send_keys("layers.199.experts.999")
    browser.find("[role=status]", "1 of 200,000")
    browser.find(".tree button", names[-1])


def test_upkeep_shows_open_uploads_and_runs_collection_and_scrub(browser, llama):
    llama.put("llama/step-3000/files/rank_0/model.ckpt?attempt=job-9", ckpt.dumps(WEIGHTS))
    llama.delete("llama/step-1000")
    browser.open(llama, "upkeep")
    browser.find("tr", "job-9")
    browser.find("button", "Collect now").click()
    browser.find("[role=status]", "It freed")
    browser.find("button", "Scrub now").click()
    browser.find("[role=status]", "found no damage")
    browser.snapshot("upkeep")
    browser.find("a", "step-3000").click()
    browser.find("td", "rank_0/model.ckpt")


def test_it_asks_for_a_token_until_one_works(browser, launch, tmp_path):
    token = "t" * 32
    (tmp_path / "tokens").write_text(f"{token} write\n")
    server = launch("--tokens", tmp_path / "tokens")
    server.put("secret/v", st.dumps(WEIGHTS), headers={"Authorization": f"Bearer {token}"})
    browser.open(server)
    browser.find("dialog", "needs a token")
    browser.press("“quoted”", Keys.ENTER)
    browser.find("#token:invalid").clear()
    browser.find("#token").send_keys("wrong", Keys.ENTER)
    browser.find("dialog", "does not know")
    browser.press(token, Keys.ENTER)
    browser.find("main a", "secret").click()
    browser.find("td a", "v").click()
    assert "$CKPTD_TOKEN" in browser.find("#curl", "curl").text
    assert token not in browser.driver.page_source
    assert browser.download(browser.find("td a", "safetensors"), tmp_path) == st.dumps(WEIGHTS)
