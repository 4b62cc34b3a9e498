import pytest
from helpers import open_browser_page, requires_chromium
from prediction_helpers import MARKUP, get_topic_project, start_server

pytest.importorskip("starlette")


@requires_chromium
def test_serve_page_on_input_updates_predictions_and_escapes_markup(tmp_path_factory):
    from playwright.sync_api import expect

    with (
        start_server(get_topic_project(tmp_path_factory.getbasetemp()), "bayes", "linear") as server_url,
        open_browser_page() as (page, console_messages, request_urls),
    ):
        page.goto(server_url)
        for text, expected_topic in (("goal team match", "sport"), (f"vote law party {MARKUP}", MARKUP)):
            page.locator("textarea").fill(text)
            expect(page.locator("article p")).to_have_text([f"y: {expected_topic}"] * 2)
        assert page.locator("img").count() == 0
        assert page.title() != "hit"
        assert console_messages == []
        assert f"{server_url}predict" in request_urls
        assert all(url.startswith(server_url) for url in request_urls)
        page.locator("input").fill("big")
        expect(page.locator("#error")).to_contain_text("is not a number")
        expect(page.locator("label:has(input) small")).to_have_text("Not a number.")
        expect(page.locator("#models")).to_have_css("opacity", "0.35")
        page.locator("input").fill("0.5")
        expect(page.locator("label:has(input) small")).to_be_empty()
        expect(page.locator("#models")).to_have_css("opacity", "1")
