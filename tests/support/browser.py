"""Steps and checks that tests of the dashboard in a browser share. Their fixtures are in `web/conftest.py`."""

from support.waiting import wait_until

MARKUP = "\"'><i id=markup>a/../b?c#d&amp;"
"""Text that breaks a page, or a link, that does not escape it. A page that took it as HTML has `#markup`."""

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True}
"""The options of `new_page` for a phone."""


def wait_for_update(page, locator, text):
    """Run the page's clock until a live update has brought this text."""
    __tracebackhide__ = True
    wait_until(lambda: page.clock.run_for(2000) or (locator.is_visible() and text in locator.inner_text()), what=text)


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]


def double_click_across_pages(page, button):
    """Click a button, and click the same spot again as soon as the next page is there.

    Animations stand still meanwhile, so that the second click is as quick on a busy machine.
    """
    button.hover()
    chromium = page.context.new_cdp_session(page)
    chromium.send("Animation.enable")
    chromium.send("Animation.setPlaybackRate", {"playbackRate": 0})
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    page.mouse.down()
    page.mouse.up()
    chromium.send("Animation.setPlaybackRate", {"playbackRate": 1})
