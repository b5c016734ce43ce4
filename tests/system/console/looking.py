"""Journeys that only read. looking.rs sets their scenes."""

import re
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect
from steps import PHONE, all_readable, card, mistake_beside, press, sees, visit


def overview(page, dlq, unprotected):
    causes = card(page, "Causes").locator("tbody tr")
    expect(causes).to_have_text(
        [
            re.compile(r"^8all openold in order <\*>"),
            re.compile(r"^4all opennewfresh in order <\*>"),
        ]
    )
    expect(card(page, "Dead-letter queues").locator("td")).to_have_text([dlq, "12", "12", "7"])
    sees(card(page, "Check"), f"{unprotected} no dead letter exchange")
    expect(page.get_by_text("Read-only")).to_be_visible()
    expect(page.get_by_role("button", name="Replay…")).to_have_count(0)

    box = page.locator("#chart").bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"since=.*until="))
    expect(causes).to_have_text([re.compile(r"^5all open.*old in order")])
    page.go_back()
    expect(causes).to_have_count(2)
    page.locator("#chart").press("Enter")
    expect(causes).to_have_text([re.compile(r"^4all open.*fresh in order")])

    visit(page, "/?dlq=another")
    sees(card(page, "Dead-letter queues"), "Within the filters")
    expect(card(page, "Dead-letter queues").locator("td")).to_have_text([dlq, "no match", "7"])

    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(244, 245, 247)")
    if page.context.browser.browser_type.name == "chromium":
        page.emulate_media(color_scheme="dark")
    else:
        # A running Firefox cannot be given another system theme.
        page.keyboard.press("t")
    expect(body).to_have_css("background-color", "rgb(16, 19, 24)")
    page.keyboard.press("t")
    expect(body).to_have_css("background-color", "rgb(244, 245, 247)")


def shared_link(page):
    page.get_by_role("link", name="timeout in order").click()
    sees(card(page, "In common"), "all have customer: null")
    press(page, "Filters")
    page.get_by_label("Where").fill(".order < 120")
    press(page, "Search")
    card(page, "120 messages").get_by_role("link", name="Next").first.click()
    sees(card(page, "120 messages"), "101–120")
    assert "token" not in page.url, page.url

    tab = page.context.new_page()
    tab.goto(page.url)
    rows = card(tab, "120 messages").locator("tbody tr")
    expect(rows).to_have_count(20)
    sees(rows.last, "timeout-0")


def empty_states(page, link):
    main = page.locator("main")
    sees(main, "The archive is empty", "[broker] is missing")
    page.keyboard.press("3")
    sees(main, "Nothing was replayed or dismissed yet")
    visit(page, "/messages?since=soon")
    mistake_beside(page.get_by_label("Died since"), "Not a time")
    page.get_by_label("Died since").fill("1h")
    for label, typed, text in [
        ("Died before", "2h", "later than “Died since”"),
        ("Reason", "refused", "The reasons are rejected"),
        ("DLQ", "orders[", "backslash"),
        ("Where", ".total >", "Not a jq expression"),
    ]:
        page.get_by_label(label).fill(typed)
        press(page, "Search")
        mistake_beside(page.get_by_label(label), text)
        page.get_by_label(label).fill("")
    visit(page, "/messages/1m4c8x0kq7hd3vz9p2ra-1")
    sees(page.get_by_role("alert"), "No message 1m4c8x0kq7hd3vz9p2ra-1")

    page.evaluate("localStorage.clear()")
    visit(page, "/messages?text=absent")
    sees(main, "This console needs its token")
    for typed, text in [("hunter2", "not a token"), ("0" * 48, "not this console’s")]:
        page.get_by_label("Link or token").fill(typed)
        press(page, "Unlock")
        mistake_beside(page.get_by_label("Link or token"), text)
    page.get_by_label("Link or token").fill(link)
    press(page, "Unlock")
    sees(main, "No message matches", "absent")


def query(url):
    return {name: values[0] for name, values in parse_qs(urlsplit(url).query).items()}


def filters(page, archive_id, signature):
    def search(label, typed, found):
        visit(page, "/messages")
        press(page, "Filters")
        page.get_by_label(label, exact=True).fill(typed)
        press(page, "Search")
        expect(card(page, found)).to_be_visible()

    search("Message id", "timeout-2 ", "1 message")
    search("Search", " timeout-2 ", "1 message")
    search("Search", f"{archive_id} ", "1 message")
    search("Search", signature, "5 messages")
    # It looks like a signature, and is an order number.
    search("Search", "1234567890", "8 messages")
    search("Header", "tenant: acme", "4 messages")

    press(page, "Filters")
    press(page, "Add a header")
    page.get_by_label("Header").last.fill("region=eu")
    press(page, "Search")
    expect(card(page, "2 messages")).to_be_visible()

    for label, choice in [("State", "Open"), ("Time", "Last 6 hours")]:
        visit(page, "/messages")
        page.get_by_label("Search", exact=True).fill("gift")
        press(page, "Filters")
        page.get_by_label("Header").fill("tenant=acme")
        page.get_by_label(label, exact=True).select_option(label=choice)
        expect(page.get_by_role("button", name="Replay all 1…")).to_be_visible()
        expect(page.get_by_label(label, exact=True).locator(":checked")).to_have_text(choice)

    page.evaluate("() => { navigator.clipboard.writeText = async text => window.copied = text }")
    press(page, "Copy link")
    copied = page.evaluate("window.copied")
    since, until = (datetime.fromisoformat(query(copied)[name]) for name in ["since", "until"])
    assert abs((until - since).total_seconds() - 6 * 3600) <= 1, copied
    page.goto(copied)
    expect(card(page, "1 message")).to_be_visible()


def beginnings(page):
    def row(cause):
        return card(page, "Causes").locator("tbody tr").filter(has_text=f"{cause} in order")

    sees(page.locator(".figures"), "265causes", "264new causes")
    sees(card(page, "Causes"), "65 smaller causes, 65 of them new")
    # With a filter beyond the time, the beginnings take a search of their own.
    for filters in ["since=6h", "since=7d", "since=6h&state=open", "text=later"]:
        visit(page, f"/?{filters}")
        sees(row("recent"), "newrecent", "began 9 h ago")
        sees(row("old"), "began 3 d ago")
        expect(row("old").locator(".new")).to_have_count(0)


def keeping_place(page):
    cause = card(page, "Causes").locator("a.cause").nth(40)
    cause.scroll_into_view_if_needed()
    top = cause.bounding_box()["y"]
    cause.click()
    press(page, "Replay all 1…")
    page.go_back()
    expect(page.locator("#dialog")).to_be_hidden()
    expect(cause).to_be_focused()
    assert abs(cause.bounding_box()["y"] - top) < 2, (top, cause.bounding_box())

    page.locator("#chart").press("Enter")
    expect(page).to_have_url(re.compile("until="))
    expect(page.get_by_role("button", name="Zoom out")).to_be_visible()
    expect(page.locator("#chart")).to_be_focused()


def zooming(page, since, empty):
    chart, timeline = page.locator("#chart"), card(page, "Dead letters over time")
    visit(page, f"/?since={since}")
    chart.press("Home")
    sees(timeline, f"{since} to", ": 4 messages")
    chart.press("Enter")
    expect(page).to_have_url(re.compile("until="))
    expect(page.locator(".figures strong").first).to_have_text("4")

    visit(page, f"/?{empty}")
    sees(page.locator("main"), "No message matches")
    press(timeline, "Zoom out")
    expect(page).not_to_have_url(re.compile("until="))
    for path in [page.url, "/", "/?since=2d&until=2999-01-01"]:
        visit(page, path)
        chart.press("End")
        end = re.search(r" to ([\d: -]{19})", timeline.inner_text())[1]
        ahead = datetime.fromisoformat(end).replace(tzinfo=UTC) - datetime.now(UTC)
        assert -90 < ahead.total_seconds() < 2, (path, end)


def reading(page, routing_key):
    for size in [page.viewport_size, PHONE]:
        page.set_viewport_size(size)
        visit(page, "/")
        causes = card(page, "Causes")
        all_readable(causes.locator("a.cause, button, time"))
        assert causes.locator("td.wide").first.bounding_box()["width"] > 300
        causes.locator("a.cause").first.click()
        findings = card(page, "In common").locator("li")
        expect(findings).to_have_count(12)
        all_readable(findings)
        page.locator("[data-row]").first.click()
        all_readable(card(page, "Path").get_by_text(routing_key))
    visit(page, "/messages")
    all_readable(page.locator("tbody td, main button:visible"))


def failed_download(page, archive_id):
    visit(page, f"/messages/{archive_id}")
    page.get_by_role("button", name="Download").click()
    sees(card(page, "Body").get_by_role("alert"), "The download failed", "damaged")
