"""Chromium with the network off."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright


@contextmanager
def offline_page(chromium, **device):
    """A page that must log no error and ask for nothing beyond this machine."""
    faults = []

    def only_local(route):
        address = urlsplit(route.request.url)
        if address.scheme == "file" or address.hostname == "127.0.0.1":
            route.continue_()
        else:
            faults.append(f"asked for {route.request.url}")
            route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | device)
        page.set_default_timeout(120_000)
        page.context.route("**/*", only_local)
        # Plotly logs its warnings as traces.
        loud = ("error", "trace")
        page.on("console", lambda note: note.type in loud and faults.append(note.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        yield page
        browser.close()
    assert faults == []


def drawn_figures(frame):
    """Unfold a report. Returns how many figures it shows, having checked each for marks."""
    frame.locator("body[data-drawn]").wait_for(state="attached")
    frame.locator(".fold").evaluate_all("folds => { folds.forEach(f => f.open = true); draw(); }")
    frame.locator("body[data-drawn]").wait_for(state="attached")
    marks = frame.locator(".plot:visible").evaluate_all(
        "plots => plots.map(plot => plot.querySelectorAll("
        "'.point, .js-line, .hm image, .contour path, .parcats path').length)"
    )
    assert all(marks)
    return len(marks)
