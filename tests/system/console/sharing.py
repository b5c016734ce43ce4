"""Journeys in a shared console, behind a sign-in proxy."""

from playwright.sync_api import expect
from steps import card, cue, mistake_beside, plan, press, saves, sees, visit

FROM_ELSEWHERE = """url => fetch(url, {mode: 'no-cors', credentials: 'include'}).catch(() => {})
    .then(() => {})"""


def sign_in(page, email):
    press(page, "Sign in with OpenID Connect")
    page.get_by_label("Email").fill(email)
    press(page, "Continue")


def signed_out(page):
    """The proxy's session ends while the page is open."""
    page.context.clear_cookies()
    press(page, "Refresh")
    sees(page.locator("main"), "You are signed out")
    press(page, "Sign in again")


def three_people(page, provider, ours, theirs, body):
    main, dialog = page.locator("main"), page.locator("#dialog")
    visit(page, "/?state=open")
    sign_in(page, "payments-oncall@example.com")
    sees(page.locator("#person"), "payments-oncall@example.com · payments")
    sees(page.locator("#all-messages"), "3")
    sees(card(page, "Causes"), "SECRET card refused")
    sees(card(page, "Dead-letter queues"), "In broker")
    expect(main).not_to_contain_text("orders")
    assert page.url.endswith("/?state=open")
    console = page.url.split("/?")[0]

    visit(page, f"/messages/{theirs}")
    sees(main, "in the queues of your teams")
    visit(page, f"/messages/{ours}")
    page.get_by_role("button", name="Download").click()
    saves(page, body.encode())
    press(page, "Replay…")
    plan(page)
    press(dialog, "Replay 1 message")
    sees(dialog, "Sent 1 message")
    dialog.get_by_role("link", name="See it in History").click()
    sees(card(page, "Replay"), "payments-oncall@example.com")
    expect(main).not_to_contain_text("unverified")

    # The provider is on the same host, so the browser does send the proxy's cookie from there.
    page.goto(f"{provider}/elsewhere")
    page.evaluate(FROM_ELSEWHERE, f"{console}/api/download?id={ours}")
    page.goto(f"{console}/messages")
    sees(main, "3 messages")

    cue("rotate the keys")
    signed_out(page)
    sign_in(page, "payments-support@example.com")
    sees(main, "3 messages", "IllegalStateException")
    expect(main).not_to_contain_text("SECRET")
    page.get_by_role("searchbox").fill("iban")
    press(page, "Search")
    mistake_beside(page.get_by_role("searchbox"), "may read messages")
    visit(page, "/")
    page.locator("a.cause").click()
    sees(card(page, "Cause"), "IllegalStateException")
    page.locator("a[data-row]").first.click()
    sees(main, "None of your teams may read this message")
    expect(main).not_to_contain_text("SECRET")
    press(page, "Dismiss…")
    dialog.get_by_role("textbox").fill("refunded")
    plan(page)
    press(dialog, "Dismiss 1 message")
    sees(dialog, "Dismissed 1 message")
    press(dialog, "Done")

    signed_out(page)
    sign_in(page, "sales@example.com")
    sees(main, "signed in as sales@example.com", "in no team")
    expect(page.locator("body")).not_to_contain_text("payments")


def two_replays(page, provider):
    """A person in several teams watches a replay of two, and cancels one."""
    main, replays = page.locator("main"), page.locator("#activity .replaying")
    visit(page, "/messages?text=iban")
    sign_in(page, "both@example.com")
    sees(main, "only the queues of payments, since orders-support may not read")
    cue("start them")
    expect(replays).to_have_count(2)
    sees(replays.filter(has_text="for payments"), "payments-oncall@example.com")
    press(replays.filter(has_text="for orders-support"), "Cancel the replay")
    sees(page.locator("#activity"), "Replay incomplete", "Cancelled")
    expect(replays).to_have_count(1)
