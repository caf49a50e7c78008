"""Every kind of page passes axe and fits its screen, light on a desktop and dark on a phone."""

import pytest
from playwright.sync_api import expect

from tests.web.browsing import drawn, serious_findings, traces
from tests.web.sites import SLOWER_PULL_REQUEST

pytestmark = pytest.mark.browser

SCREENS = {
    "light desktop": {"color_scheme": "light"},
    "dark phone": {"color_scheme": "dark", "viewport": {"width": 375, "height": 800}, "has_touch": True},
}


@pytest.fixture(scope="module")
def addresses(site):
    shapes, mixed = site.shapes, site.odd["mixed again"]
    state = site.api.states(mixed)[0]
    finding = site.api.get("/api/v1/findings", project="branch")["items"][0]["id"]
    job = site.api.post("/api/v1/jobs", {"project": "shapes", "suite": "default"})["id"]
    return [
        *("/", "/projects/branch", "/compare?project=demo", "/runs?project=shapes", "/upload", "/signin", "/nowhere"),
        *(f"/compare{view}?{shapes.query}&limit=8" for view in ("", "/benchmarks", "/plot")),
        *(f"/runs/{mixed}{view}?limit=8" for view in ("", "/files")),
        *(f"/history{view}?project=branch" for view in ("", "/drift")),
        *("/history/noise?project=demo&limit=3", "/findings?project=demo", f"/findings/{finding}"),
        *(f"/states/{state['id']}?cmp={mixed}", f"/series/{site.api.states(site.branch[0])[0]['series']}"),
        *("/jobs", "/jobs/new", f"/jobs/{job}", "/workers", "/deliveries", "/docs"),
    ]


@pytest.mark.parametrize("screen", SCREENS)
def test_no_page_has_a_serious_finding_or_scrolls_sideways(open_browser, site, addresses, screen):
    page = open_browser(site.url, refusals=[404], **SCREENS[screen])
    faults = {}
    for address in addresses:
        page.goto(address)
        if page.locator("[data-plot]").count():
            drawn(page, page.locator("[data-plot]").first.get_attribute("data-plot"))
        is_too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
        if found := serious_findings(page) + ["too wide"] * is_too_wide:
            faults[address] = found
    assert faults == {}


def test_the_chosen_theme_recolours_plots_and_outlasts_the_page(page):
    page.goto(SLOWER_PULL_REQUEST)
    canvas = drawn(page, "changes")
    light = traces(canvas)[-1]["marker"]["color"]
    page.get_by_role("button", name="Switch between light and dark").dispatch_event("click")
    expect(canvas.locator(".scatterlayer .point").last).not_to_have_css("fill", light)
    page.goto("/jobs")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
