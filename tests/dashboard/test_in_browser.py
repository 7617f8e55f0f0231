"""The live pages as a visitor meets them. The tests share one browser."""

import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

import nlitune
from nlitune.errors import NlituneError
from nlitune.results.watching import Watcher
from nlitune.storage.connecting import open_database
from tests.dashboard.serving import api, serving
from tests.dashboard.test_states import ended_process, hold, join
from tests.toy import STUDY
from tests.workers.dashboard_actions import delete, rename

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("studies")]

MARKUP = "<b>a&b_%</b>"


@pytest.fixture(scope="module")
def browser(chromium):
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    errors = []
    with closing(browser.new_context(has_touch=True)) as context:
        context.set_default_timeout(120_000)
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert errors == []


@pytest.fixture
def bar_only(page):
    """optuna-dashboard's script takes seconds to start, and our bar works without it."""
    page.context.route("**/static/mended-*", lambda route: route.abort())


def test_the_live_page_works_by_keyboard_and_on_a_phone(page):
    rename(STUDY, MARKUP)
    best = nlitune.load_trials(MARKUP).sort_values("dev_loss").iloc[0]
    with serving() as server:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(server.address("/nlitune") + "&closed=3")
        card = page.locator(".study", has_text=MARKUP)
        assert "9 of 9 done" in card.inner_text()
        assert f"dev {best.dev_accuracy:.1%} · test {best.test_accuracy:.1%}" in card.inner_text()
        assert f"hidden_size={best.hidden_size}" in card.inner_text()

        card.locator("summary").focus()
        page.keyboard.press("Enter")
        card.locator(".heatmap .won").wait_for()
        assert page.url.endswith("?open=3")
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.keyboard.press("Tab")
        nlitune.optimize("other-toy-mini", sampler="random", trials=2)  # it goes above the others
        page.get_by_text("2 of 2 done").wait_for()
        page.keyboard.press("Enter")
        page.wait_for_url("**/nlitune/studies/3?study=*")
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.get_by_label("learning_rate").fill("0.5")
        page.keyboard.press("Enter")
        page.get_by_text("9 of 10 done").wait_for()
        assert nlitune.optimize(MARKUP).trials.learning_rate.tolist()[9:] == [0.5]
        page.get_by_text("10 of 10 done").wait_for()


def test_the_printed_address_lets_its_visitor_enqueue_once_and_withdraw(page):
    with serving() as server:
        page.goto(f"{server.url}/nlitune/studies/1")
        assert page.locator("form, button").count() == 0
        page.goto(server.address("/nlitune"))
        assert page.url == f"{server.url}/nlitune"

        page.goto(f"{server.url}/nlitune/studies/1")
        page.get_by_label("learning_rate").fill("0.5")
        page.get_by_role("button", name="Enqueue").dblclick()
        expect(page.locator("output")).to_contain_text("It is enqueued")
        (waiting,) = page.locator(".enqueued li").all_inner_texts()
        assert "learning_rate=0.5" in waiting
        page.get_by_role("button", name="Withdraw").click()
        page.get_by_text("9 of 9 done").wait_for()
        assert page.locator(".enqueued").count() == 0


def test_a_page_says_within_ten_seconds_that_its_server_hangs_and_then_recovers(page):
    with serving() as server:
        page.clock.install(time=0)
        page.clock.pause_at(1000)
        page.goto(f"{server.url}/nlitune")
        app, woken = server.get_app(), threading.Event()
        server.set_app(lambda *request: woken.wait() and app(*request))
        try:
            page.clock.run_for(10_000)  # and then the page's clock stands still
            assert "out of date" in page.get_by_role("alert").inner_text()
        finally:
            woken.set()
        page.clock.resume()
        expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.usefixtures("bar_only")
@pytest.mark.parametrize("path", ["/nlitune/studies/1", "/dashboard/studies/1"])
def test_a_page_that_is_loaded_while_the_database_is_away_opens_by_itself(page, monkeypatch, path):
    def away(*_):
        raise NlituneError("Cannot use the database")

    with serving() as server:
        with monkeypatch.context() as patch:
            patch.setattr(Watcher, "status_of", away)
            page.goto(server.url + path)
            assert "Cannot use the database" in page.locator("[role=alert]:visible").inner_text()
        page.get_by_text("9 of 9 done").wait_for()
        assert page.evaluate("performance.getEntriesByType('navigation')[0].type") == "reload"


@pytest.mark.usefixtures("bar_only")
def test_a_tab_follows_a_renaming_and_never_turns_into_another_study(page):
    with serving() as server:
        page.goto(f"{server.url}/nlitune/studies/2")
        rename(page.locator("h1").inner_text(), "mine")
        expect(page.locator("h1")).to_have_text("mine")
        theirs = page.context.new_page()
        theirs.goto(f"{server.url}/dashboard/studies/3")
        api(server, "studies/3")  # which optuna-dashboard then caches

        delete("mine")
        for tag in ("second", "third"):
            space = {"hidden_size": 2, "dropout": 0.1}
            nlitune.optimize(STUDY, tag=tag, space=space, max_epochs=1)
        detail = api(server, "studies/3")
        assert "third" in detail["name"]
        assert [each["name"] for each in detail["union_search_space"]] == sorted(space)

        theirs.get_by_text("This study was deleted.").wait_for()
        expect(page.get_by_role("alert")).to_have_text("This study was deleted.")
        assert "third" not in page.content()
        page.reload()
        assert page.locator("h1").inner_text() == "No such study"


def test_after_a_death_optunas_pages_have_the_state_and_the_curve_and_a_swipe_scrolls(page):
    with closing(open_database()) as database:
        hold(database, join(database, pid=ended_process()))
    assert nlitune.load_trials(STUDY).state.tolist() == ["WAITING", *["COMPLETE"] * 8]
    with serving() as server:
        page.goto(server.address("/"))
        card = page.get_by_role("heading", name=f"1. {STUDY}")
        assert "stalled: 8 of 9 done" in card.evaluate(
            "h => getComputedStyle(h, '::after').content"
        )
        card.click()
        curves = "document.getElementById('graph-intermediate-values')?.data?.length"
        assert page.wait_for_function(curves).json_value() == 9

        plot = page.locator("#graph-intermediate-values")
        plot.scroll_into_view_if_needed()
        box = plot.bounding_box()
        finger, top = page.context.new_cdp_session(page), box["y"]
        for kind, down in (("Start", 80), ("Move", 120), ("Move", 160), ("Move", 200), ("End", 0)):
            touches = [{"x": box["x"] + 200, "y": top + down}] if down else []
            finger.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches}
            )
        page.wait_for_function(
            f"plot => plot.getBoundingClientRect().y > {top + 40}", arg=plot.element_handle()
        )
