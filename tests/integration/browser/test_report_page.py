import pytest
from helpers import open_browser_page, requires_chromium
from report_helpers import MARKUP, get_markup_project

from foldwise.report.elements import Table
from foldwise.report.rendering import render_page


@requires_chromium
def test_report_page_with_markup_in_data_is_offline_escaped_and_sortable(tmp_path_factory):
    from playwright.sync_api import expect

    project = get_markup_project(tmp_path_factory.getbasetemp())
    report_url = project.report().as_uri()
    with open_browser_page() as (page, console_messages, request_urls):
        page.goto(report_url)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        expect(page.locator(".chart:empty")).to_have_count(0)
        page.locator("section:has-text('The worst slices')").scroll_into_view_if_needed()
        assert page.locator("img, svg a, a[href*='x.test']").count() == 0
        assert page.locator("td", has_text=MARKUP).count() >= 3
        assert page.locator("svg text", has_text="<a href=").count() >= 3
        assert page.title() == project.root.name
        assert console_messages == []
        assert [url for url in request_urls if not url.startswith("data:")] == [report_url]
        leaderboard = page.locator("section:has(h3:text-is('The board'))")
        leaderboard.get_by_role("button", name="logloss").dblclick()
        expect(leaderboard.locator("td").first).to_have_text("(the constant baseline)")


@requires_chromium
@pytest.mark.slow
def test_report_table_on_phone_sorts_decimals_and_keeps_first_column_in_view():
    rows = [{"name": "row", "x": text, **dict.fromkeys("abcdefgh", "wide cell")} for text in ("0.5", "-2", "0.25", "")]
    with open_browser_page() as (page, _, _):
        page.set_viewport_size({"width": 375, "height": 667})
        page.set_content(render_page("", "", [], {"Section": [Table("Table", rows)]}))
        page.get_by_role("button", name="x").click()
        assert page.locator("td:nth-child(2)").all_text_contents() == ["-2", "0.25", "0.5", ""]
        left_edge = page.locator("td").first.bounding_box()["x"]
        assert page.locator(".table").evaluate("table => (table.scrollLeft = 300, table.scrollLeft)") == 300
        assert page.locator("td").first.bounding_box()["x"] == left_edge
