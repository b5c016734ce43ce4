"""Journeys that replay, dismiss and reopen. acting.rs sets their scenes."""

import re

from playwright.sync_api import expect
from steps import (
    PHONE,
    all_readable,
    card,
    cue,
    mistake_beside,
    new_tab,
    plan,
    press,
    saves,
    sees,
    visit,
)


def hostile_replay(page, origin, dlq, count):
    sees(card(page, "Causes"), "<img src=x onerror=alert(1)>", "</script>\\u{202e}")
    page.get_by_role("link", name="still open").click()
    rows = card(page, f"{count} messages").locator("tbody tr")
    expect(rows).to_have_count(count)
    shown = {}
    for name, link in rows.evaluate_all(
        "rows => rows.map(r => [r.cells[6].innerText, r.querySelector('a').id])"
    ):
        page.locator(f"#{link}").click()
        sees(card(page, "Path").locator("li").last, dlq)
        shown[name] = page.locator("main").inner_text()
        expect(page.locator("main img, main script")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (
            f"{name} overflows"
        )
        if name == "plain":
            sees(card(page, "Path").locator("li").first, origin, "origin", "rejected")
            press(page, "Hex")
            sees(page.locator("#body"), "7b 22 69 64")
            page.get_by_role("button", name="Download").click()
            saves(page, b'{"id":13}')
        page.go_back()
    for name, text in [
        ("json-spacing", '"total": 2.50,\n  "total": 1e3'),
        ("malformed-json", "Malformed JSON: EOF while parsing a list"),
        ("gzip-body", '"order": "inside-gzip"'),
        ("terminal-escapes", "\\u{1b}[2J\\u{1b}]0;title\\u{7}<script>alert(1)</script>"),
        ("every-header-type", "decimal\tdecimal"),
        ("stack-trace-header", "InvoiceListener.java:87"),
        ("m-1", "This is the first 64.0 KiB"),
    ]:
        assert text in shown[name], f"no {text!r} in {shown[name][:2000]!r}"
    assert not any("\u202e" in text for text in shown.values())

    press(page, f"Replay all {count}…")
    page.get_by_label("Note").fill("consumer fixed")
    plan(page, f"queue {origin}")
    press(page, f"Replay {count} messages")
    sees(page.locator("#dialog"), f"Sent {count} messages")
    sees(page.locator("main"), "No message matches")
    page.locator("#dialog").get_by_role("link", name="History").click()
    sees(card(page, "Replay"), "outcomereplayed", f"queue {origin} × {count}", "consumer fixed")
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="sample").first.click()
    sees(card(page, "Replays and dismissals"), f"replayedto queue {origin}")


def keyboard_replay(page, queue):
    keys, dialog = page.keyboard, page.locator("#dialog")
    sees(card(page, "Causes"), "timeout")
    keys.press("j")
    keys.press("Enter")
    sees(card(page, "5 messages"), "timeout-4")
    keys.type("jxjjxr")
    sees(dialog, "2 ticked messages")
    keys.press("Tab")
    keys.type(queue[:-1])
    keys.press("Enter")
    mistake_beside(page.get_by_label("Queue name"), f"There is no queue {queue[:-1]} in vhost /")
    expect(dialog.get_by_role("button")).to_have_text(["Close", "See the plan"])
    keys.type(queue[-1])
    keys.press("Enter")
    sees(dialog, f"queue {queue}", "0 deep")

    # A plan does not outlive the choices that made it.
    keys.press("Shift+Tab")
    keys.type("fixed")
    expect(dialog).not_to_contain_text("The plan")
    keys.press("Enter")
    sees(dialog, "The plan")
    for key in ["Tab", "Tab", "Enter"]:
        keys.press(key)
    sees(dialog, "Sent 2 messages")
    keys.press("Enter")
    expect(page.locator("tbody .replayed")).to_have_count(2)


def dismissal(page):
    page.get_by_role("button", name="Dismiss…").first.click()
    page.get_by_label("Why?").fill("  ")
    press(page, "See the plan")
    mistake_beside(page.get_by_label("Why?"), "Give a short reason")
    page.get_by_label("Why?").fill("<b>test orders</b>")
    plan(page)
    press(page, "Dismiss 4 messages")
    press(page, "Done")
    sees(card(page, "Causes").locator("tbody tr").first, "all dismissed")
    page.get_by_role("link", name="sample").first.click()
    sees(card(page, "Replays and dismissals"), "dismissed", "<b>test orders</b>")
    press(page, "Reopen…")
    page.get_by_label("Why?").fill("this one was real")
    plan(page)
    press(page, "Reopen 1 message")
    sees(card(page, "Replays and dismissals"), "reopened")
    press(page, "Done")

    page.get_by_role("link", name="Overview").click()
    press(card(page, "Causes"), "Reopen…")
    page.get_by_label("Why?").fill("so were these")
    plan(page)
    press(page, "Reopen 3 messages")
    sees(card(page, "Causes").locator("tbody tr").first, "all open")


def troubles(page):
    incomplete = "Incomplete: 1 object could not be read"
    sees(page.locator("main"), incomplete, "is damaged")
    sees(card(page, "Check"), "Cannot ask the broker")
    page.keyboard.press("2")
    sees(page.locator("main"), "3 messages", incomplete)
    press(page, "Replay all 3…")
    page.get_by_label("Queue name").fill("orders")
    plan(page, incomplete, "cannot ask the broker")
    press(page, "Close")
    press(page, "Dismiss all 3…")
    page.get_by_label("Why?").fill("test orders")
    plan(page, incomplete)
    press(page, "Dismiss 3 messages")
    sees(page.locator("#dialog"), "Dismissed 3 messages", incomplete)
    visit(page, "/messages?page=2")
    sees(page.locator("main"), "There is no page 2", incomplete)


def start_replay(page, count, *, queue=None, rate=None):
    """From the dialog that a Replay button opened."""
    if queue:
        page.get_by_label("Queue name").fill(queue)
    if rate:
        # In Firefox, `fill` adds to what a number box holds.
        page.get_by_label("At most").press("ControlOrMeta+a")
        page.keyboard.type(rate)
    plan(page)
    press(page, f"Replay {count} messages")


def cancel_after_some(place):
    sees(place, re.compile(r"(?<!\d)[1-9]\d* of \d+ confirmed"))
    press(place, "Cancel the replay")
    sees(place, re.compile(r"Cancelled with \d+ to go"))
    return int(re.search(r"with (\d+) to go", place.inner_text())[1])


def the_rest(page, queue, again):
    def has_the_same_settings():
        expect(page.get_by_label("Another queue")).to_be_checked()
        expect(page.get_by_label("Queue name")).to_have_value(queue)
        expect(page.get_by_label("At most")).to_have_value("0.5")
        plan(page, f"queue {queue}", f"Replay {left} messages")

    dialog = page.locator("#dialog")
    visit(page, "/messages?message_id=" + "&message_id=".join(f"timeout-{n}" for n in range(25)))
    page.get_by_label("Tick this page").check()
    press(page, "Replay 25 ticked…")
    page.get_by_label("Also those replayed before").set_checked(again)
    start_replay(page, 25, queue=queue, rate="0.5")
    left = cancel_after_some(dialog)
    press(page, "Done")
    press(page, "Replay 25 ticked…")
    has_the_same_settings()

    visit(page, "/")
    press(card(page, "Activity"), f"Replay the other {left}…")
    has_the_same_settings()
    start_replay(page, left, rate="1000")
    sees(dialog, f"Sent {left} messages")


def other_tabs(page):
    def still_open(tab):
        return tab.locator("#open-messages strong")

    other = new_tab(page, "/")
    expect(still_open(other)).to_have_text("905")
    page.bring_to_front()
    page.get_by_role("button", name="Replay…").first.click()
    start_replay(page, 900, rate="3")
    press(page, "Hide")
    sees(card(page, "Activity"), "of 900 confirmed", "Cancel the replay")
    page.reload()
    sees(card(page, "Activity"), "of 900 confirmed")
    page.get_by_label("Search", exact=True).fill("half a que")
    page.get_by_role("button", name="Dismiss…").first.click()
    page.get_by_label("Why?").fill("half a thou")

    other.bring_to_front()
    left = cancel_after_some(card(other, "Activity"))
    for tab in [other, page]:
        tab.bring_to_front()
        sees(tab.locator("#activity"), "Replay incomplete")
        expect(still_open(tab)).to_have_text(str(left + 5))
    expect(page.get_by_label("Why?")).to_have_value("half a thou")
    press(page, "Close")
    expect(page.get_by_label("Search", exact=True)).to_have_value("half a que")

    page.get_by_role("link", name="History").click()
    entry = card(page, "Replays and dismissals").locator("tbody tr")
    sees(entry, "cancelled", "of 900", "timeout in order <*>", "at most 3 a second")
    for label, typed, count in [("By", "nobody", 0), ("By", "", 1), ("Done before", "1h", 0)]:
        page.get_by_label(label).fill(typed)
        press(page, "Filter")
        sees(page.locator("main"), "cancelled" if count else "No entry matches")
    page.go_back()
    entry.get_by_role("link").click()
    sees(card(page, "Replay"), "timeout in order <*>", "At most 3 a second")
    sees(card(page, "Causes"), f"{900 - left}none open")
    page.get_by_role("link", name="See its").click()
    expect(page.locator("tbody .replayed")).to_have_count(900 - left)
    expect(page.locator("tbody tr")).to_have_count(900 - left)


def full_queue(page, queue):
    page.get_by_role("button", name="Replay…").first.click()
    start_replay(page, 33, queue=queue, rate="20")
    page.keyboard.press("Escape")
    sees(card(page, "Activity"), "33 failed")
    visit(page, "/history")
    entry = card(page, "Replays and dismissals").locator("tbody tr")
    sees(entry, "0 of 33", "33 messages: the destination did not take them", "timeout in order")
    expect(entry.locator(".badge")).to_have_text("failed")
    sees(entry, f"queue {queue}")
    entry.get_by_role("link").click()
    page.get_by_role("link", name="See what is still open").click()
    expect(card(page, "33 messages")).to_be_visible()
    visit(page, "/history")

    press(card(page, "Activity"), "Details")
    visit(page, page.get_by_role("link", name="and 27 more").get_attribute("href"))
    expect(card(page, "33 messages")).to_be_visible()
    press(page, "Close this notice")
    page.reload()
    expect(card(page, "33 messages")).to_be_visible()
    expect(page.locator("#activity")).to_be_empty()


def blocked_broker(page):
    dialog = page.locator("#dialog")
    page.set_viewport_size(PHONE)
    page.get_by_role("button", name="Replay…").first.click()
    plan(page)
    all_readable(dialog.locator("button, td, input"))
    press(page, "Replay 5 messages")
    sees(dialog, "The broker has blocked publishing (low on memory)")
    press(page, "Cancel the replay")
    sees(dialog, "Stopping once", "blocked publishing")
    all_readable(dialog.get_by_role("button"))
    press(page, "Hide")
    all_readable(card(page, "Activity").get_by_role("button"))
    page.get_by_role("button", name="Stop now").click()
    sees(card(page, "Activity"), "unconfirmed, which may have arrived", "Try again")
    page.get_by_role("link", name="History").click()
    all_readable(card(page, "Replays and dismissals").locator("td:not(:empty)"))


def cut_connection(page):
    dialog = page.locator("#dialog")
    page.get_by_role("button", name="Replay…").first.click()
    start_replay(page, 500, rate="10")
    sees(dialog, re.compile(r"[1-9]\d* of 500 confirmed"))
    cue("cut")
    sees(dialog, "unconfirmed, which may have arrived", "may deliver them twice")
    expect(dialog).not_to_contain_text(re.compile(r"\d failed|Failed to send"))
    dialog.get_by_role("link", name="History").click()
    sees(card(page, "Replay"), "stopped", re.compile(r"\d unconfirmed"), "may have arrived")
    expect(card(page, "Replay")).not_to_contain_text(re.compile(r"\d failed"))


def store_down(page):
    page.get_by_role("button", name="Dismiss…").first.click()
    page.get_by_label("Why?").fill("test orders")
    plan(page)
    cue("silence")
    press(page, "Dismiss 4 messages")
    press(page, "Close")
    sees(card(page, "Activity"), "Dismissing 4 messages")
    cue("fail")
    sees(card(page, "Activity").get_by_role("alert"), "Could not dismiss 4 messages")


def too_few_permissions(page, origin):
    dialog = page.locator("#dialog")
    expect(card(page, "Check").locator(".finding, .notice.bad").first).to_be_visible()
    expect(card(page, "Check")).not_to_contain_text("No problems")
    page.get_by_role("button", name="Replay…").first.click()
    press(page, "See the plan")
    sees(dialog.get_by_role("alert"), f"The broker's user may not send to queue {origin}")
    expect(dialog).not_to_contain_text(re.compile("--yes|ACCESS_REFUSED"))
    expect(dialog.get_by_role("button")).to_have_text(["Close", "See the plan"])

    cue("grant the broker's, and take the store's")
    plan(page, "It cannot be recorded")
    expect(dialog).not_to_contain_text("--yes")
    expect(dialog.get_by_role("button", name="Replay 4 messages")).to_be_disabled()


def canary(page):
    page.get_by_role("button", name="Replay…").first.click()
    page.get_by_label("Try each cause first").check()
    page.get_by_role("spinbutton", name="messages").fill("1")
    plan(page)
    press(page, "Replay 3 messages")
    cue("sent")
    dialog = page.locator("#dialog")
    sees(dialog, "Canary: 1 sent, 1 came back", "The rest stays open")
    dialog.get_by_role("link", name="History").click()
    sees(card(page, "Replay"), "outcomecame back", "1 came back as shop.charge")
    page.get_by_role("link", name="Overview").click()
    sees(card(page, "Causes"), "1 died again")
