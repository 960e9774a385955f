"""The page, used in Chromium as a reader would use it."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import kernelscope
from kernelscope.report import html
from kernelscope.report.explorer import models
from kernelscope.toolchain import versions
from kernelscope.workflows import linting
from tests import networks, synthetic
from tests.browsing import follow_a_finding, in_sight, selected
from tests.conftest import RUNS, SAMPLES, SHARED, analyze, finding
from tests.report.test_reports import HOSTILE, hostile_trace
from tests.synthetic import FP16_CONV, INT8_CONV, Export, layer

SLOW = SAMPLES / "slow-pair"
PAIR = ("compare", SLOW / "fp16", SLOW / "int8")
PHONE = {"viewport": {"width": 390, "height": 700}}


def long_engine(blocks=82):
    """As many layers as a small detector has: residual blocks whose skip inputs are floats."""
    rows, skip = [], "x:Half"
    writes_floats = INT8_CONV.replace("i8i8", "i8f16")
    for number in range(blocks):
        stem = f"/model.{number}/a/rather/long/path/of/modules/as/exporters/write/them"
        rows += [
            (layer(f"{stem}/QuantizeLinear", "Reformat", [skip], f"q{number}", Origin="QDQ"), 0.02),
            (layer(f"{stem}/cv1/Conv", "CaskConvolution", [f"q{number}"], f"c{number}", tactic=INT8_CONV), 0.01),
            (
                layer(
                    f"{stem}/cv2/Conv + {stem}/Add", "CaskConvolution", [f"c{number}", skip], f"y{number}:Half",
                    tactic=writes_floats,
                ),
                0.01 + number / 1e4,
            ),
        ]  # fmt: skip
        skip = f"y{number}:Half"
    return synthetic.engine("long", rows)


def test_the_verdict_comes_first_and_every_picture_has_the_same_colours(opened):
    page = opened(*PAIR)
    assert page.inner_text("main").startswith("INT8 is 35% slower")
    assert page.locator(".waterfall tr.loss").first.inner_text().startswith("qdq-breaks-fusion")
    colours = {
        page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{style}")
        for selector, style in (
            (".timeline .c-int8", "backgroundColor"),
            (".graph circle.c-int8", "fill"),
            (".bars .c-int8 i", "backgroundColor"),
        )
    }
    assert colours == {"rgb(0, 158, 115)"}


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_a_finding_leads_to_its_layer_and_neighbours_in_a_long_engine(opened, screen):
    page = opened("analyze", long_engine(), **screen)
    assert page.locator(".edits tbody tr").count() == 82 and page.locator(".graph a").count() == 246
    follow_a_finding(page)


def test_a_transformers_finding_leads_to_its_kernel_and_on_to_the_block(opened):
    page = opened("analyze", RUNS / "bert-counters/int8-qdq")
    page.locator("[id$=unfused-attention] p a").first.click()
    blamed = finding(analyze(RUNS / "bert-counters/int8-qdq"), "unfused-attention").details[0].name
    assert page.inner_text(".panel h3") == blamed and in_sight(page.locator(".kernels tr.selected"))
    page.locator(".its-layers a").click()
    block = max(analyze(RUNS / "bert-counters/int8-qdq").layers, key=lambda row: len(row.kernels))
    times = [float(text.split()[0]) for text in page.locator(".its-kernels summary b").all_inner_texts()]
    assert len(times) >= len(block.kernels) > 8 and times == sorted(times, reverse=True)
    assert "compiled as a whole" in page.inner_text(".panel") and page.locator(".graph a.selected").count() == 1
    page.locator(".its-kernels summary").first.click()
    assert page.locator(".its-kernels [open] mark").inner_text() in page.inner_text(".its-kernels [open] .whole")
    assert re.match(r"Rule [\w-]+ matches the marked part\. \w+", page.inner_text(".its-kernels [open] .why"))
    page.get_by_text("Where else it runs").first.click()
    assert block.name[:20] in page.inner_text(".its-layers") and page.locator(".kernels tr.selected").count() == 1


def test_attention_is_named_by_the_model_and_without_it_the_page_asks_for_the_model(opened):
    folder = RUNS / "bert-counters/int8-qdq"
    assert re.search(r"Its nodes are \S+MatMul, \S+Softmax", opened("analyze", folder).inner_text("[id$=attention]"))
    page = opened("analyze", folder / "trace.sqlite.xz", folder / "layers.json.xz")
    assert "add --model MODEL.onnx" in page.inner_text("[id$=unfused-attention]")
    assert "kernelscope analyze PATH --model MODEL.onnx" in page.inner_text(".unknowns")


def test_the_outlook_names_the_rows_of_the_table_that_it_counts(opened, shared):
    page = opened("compare", *(SHARED / "models/engines" / name for name in ("bert-fp16", "bert-inputs")))
    rows = dict(re.findall(r"([\w-]+) .*\s\+([\d.]+) ms", page.inner_text(".waterfall")))
    outlook = page.get_by_text("would take about").inner_text()
    assert outlook.startswith(f"Without the {rows.pop('unfused-attention')} ms of unfused-attention")
    others = float(re.search(r"only if the other losses, ([\d.]+) ms", outlook)[1])
    assert others == pytest.approx(sum(map(float, rows.values())), abs=0.002)


def test_a_comparison_of_exports_asks_for_the_gpu_or_the_log_and_for_two_latencies(opened):
    for name, time in (("a", 1.0), ("b", 2.0)):
        synthetic.write(
            f"{name}.json", json.dumps([{"count": 9}, {"name": "conv", "timeMs": 9 * time, "averageMs": time}])
        )
    page = opened("compare", "a.json", "b.json")
    assert re.search("log.*\nkernelscope compare BASELINE CANDIDATE --gpu NAME", page.inner_text(".next"))
    assert "kernelscope compare BASELINE CANDIDATE --latency MS,MS" in page.locator("kbd").all_inner_texts()
    assert "no fast INT8" in opened("compare", "a.json", "b.json", "--gpu", "Nano").inner_text("h1")


def test_a_long_table_of_edits_says_that_it_goes_on(opened):
    page = opened("analyze", long_engine(20))
    box = page.locator(".edits .scroll")
    assert box.evaluate("box => box.scrollHeight > box.clientHeight")
    page.get_by_role("button", name="Show all 20 edits").click()
    assert box.evaluate("box => box.scrollHeight <= box.clientHeight")


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_search_finds_a_tensor_and_brings_its_layer_into_sight(opened, screen):
    page = opened("analyze", long_engine(), **screen)
    search = page.get_by_label("Search")
    search.fill("q70")
    search.evaluate("input => input.scrollIntoView({block: 'end'})")
    page.keyboard.press("Enter")
    assert selected(page).startswith("/model.70/") and in_sight(page.locator(".graph a.selected"))
    expect(search).to_be_focused()


def test_sorting_starts_at_the_first_row(opened):
    box = opened("analyze", long_engine()).locator(".layers")
    box.evaluate("box => box.scrollTop = 900")
    box.get_by_role("button", name="layer").click()
    assert box.evaluate("box => box.scrollTop") == 0


def test_the_keyboard_keeps_its_place_through_a_selection(opened):
    page = opened("analyze", long_engine(4))
    row, edit, panel = page.locator(".graph a").nth(2), page.locator(".edits a").first, page.locator(".panel")
    row.press("Enter")
    expect(row).to_be_focused()
    page.locator(".producers a").first.press("Enter")
    expect(panel).to_be_focused()
    page.get_by_label("Close").press("Enter")
    expect(row).to_be_focused()
    for leave in (lambda: page.keyboard.press("Escape"), page.go_back):
        edit.press("Enter")
        expect(panel).to_be_focused()
        leave()
        expect(edit).to_be_focused()
    edit.press("Enter")
    page.get_by_text("See why").first.press("Enter")
    expect(page.locator(".finding").first).to_be_focused()


def test_a_node_takes_a_class_and_a_note(browser):
    networks.inputs_only("model.onnx")
    result, structure = linting.lint(Path("model.onnx"), versions.NEWEST)
    conv = next(node for node in structure.nodes if node.op == "Conv")
    page = browser.new_page()
    page.set_content(html.render_model(result, structure, {conv.name: models.NodeStyle("fp16", "<b>too few</b>")}))
    page.get_by_label("Search").fill(conv.outputs[0])
    page.get_by_label("Search").press("Enter")
    assert page.locator(".graph a.selected circle.c-fp16").count() == page.locator(".graph .c-fp16").count() == 1
    assert page.locator(".node-note").all_text_contents() == ["<b>too few</b>"] * 2


def test_the_edits_can_be_copied(opened):
    page = opened(*PAIR, permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy the table").click()
    page.get_by_text("Copied").wait_for()
    rows = [line.split("\t") for line in page.evaluate("navigator.clipboard.readText()").splitlines()]
    assert [row[:2] for row in rows[1:]] == kernelscope.compare(*PAIR[1:]).edits[["action", "node"]].values.tolist()


def test_back_restores_the_place_and_a_link_works_twice(opened):
    page = opened(*PAIR)
    link = page.locator(".edits a").nth(2)
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    link.click()
    first, address = selected(page), page.url
    page.locator("#r0 .consumers a").first.click()
    assert selected(page) != first
    page.go_back()
    assert selected(page) == first
    page.go_back()
    assert page.evaluate("scrollY") == place and page.locator(".graph a.selected").count() == 0
    for _ in range(2):
        link.click()
        assert selected(page) == first and in_sight(page.locator(".graph a.selected"))
    page.goto("about:blank")
    page.goto(address)
    assert selected(page) == first and in_sight(page.locator(".graph a.selected"))


def test_search_finds_whole_names_counts_them_and_moves_the_graph(opened):
    page = opened("analyze", long_engine())
    name = analyze("long").layers[-4].name
    assert name not in page.inner_text(".layers"), "it is too long for its label"
    page.get_by_label("Search").fill(name)
    assert page.inner_text("output").startswith("1 of 246 layers")
    assert page.locator(".layers tbody tr:visible").count() == 1 and page.evaluate(
        "document.querySelector('.graph').scrollTop"
    )
    page.get_by_label("Search").press("Enter")
    assert selected(page) == name and "Conv+Add" in page.locator(".graph a.selected .op").text_content()
    page.get_by_label("Search").fill("no such name")
    assert page.inner_text("output").startswith("0 of 246")


def test_tables_sort_and_the_graph_zooms(opened):
    page = opened("analyze", SLOW / "int8")
    page.locator(".layers").get_by_role("button", name="ms").press("Enter")
    times = [float(text) for text in page.locator(".layers tbody td:first-child").all_inner_texts()]
    assert times == sorted(times) and "warm-up included" in page.inner_text(".views")
    heights = []
    for button in ("Zoom in on the graph", "Reset the graph's zoom", "Zoom out of the graph"):
        page.get_by_label(button).click()
        heights.append(page.locator(".graph svg").bounding_box()["height"])
    assert heights[0] > heights[1] > heights[2]


def test_timeline_bars_name_their_kernels_and_take_the_keyboard(opened):
    export = Export()
    with export.range("ExecutionContext::enqueue", 1), export.range("{ForeignNode[a...b]}", 1):
        for number in range(290):
            export.kernel(f"{FP16_CONV}_{number}", 1000)
    page = opened("analyze", export.save())
    bars = page.locator(".timeline a")
    assert len(set(bars.evaluate_all("bars => bars.map(bar => bar.title)"))) == 290
    narrow = bars.first.bounding_box()["width"]
    page.get_by_label("Zoom in on the timeline").click(click_count=2)
    assert bars.first.bounding_box()["width"] == pytest.approx(4 * narrow, rel=0.05)
    bars.nth(150).click()
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert f"{FP16_CONV}_151," in page.inner_text(".pointed")
    assert page.inner_text(".panel h3") == f"{FP16_CONV}_151"


def test_a_layer_has_one_time(opened):
    synthetic.write(long_engine(4) / "run.log", synthetic.log(0.12))  # the profile, at 0.16 ms, runs high
    page = opened("analyze", "long")
    costliest = page.locator(".finding p:has(a)").first
    time = re.search(r"([\d.]+) ms", costliest.inner_text())[1]
    costliest.locator("a").click()
    assert page.locator(".graph a.selected .time").text_content() == time
    assert page.inner_text(".layers .selected td") == time
    assert set(re.findall(r"([\d.]+) ms", page.inner_text(".panel"))) == {time}


def test_the_page_says_what_is_unknown_and_what_would_settle_it(opened):
    page = opened("analyze", synthetic.write("k.csv", synthetic.kernel_csv({INT8_CONV: (1, 900), "mine": (1, 900)})))
    assert {"kernelscope capture -- COMMAND", "kernelscope rules suggest PATH"} <= set(
        page.locator(".unknowns kbd").all_inner_texts()
    )


def test_lint_and_fix_mark_their_edits_in_the_graph(opened):
    networks.inputs_only("model.onnx")
    page = opened("lint", "model.onnx")
    edits = kernelscope.lint("model.onnx").edits
    assert page.locator(".graph .change").count() == edits.node.nunique() > 0
    page.locator(".edits a").first.click()
    assert page.inner_text(".panel h3") == edits.node[0] and in_sight(page.locator(".graph a.selected"))
    page = opened("fix", "model.onnx", "-o", "fixed.onnx", "--no-measure", option="--report", **PHONE)
    assert [text.split(":")[0] for text in page.locator(".versions tbody th").all_inner_texts()] == ["before", "after"]
    assert page.locator(".graph .change").count() and "speed was not measured" in page.inner_text(".unknowns")


@pytest.mark.parametrize(
    "path", [SAMPLES / "resnet18", RUNS / "batch-sweep", RUNS / "bert-counters"], ids=lambda p: p.name
)
def test_light_dark_and_a_phone(opened, path):
    pages = [opened("analyze", path, color_scheme=scheme, **PHONE) for scheme in ("light", "dark")]
    assert len({page.evaluate("getComputedStyle(document.body).backgroundColor") for page in pages}) == 2


def test_the_page_is_linked_in_a_notebooks_frame(browser):
    page = browser.new_page()
    page.set_content(kernelscope.analyze(SLOW / "int8")._repr_html_())
    page.frame_locator("iframe").locator(".edits a").first.click()
    expect(page.frame_locator("iframe").locator(".graph a.selected")).to_have_count(1)


def test_names_that_look_like_html_stay_text(opened):
    page = opened("analyze", hostile_trace())
    page.locator(".layers a", has_text="onerror").click()
    assert page.locator("img").count() == 0 and selected(page) == HOSTILE[1]
