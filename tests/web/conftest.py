"""Debian's Chromium, headless, driven through its own driver.
With CKPTD_SCREENSHOTS=FOLDER, the tests also save pictures of the page."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def until(self, condition):
        stale = [StaleElementReferenceException]
        return WebDriverWait(self.driver, 30, 0.1, stale).until(lambda _: condition())

    def open(self, server, place=""):
        self.driver.get(f"{server.url}/#/{place}")

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector, words=""):
        """Waits for a visible element that holds the words."""

        def match():
            shown = (element for element in self.all(selector) if element.is_displayed())
            return next((element for element in shown if words in element.text), None)

        return self.until(match)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.driver.execute_script(script, selector)

    def choose(self, name, text):
        self.until(lambda: text in self.texts(f"select[name={name}] option:enabled"))
        Select(self.find(f"select[name={name}]")).select_by_visible_text(text)

    def tab_to(self, selector):
        for _ in range(30):
            self.press(Keys.TAB)
            if self.all(f"{selector}:focus"):
                return
        raise AssertionError(f"the keyboard does not reach {selector}")

    def download(self, link, tmp_path):
        """Clicks the link, and returns the bytes that the browser saved."""
        folder = tmp_path / "downloads"
        folder.mkdir()
        wish = {"behavior": "allow", "downloadPath": str(folder)}
        self.driver.execute_cdp_cmd("Browser.setDownloadBehavior", wish)
        link.click()

        def saved():
            files = list(folder.iterdir())
            whole = len(files) == 1 and files[0].suffix != ".crdownload"
            return whole and not files[0].name.startswith(".") and files[0].read_bytes()

        return self.until(saved)

    def snapshot(self, name):
        if folder := os.environ.get("CKPTD_SCREENSHOTS"):
            self.driver.save_screenshot(f"{folder}/{name}.png")

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def use_scheme(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


@pytest.fixture(scope="session")
def driver():
    options = webdriver.ChromeOptions()
    for flag in (
        *("--headless=new", "--no-sandbox", "--disable-gpu", "--window-size=1340,1000"),
        # No name resolves, so the page can lean on no other host.
        *("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-dev-shm-usage"),
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    path = shutil.which("chromedriver")
    assert path, "install chromium and chromium-driver"
    with webdriver.Chrome(options, webdriver.ChromeService(path)) as driver:
        yield driver


@pytest.fixture
def browser(driver):
    """Fails the test for any script error or breach of the page's policy."""
    browser = Browser(driver)
    browser.use_scheme("light")
    yield browser
    driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    driver.get("about:blank")
    assert [entry for entry in driver.get_log("browser") if entry["source"] != "network"] == []
