import contextlib
import os
import shutil

import pytest


@contextlib.contextmanager
def chromium():
    program, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = [
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "disable-component-update",
        "disable-dev-shm-usage",
    ]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        # The page's own policy would hide a failure to escape.
        browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": True})
        yield browser


def require_sound_page(browser, file):
    """It runs and loads nothing, and fits a desktop and a phone. Returns its text."""
    for width in (1280, 375):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        browser.get(file.as_uri())
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    assert browser.title != "run"
    foreign = "script, link, iframe, [onerror], [href], img:not([src^='data:'])"
    assert browser.execute_script("return document.querySelectorAll(arguments[0]).length", foreign) == 0
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    return browser.execute_script("return document.body.textContent")
