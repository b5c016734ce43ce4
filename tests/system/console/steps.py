"""What the journeys have in common."""

from pathlib import Path
from urllib.parse import urljoin

from playwright.sync_api import expect

DOWNLOADS = Path.home() / "downloads"
PHONE = {"width": 390, "height": 800}

CUT_OFF = """elements => elements.filter(element => {
    const box = element.getBoundingClientRect();
    for (let outer = element; outer !== document.body; outer = outer.parentElement) {
        const isScrolled = outer.scrollWidth > outer.clientWidth + 1
            || outer.scrollHeight > outer.clientHeight + 1;
        if (isScrolled && getComputedStyle(outer).overflow !== 'visible') return true;
    }
    return !box.width || box.left < 0 || box.right > innerWidth;
}).map(element => element.textContent)"""


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press(place, label):
    place.get_by_role("button", name=label, exact=True).click()


def sees(place, *texts):
    for text in texts:
        expect(place).to_contain_text(text)


def plan(page, *texts):
    press(page, "See the plan")
    sees(page.locator("#dialog"), "The plan", *texts)


def visit(page, path):
    page.goto(urljoin(page.url, path))


def new_tab(page, path):
    tab = page.context.new_page()
    tab.goto(urljoin(page.url, path))
    return tab


def cue(name):
    """Waits while the test changes the scene."""
    print(name, flush=True)
    input()


def saves(page, content):
    """It watches the folder, because Firefox tells the driver nothing of a blob's download."""
    for _ in range(600):
        files = [file for file in DOWNLOADS.glob("*") if file.suffix in ("", ".bin")]
        if content in (file.read_bytes() for file in files):
            return
        page.wait_for_timeout(100)
    raise AssertionError(f"none of {files} holds {content}")


def mistake_beside(box, text):
    expect(box).to_be_visible()
    expect(box).to_have_attribute("aria-invalid", "true")
    mistake = box.locator("..").get_by_role("alert")
    sees(mistake, text)
    expect(mistake).not_to_contain_text("--")


def all_readable(elements):
    """None is off the screen's side, or in a box that hides a part of its content."""
    expect(elements.first).to_be_visible()
    cut_off = elements.evaluate_all(CUT_OFF)
    assert not cut_off, cut_off
