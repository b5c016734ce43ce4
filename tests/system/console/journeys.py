"""Runs one journey: journeys.py BROWSER PROGRAM LINK JOURNEY FACTS. browser.rs starts it."""

import json
import sys

import acting
import looking
import sharing
from playwright.sync_api import expect, sync_playwright
from steps import DOWNLOADS

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 90_000


def launch(playwright):
    common = {"executable_path": PROGRAM, "downloads_path": DOWNLOADS}
    if BROWSER == "chromium":
        return playwright.chromium.launch(**common, args=OFFLINE)
    # This channel takes a stock Firefox, in place of Playwright's own build.
    offline = {"network.dns.disabled": True}
    return playwright.firefox.launch(**common, channel="moz-firefox", firefox_user_prefs=offline)


def watch(page, problems):
    """Any script error, breach of the policy, alert or request to another origin fails the journey."""
    refusal = "Failed to load resource"
    ours = (ORIGIN, f"blob:{ORIGIN}", json.loads(FACTS).get("provider", ORIGIN))
    # Firefox reports it when another site asks, and is rightly kept from the answer.
    blocked = "Cross-Origin-Resource-Policy"
    page.on("pageerror", lambda error: blocked in error.message or problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on(
        "console",
        lambda line: line.type != "error" or refusal in line.text or problems.append(line.text),
    )
    page.on("request", lambda request: request.url.startswith(ours) or problems.append(request.url))


BROWSER, PROGRAM, LINK, JOURNEY, FACTS = sys.argv[1:]
ORIGIN = LINK.split("/#")[0]
expect.set_options(timeout=PATIENCE_MS)
with sync_playwright() as playwright:
    context = launch(playwright).new_context(viewport={"width": 1280, "height": 800})
    context.set_default_timeout(PATIENCE_MS)
    found = []
    context.on("page", lambda opened: watch(opened, found))
    first = context.new_page()
    first.goto(LINK)
    try:
        (vars(looking) | vars(acting) | vars(sharing))[JOURNEY](first, **json.loads(FACTS))
    finally:
        assert not found, found
