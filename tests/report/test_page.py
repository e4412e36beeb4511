"""The page in a real browser, which is given only local files and can resolve no name."""

import shutil

import pytest

from feedrate.api.report import render
from feedrate.model import figures
from feedrate.report.kinds import document_of
from tests.report.stored import HOSTILE, JOBS, NAMES, hostile, stored

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
CHARTS = {
    "measure": {"Rates", "Rate over time", "Waits", "Memory over time"},
    "limits": {"Rates", "Limits"},
    "cluster": {"Nodes", "Ranks", "Scaling over the cluster"},
    "demo": {"Stage costs", "Rates"},
    "diagnose": {"Stage costs"},
    "watch": {"Rate over time", "Waits"},
    "diagnosed-job": {"Wall clock", "Stage costs", "Blocks of steps behind the verdict"},
    "watched-job": {"Wall clock", "Rate over time"},
    "compare": {"Speed-up"},
    "transfer": {"Transfer rate against size"},
    "cores": {"Scaling over cores"},
    "micro": {"Rates"},
    "trace": {"Where the time went"},
    "inspect": {"Bytes by field"},
}


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page at a phone's width. It may log no error, and ask for nothing but itself."""
    page = browser.new_page(viewport={"width": 360, "height": 800})
    page.set_default_timeout(120_000)
    path, page.errors, requests = tmp_path / "page.html", [], []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def show(content):
        path.write_bytes(content)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert (page.errors, requests) == ([], [path.as_uri()])


@pytest.mark.parametrize("name", [*NAMES, *JOBS])
def test_every_kind_of_run_draws_on_a_phone_and_users_text_stays_text(show, name):
    run = hostile(stored(name))
    page = show(render(run, "html"))
    assert page.text_content("h1") == figures.plain(document_of(run).heading)
    assert CHARTS[name] <= set(page.locator("figure h2").all_text_contents())
    plots = page.locator(".plot").count()
    assert page.locator(".xtitle").count() == page.locator(".ytitle").count() == plots
    assert page.locator("main img, main a").count() == 0
    assert figures.plain(HOSTILE) in page.text_content("main .listing:last-of-type >> nth=-1")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("name", ["limits", "cluster", "demo", *JOBS])
def test_no_card_is_left_empty_below_what_it_holds(show, name):
    page = show(render(stored(name), "html"))
    page.set_viewport_size({"width": 1280, "height": 800})
    unused = """cards => cards.map(card => {
        const [box, last] = [card, card.lastElementChild].map(each => each.getBoundingClientRect());
        const padding = parseFloat(getComputedStyle(card).paddingBottom);
        return (box.bottom - last.bottom - padding) / box.height;
    })"""
    assert max(page.locator(".card").evaluate_all(unused)) < 0.2


def test_tooltips_show_a_name_as_it_is(show):
    page = show(render(hostile(stored("measure")), "html"))
    page.hover(".bar")
    assert page.is_visible(".bar .tip")
    page.locator(".plot", has_text="Waits").locator(".point >> nth=5").hover(force=True)
    assert figures.line(HOSTILE) in page.text_content(".hovertext")
    assert page.locator(".hovertext a").count() == 0


def test_plots_follow_the_theme_and_the_menu(show):
    run = stored("limits")
    page = show(render(run, "html"))
    plot = page.locator(".plot", has_text="Rate over time")
    shaded = "plot => plot.querySelector('.canvas').layout.shapes[0].x1"
    before = plot.evaluate(shaded)
    plot.locator("select").select_option(index=1)
    warmups = {
        each.first_item_seconds + each.warmup_seconds for each in run.results if not each.is_level
    }
    assert {before, plot.evaluate(shaded)} == warmups
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector(".main-svg[style*='rgb(26, 31, 39)']")


def test_the_policy_blocks_any_request_and_any_other_script(show):
    planted = b"<script>document.title = 'ran'</script></main>"
    page = show(render(stored("trace"), "html").replace(b"</main>", planted))
    assert page.title() != "ran"
    assert page.evaluate("fetch('data:,x').then(() => 'fetched', () => 'blocked')") == "blocked"
    assert any("default-src 'none'" in error for error in page.errors)
    page.errors.clear()


def test_a_notebooks_cell_is_small_and_keeps_its_own_styles(show):
    run = hostile(stored("demo"))
    cell = run._repr_html_()
    assert len(cell) < 100_000
    page = show(f"<meta charset=utf-8><style>h1 {{display: none}}</style>{cell}".encode())
    frame = page.frame_locator("iframe")
    assert frame.locator("h1").is_visible()
    assert frame.locator(".bar").count() > 1
    assert page.locator("body > *").count() == 1
    height = page.locator("iframe").bounding_box()["height"]
    assert height == pytest.approx(frame.locator("html").bounding_box()["height"], abs=1)
