"""The web page's list of runs, and a run's chart."""

import sys

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

from support import st, tar
from support.server import wait_until

MARKUP = "<b>acc</b>"


def save(server, step, **values):
    tensors = {"calm": [3, 4], "spiky": [1, 0], "turning": [0, 2]} | values
    server.put(f"r/s{step}", st.dumps({name: np.array(v, "f4") for name, v in tensors.items()}))


def open_run(browser, server):
    def measured():
        return not any(v["pending"] for v in server.get("/v1/history/r").json()["versions"])

    wait_until(measured)
    browser.open(server, "runs/r")
    browser.find(".chart")


def click_chart(browser, share):
    drawing = browser.all(".chart svg")[-1]
    offset = round(drawing.size["width"] * (share - 0.5))
    pointer = webdriver.ActionChains(browser.driver)
    pointer.move_to_element_with_offset(drawing, offset, 0).click().perform()


def moved(browser):
    browser.find("#changes table")
    return browser.texts("#changes td")


def path_of(browser, selector):
    return browser.all(selector)[0].get_attribute("d")


@pytest.fixture
def run(server):
    save(server, 0)
    save(server, 1)
    save(server, 2, spiky=[9, 0], turning=[2, 0])
    save(server, 3, spiky=[90, 0], turning=[2, np.nan])
    for step, loss in enumerate((3, 1, 2)):
        server.put(f"r/s{step}/scores", json={"loss": loss, MARKUP: step})
    return server


def test_the_chart_draws_scores_norms_changes_and_nans(browser, run):
    open_run(browser, run)
    *captions, bound = browser.texts(".chart figcaption")
    assert captions == ["loss", "Weight norm"]
    assert bound.startswith("Change of norms · the weights moved at least this far")
    assert browser.texts(".ticks span") == ["3", "1", "90.16", "5.477", "81", "0"]
    assert path_of(browser, ".line") == "M0.5 8.00L1.5 92.00L2.5 50.00"
    assert path_of(browser, "path.nan") == "M3.5 0V100"
    assert "1 NaN" in browser.find("tr", "s3").text
    browser.choose("score", MARKUP)
    assert path_of(browser, ".line") == "M0.5 92.00L1.5 50.00L2.5 8.00"
    assert MARKUP in browser.texts("th") and not browser.all("main b")


def test_one_click_on_a_spike_lists_what_moved_most(browser, run):
    open_run(browser, run)
    click_chart(browser, 2.5 / 4)
    browser.find("h2", "from s1 to s2")
    assert moved(browser) == ["spiky", "8", "800%", "1", "9", "turning", "2.828", "141%", "2", "2"]
    browser.snapshot("run")
    browser.use_scheme("dark")
    browser.snapshot("run-dark")
    browser.press(Keys.ARROW_RIGHT, Keys.ENTER)
    browser.find("h2", "from s2 to s3")
    assert moved(browser)[::5] == ["turning1 NaN", "spiky"]


def test_the_exact_size_of_change_is_that_of_the_weights_alone(browser, server):
    save(server, 0, **{"calm.step": 0})
    save(server, 1, calm=[4, 3], turning=[0, -2], **{"calm.step": 1000})
    save(server, 2, calm=[4, 3], turning=[0, -2], spiky=[1.5, 0], **{"calm.step": 2000})
    open_run(browser, server)
    assert browser.texts(".ticks span")[-2:] == ["0.5", "0"]
    click_chart(browser, 0.5)
    assert moved(browser)[::5] == ["turning", "calm", "calm.step"]
    browser.find("button", "exact size of change").click()
    largest = f"{np.linalg.norm([1, -1, 0, -4]):.4}"
    browser.until(lambda: browser.texts(".ticks span")[-2:] == [largest, "0.5"])
    assert browser.texts(".chart figcaption")[-1] == "Size of change"


def test_figures_stay_true_at_the_edges(browser, server):
    save(server, 0, calm=[3000, 4000])
    save(server, 1, calm=[3000, 4000.125], turning=[np.inf, 2])
    server.put("r/s0/scores", json={"a": -sys.float_info.max, "b": 123456})
    server.put("r/s1/scores", json={"a": 5e-324, "b": 0.00012})
    open_run(browser, server)
    assert browser.texts(".ticks span")[:4] == ["4.941e-324", "-1.798e+308", "5000.1", "5000"]
    assert {"123456", "1.2e-4"} <= set(browser.texts("td"))
    assert "1 infinite" in browser.find("tr", "s1").text


def test_tensors_that_cannot_be_compared_do_not_pass_for_unmoved(browser, server):
    server.put("r/s0", st.dumps({"w": np.ones(2, "f4"), "same": np.ones(2, "f4")}))
    tensors = {"w": np.zeros(2, "f2"), "new": np.ones(2, "f4"), "same": np.ones(2, "f4")}
    server.put("r/s1", st.dumps(tensors))
    open_run(browser, server)
    click_chart(browser, 0.75)
    assert "moved" not in browser.find("#changes", "2 tensors could not be compared").text


def test_large_versions_are_read_only_on_request(browser, server):
    def asked_for_a_diff():
        script = "return performance.getEntriesByType('resource').map(entry => entry.name)"
        return any("/diff?" in url for url in browser.driver.execute_script(script))

    save(server, 0)
    save(server, 1, spiky=[9, 0], turning=[2, 0])
    weights = server.get("r/s1/weights.safetensors").content
    server.put("r/s1/files/ballast?attempt=big", bytes(1 << 28))
    server.put("r/s1/files/model.safetensors?attempt=big", weights)
    server.post("r/s1/commit?attempt=big&replace=true")
    open_run(browser, server)
    click_chart(browser, 0.75)
    assert moved(browser)[::5] == ["spiky"] and not asked_for_a_diff()
    browser.find("button", "Measure exactly").click()
    browser.find("#changes td", "turning")
    assert asked_for_a_diff()


def test_a_spike_is_easy_to_hit_in_a_long_run_that_makes_few_elements(browser, server):
    for step in range(600):
        save(server, step, spiky=[50 if step >= 400 else 1, 0])
    open_run(browser, server)
    assert len(browser.all(".chart *")) < 50 and len(browser.all("tbody tr")) == 100
    click_chart(browser, 399.5 / 600)
    browser.find("h2", "from s399 to s400")
    browser.find("button", "Show older").click()
    browser.until(lambda: "s400" in browser.texts("td a"))


def test_runs_without_weights_or_commits_and_with_a_policy(browser, server):
    server.put("r/open/files/config.json", b"{}")
    browser.open(server, "runs/r")
    browser.find("td", "still open")
    server.put("/v1/retention/r", json={"keep_last": 5})
    for name in "ab":
        server.put(f"r/{name}", tar.dumps({"config.json": b"{}"}))
    browser.open(server)
    browser.find("h1", "Runs")
    open_run(browser, server)
    browser.find("td", "keep last")
    click_chart(browser, 0.75)
    browser.find("section", "No earlier weights")


def test_runs_are_searched(browser, server):
    for name in ("team~llama-7b", "team~qwen", "llama-old"):
        server.put(f"{name}/v", tar.dumps({"config.json": b"{}"}))
    browser.open(server)
    browser.find("input[type=search]").send_keys("LLAMA team")
    assert browser.texts("td a") == ["team/llama-7b"]
    browser.press("x")
    browser.find("[role=status]", "No run")
