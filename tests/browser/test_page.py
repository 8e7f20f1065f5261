"""The HTML report in headless Chromium."""

import os
import shutil

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.commands import SAMPLES, graphopt, saved

HOSTILE = '</script><script>document.title = "owned"</script><img src="x.png" onerror="alert(1)">'


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install Chromium, or name it in $CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, folder):
    """Opens a command's report. The page must request nothing else, and log no error."""
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(*arguments):
        graphopt(*arguments, "--report", "report.html")
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert (requests, errors) == ([(folder / "report.html").as_uri()], [])


def test_each_failure_is_drawn_with_its_shapes(show):
    page = show("infer", SAMPLES / "broken.onnx")
    expect(page.locator(".card.error svg")).to_have_count(3)
    expect(page.locator(".card.error svg").first).to_contain_text("float32[batch, 48]")
    page.get_by_role("combobox", name="Shape").select_option("FAILED")
    expect(page.locator(".variables tbody tr")).to_have_count(3)


def test_an_optimization_has_its_charts_and_times(show):
    page = show("run-passes", SAMPLES / "transformer.onnx", "-o", "out.onnx", "--time-passes")
    row = page.locator(".bars tr", has_text="Unsqueeze")
    before, after = (row.locator(bar).bounding_box()["width"] for bar in (".before", ".after"))
    assert before > after
    expect(page.locator("tr", has_text="fold-constants").locator("td").nth(3)).to_contain_text(".")
    expect(page.locator("svg.memory polygon")).to_be_visible()
    expect(page.get_by_text("outputs are reproducible")).to_be_visible()


def test_ten_thousand_variables_are_searched_and_paged_by_keyboard(show):
    nodes = " ".join(f"v{i + 1} = Relu(v{i})" for i in range(9999))
    page = show("infer", saved("m.onnx", f"(float[N] v0) => (float[N] v9999) {{ {nodes} }}"))
    expect(page.locator("output")).to_have_text("1 to 50 of 10000")
    expect(page.locator(".variables tbody tr")).to_have_count(50)
    for _ in range(12):
        if page.evaluate("document.activeElement.type") != "search":
            page.keyboard.press("Tab")
    page.keyboard.type("v99")
    expect(page.locator("output")).to_have_text("1 to 50 of 111")
    page.get_by_role("button", name="Next").press("Enter")
    expect(page.locator("output")).to_have_text("51 to 100 of 111")


def test_it_follows_the_colour_scheme_and_the_switch(show):
    page = show("infer", SAMPLES / "cnn.onnx")
    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", "rgb(20, 23, 28)")
    page.get_by_role("button", name="Light or dark").press("Space")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_name_stays_text(show):
    model = onnx.load(saved("m.onnx", "(float[2] x, float[3] u) => (float[?] y) { y = Add(x, u) }"))
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = HOSTILE
    onnx.save(model, "m.onnx")
    page = show("infer", "m.onnx")
    expect(page.locator(".variables td").first).to_have_text(HOSTILE)
    expect(page.locator("summary")).to_contain_text(HOSTILE)
    expect(page.locator("img")).to_have_count(0)
    assert page.title() == "graphopt infer m.onnx"
