"""The HTML report in headless Chromium. Every page must open with no message on the console and no request."""

import re
import shutil
from pathlib import Path

import pytest
from models import Program, stack
from playwright.sync_api import sync_playwright
from running import MIB, ROOT, host, layers, mpirun, report, run

TIMES = "\N{MULTIPLICATION SIGN}"
TABLE = """[...document.querySelectorAll('#layers tbody tr[data-layer]')].map((row) => [
  row.dataset.layer,
  Object.fromEntries([...row.querySelectorAll('[data-column]')].map((cell) => [cell.dataset.column, cell.title]))])"""


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium-headless-shell"))


@pytest.fixture
def show(browser):
    trouble, context = [], browser.new_context(viewport={"width": 1280, "height": 900})

    def opened(*options, command="report"):
        run("layermem", command, *options, "-o", "page.html")
        page, address = context.new_page(), Path("page.html").resolve().as_uri()
        page.set_default_timeout(10_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: request.url == address or trouble.append(request))
        page.goto(address)
        return page

    yield opened
    context.close()
    assert trouble == []


def scripted(*words, rank=0, ranks=1, status=0, env=None):
    run("scripted", "start", *words, status=status, env={"RANK": str(rank), "WORLD_SIZE": str(ranks), **(env or {})})


def holding(**sizes):
    return [
        word for name, size in sizes.items() for word in (f"enter={name.replace('_', '.')}", f"alloc={size}", "exit")
    ]


def number(text):
    return int(re.search(r"([\d,]+) bytes?", text)[1].replace(",", ""))


def table(page):
    """Each row's bytes by column, without the zeros."""
    rows = page.evaluate(TABLE)
    return {name: {key: number(text) for key, text in row.items() if text and number(text)} for name, row in rows}


def expected(figures, moment):
    def row(layer):
        total = sum(layer[moment].values())
        return layer[moment] | {"max": layer["max_bytes"]} | ({"total": total} if total else {})

    return {name: row(layer) for name, layer in figures.items() if layer["max_bytes"]}


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def in_view(page):
    return tuple(map(int, re.search(r"(\d+) to (\d+) of", page.inner_text("#timeline .hint")).groups()))


@pytest.fixture
def tree(show):
    scripted(*holding(net_a_x=3000, net_a_y=500, net_b=2000, net=100, loss=7), "step")
    return show()


def test_the_examples_page_has_the_jsons_figures_and_each_ranks_shard_in_its_place(show):
    job = [*mpirun(6), "distconv", "--grid", "3x2x1", "--size", "32", "--steps", "2", "--report", "none"]
    run("layermem", "run", "--malloc", "--", *job)
    page, result = show("--no-fold"), report()
    worst = result["across_ranks"]["host"]["peak"]["rank_of_max"]
    at = host(result, worst)["peak_at"]
    assert number(page.get_attribute(".peak", "title")) == host(result, worst)["peak_bytes"]
    assert page.inner_text(".where") == f"Rank {worst}, step {at['step']}, {at['phase']} of {at['layer']}, in training"
    assert all(finding["message"] in page.inner_text("#advice") for finding in result["findings"])
    assert table(page) == expected(layers(result, worst), "at_peak")
    for key in ("ArrowLeft", "ArrowRight"):  # the same moment, from the step's own changes
        page.press("#timeline canvas", key)
    assert table(page) == expected(layers(result, worst), "at_peak")
    click(page, "At the end")
    assert table(page) == expected(layers(result, worst), "live")

    for key in ("ArrowDown",) * 4:
        page.press("#heat canvas", key)
    for rank in range(6):
        said = page.inner_text("#heat .hint")
        assert f", rank {rank}: " in said
        assert number(said) == layers(result, rank)[said.split(",")[0]]["max_bytes"]
        page.press("#heat canvas", "ArrowRight")

    boxes = []
    for rank, tile in enumerate(page.locator(".tile").all()):
        shard = next(each for each in layers(result, rank)["conv1"]["tensors"] if each["name"] == "in")
        local, stored = (
            "\N{MULTIPLICATION SIGN}".join(map(str, shard[key])) for key in ("local_shape", "stored_shape")
        )
        assert tile.get_attribute("aria-label").startswith(f"Rank {rank}: {local}, stored as {stored}")
        boxes.append(tile.bounding_box())
    xs, ys = (sorted({box[axis] for box in boxes}) for axis in "xy")
    assert [(ys.index(box["y"]), xs.index(box["x"])) for box in boxes] == [divmod(rank, 2) for rank in range(6)]


def test_the_tree_sums_its_children_and_folds(tree):
    def totals():
        return [
            (row.get_attribute("data-layer"), number(row.locator("[data-column=total]").get_attribute("title")))
            for row in tree.locator("#layers tbody tr").all()
        ]

    below_a = [("net.a.x", 3000), ("net.a.y", 500)]
    assert totals() == [("net", 5600), ("net.a", 3500), *below_a, ("net.b", 2000), ("net", 100), ("loss", 7)]
    tree.get_by_label("Children of net.a").press("Enter")
    assert [name for name, _ in totals()] == ["net", "net.a", "net.b", "net", "loss"]
    tree.keyboard.press("Enter")  # the focus has stayed
    assert totals()[2:4] == below_a
    click(tree, "Collapse all")
    assert totals() == [("net", 5600), ("loss", 7)]


def test_columns_sort_both_ways_and_search_narrows(tree):
    click(tree, "Flat")
    by_size = ["net.a.x", "net.b", "net.a.y", "net", "loss"]
    assert list(table(tree)) == by_size
    tree.click("#layers thead [data-key=total]")
    assert list(table(tree)) == by_size[::-1]
    tree.click("#layers thead [data-key=name]")
    assert list(table(tree)) == sorted(by_size)
    tree.fill("#search", " NET.A")
    assert list(table(tree)) == ["net.a.x", "net.a.y"]
    assert number(tree.get_attribute("tfoot [data-column=total]", "title")) == 3500
    tree.fill("#search", "(")
    assert "No layer matches" in tree.inner_text("#layers")


def test_the_icicle_is_to_scale_and_is_linked_to_the_table(tree):
    def width(name):
        return tree.locator(f"#icicle [aria-label^='{name}:']").bounding_box()["width"]

    assert width("net.b") / width("net.a") == pytest.approx(2000 / 3500, abs=0.01)
    click(tree, "Collapse all")
    tree.click("#icicle [aria-label^='net.a:']")
    assert (tree.get_attribute("#layers .chosen", "data-layer"), width("net.a")) == ("net.a", width("all layers"))
    tree.click("#layers [data-layer='net.b'] button")
    assert tree.get_attribute("#icicle .chosen", "aria-label").startswith("net.b:")


def test_any_moment_can_be_picked_and_zoomed_into_by_mouse_and_keyboard(show):
    scripted(*holding(**{f"l{i}": 1000 for i in range(1, 101)}), "step")
    page = show("--no-fold")
    canvas = page.locator("#timeline canvas")
    for key in ("Home", "ArrowRight", "ArrowRight"):
        canvas.press(key)
    assert {name for name, row in table(page).items() if "total" in row} == {"l1", "l2"}
    assert "forward of l2" in page.inner_text("#holders h2")

    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()

    def point(share):
        return box["x"] + 64 + share * (box["width"] - 76), box["y"] + 100

    page.mouse.click(*point(0.305))
    assert number(page.get_attribute("tfoot [data-column=total]", "title")) == 31 * 1000
    whole = canvas.screenshot()
    page.mouse.move(*point(0.505))
    page.mouse.down()
    page.mouse.move(*point(0.755))
    page.mouse.up()
    assert in_view(page) == (51, 76)
    assert canvas.screenshot() != whole
    canvas.press("+")
    assert in_view(page) == (57, 70)
    canvas.press("0")
    canvas.press("p")
    assert in_view(page) == (0, 100)
    assert "held at the peak" in page.inner_text("#holders h2")
    click(page, "By layer")
    assert "l7" in page.inner_text("#timeline .legend")


def blocks(page):
    return [" ".join(row.split()) for row in page.locator("#blocks tbody tr").all_inner_texts()]


@pytest.fixture
def family(show):
    """Of three blocks, the second holds the most. After the peak, `late.py` makes a block."""
    layers = [holding(**{f"lm_base_h_{i}_mlp_fc": 400 if i == 1 else 100}) for i in range(3)]
    scripted(
        *["line=5:/src/net.py", "op=aten::mm", *(word for words in layers for word in words)],
        *["line=9:/src/loss.py", "op=aten::exp", "enter=lm.base.head", "alloc=200", "floats=50", "exit", "release"],
        *["line=2:/src/late.py", "alloc=8", "step"],
    )
    return show()


def test_families_fold_and_chains_collapse_in_the_table_and_the_icicle(family):
    assert {name: (row["total"], row["max"]) for name, row in table(family).items() if "total" in row} == {
        "lm.base": (800, 800),
        "lm.base.h.*.mlp.fc": (600, 400),
        "lm.base.head": (200, 200),
    }
    said = family.inner_text("[data-layer='lm.base.h.*.mlp.fc'] td")
    assert re.fullmatch(rf"\s*h\.\*\.mlp\.fc\s*{TIMES}3\s*largest h\.1: 400 B\s*Scripted", said)
    assert family.locator("#icicle button").count() == 4
    assert f"{TIMES}3" in family.inner_text("#icicle [aria-label^='lm.base.h.*.mlp.fc:']")
    click(family, "Each layer")
    assert table(family)["lm.base.h.1.mlp.fc"]["total"] == 400
    click(family, "Families")
    family.fill("#search", "h.2")
    assert list(table(family)) == ["lm.base.h.2.mlp.fc"]


def test_picking_a_layer_or_a_moment_lists_its_blocks_with_their_lines(family):
    of_family = f"activations {TIMES}3 mm h.*.mlp.fc net.py:5"
    assert blocks(family) == [
        f"600 B 75% {of_family}".replace(" mm", " various mm"),
        "200 B 25% activations 50 f32 exp head loss.py:9",
    ]
    assert family.get_attribute("#blocks tbody span", "title") == "main in /src/net.py"
    family.click("#icicle [aria-label^='lm.base.head:']")
    assert blocks(family) == ["200 B 100% activations 50 f32 exp head loss.py:9"]
    family.click("#icicle [aria-label^='all layers:']")
    family.press("#timeline canvas", "End")
    assert blocks(family) == [f"600 B 99% {of_family}", "8 B 1% other exp (outside) late.py:2"]
    for key in ("Home", "ArrowRight"):
        family.press("#timeline canvas", key)
    assert blocks(family) == ["100 B 100% activations mm h.*.mlp.fc net.py:5"]


def test_a_long_step_keeps_its_timeline_and_says_what_is_thinned(show):
    program = Program()
    for i in range(400_000):
        program.say("alloc", 1, 1001 if i == 200_000 else 1 + i * 7919 % 1000, "free", 1)
    program.say("step")
    page = show(program.record("long"))
    assert "thinned" in page.inner_text("#timeline .legend")
    assert "the profile leaves out" in page.inner_text("#timeline .hint")
    for key in ("ArrowLeft", "ArrowRight"):
        page.press("#timeline canvas", key)
    assert page.inner_text("#holders h2").startswith("1001 B held at the peak")


def test_a_rank_that_died_has_its_own_view_with_its_last_step(show):
    scripted(*holding(a=9000), "step", "stop", rank=0, ranks=2)
    scripted(*holding(a=100), "step", *holding(b=20), "enter=c", "alloc=3", "kill", rank=1, ranks=2, status=-9)
    page = show()
    assert re.search(r"Rank 1 on \S+ died in step 2, forward of c", page.inner_text("#death"))
    click(page, "host, rank 1, died")
    click(page, "At death")
    assert table(page) == expected(layers(report(), 1), "live")
    assert table(page)["c"]["undecided"] == 3
    assert "unfinished" in page.inner_text("#timeline [aria-pressed=true]")


def test_the_holders_at_a_failure_are_those_before_the_program_unwound(show):
    failing = ["enter=b", "alloc=60", "fail=900", "release", "exit", "status=1"]
    scripted("gpu=0", "alloc=500", "release", *holding(w=5), "step", *failing, status=1)
    page = show()
    click(page, "At the failure")
    assert page.inner_text("#holders h2") == "65 B held as a request failed step 2, forward of b"
    click(page, "At the end")
    assert page.inner_text("#holders h2").strip() == "5 B held at the end"


def test_the_segments_show_each_block_and_what_pins_the_holes(show):
    def at(kind, offset, size=None):
        return f"{kind}={(100 + offset) * MIB}" + (f":{size * MIB}" if size else "")

    def holes():
        return [row.locator("td").all_inner_texts()[1:] for row in page.locator("#segments tbody tr").all()]

    first = ["enter=a", at("segment", 0, 20), at("block", 0, 1), at("block", 1, 12), "exit"]
    second = ["enter=<b>", "line=7:train.py", at("block", 13, 2), at("segment", 40, 4), at("block", 40, 4), "exit"]
    failing = [at("free", 1), at("free", 40), "enter=c", f"fail={14 * MIB}", "exit", "status=1"]
    scripted("gpu=0", *first, *second, "step", *failing, status=1)
    page, pin = show(), "2.0 MiB activations, <b>, train.py:7"
    assert page.inner_text("#segments h2") == (
        "24.0 MiB in 2 segments as a request for 14.0 MiB failed 21.0 MiB free, 4.0 MiB of that in empty segments"
    )
    assert holes() == [
        ["12.0 MiB", "20.0 MiB", f"1.0 MiB activations, a\n{pin}"],
        ["5.0 MiB", "20.0 MiB", pin],
        ["4.0 MiB", "4.0 MiB", "nothing: the segment is empty"],
    ]
    page.locator("#segments").get_by_role("button", name="At the peak").click()
    assert holes() == [["5.0 MiB", "20.0 MiB", pin]]
    for said in ("1.0 MiB activations, a", "12.0 MiB activations, a", pin, "5.0 MiB free"):
        page.press("#segments canvas", "ArrowRight")
        assert page.inner_text("#segments .hint") == f"{said}; in a segment of 20.0 MiB"
    page.hover("#segments canvas", position={"x": 900, "y": 6 * 24 + 12})  # twelve rows of 2 MiB
    assert page.inner_text("#tip b") == pin


def test_each_gpu_of_one_rank_has_its_own_step(show):
    scripted("alloc=1", "step", rank=0, ranks=2)
    scripted("gpu=0", *holding(a=2), "gpu=1", *holding(b=100), "step", rank=1, ranks=2)
    page = show()
    for space, held in {"cuda:1": {"b": 100}, "cuda:0": {"a": 2}}.items():
        click(page, f"{space}, rank 1")
        page.press("#timeline canvas", "End")
        assert {name: row["total"] for name, row in table(page).items()} == held


def test_a_leak_leads_the_page_and_the_trend_has_each_step(show):
    run("layermem", "run", "--malloc", "--", "training", "steps=40", "leak_kib=1024")
    page = show()
    assert report()["findings"][0]["message"] in page.inner_text("#advice li")
    assert page.locator("#trend").bounding_box()["y"] < page.locator("#timeline").bounding_box()["y"]
    for _ in range(3):
        page.press("#trend > canvas", "ArrowRight")
    assert page.inner_text("#trend .hint") == "Step 3: peak 8.0 MiB, and 7.0 MiB at the end"
    assert "max_reserved" in page.inner_text("#trend .metrics")


def test_names_and_tags_stay_text(show):
    names = ["</script><img src=x onerror=alert(1)>", "<!--tables-->/*data*/", "\"'&amp;=${1}`", "__proto__", "层.名"]
    shown = {**dict(zip(names, names, strict=True)), "\x1b[2J\u202e\n": "\\x1b[2J\\xe2\\x80\\xae\\x0a"}
    words = [word for name in shown for word in (f"enter={name}", "alloc=1000", f"begin={name}", "exit")]
    words = [f"line=1:{names[0]}", f"op={names[0]}", *words]
    for rank in range(2):
        env = {"LAYERMEM_TAG": "<b>=</title><i>"}
        scripted(*words, "step", f"enter={names[0]}", "kill", rank=rank, ranks=2, status=-9, env=env)
    page = show()
    click(page, "Flat")
    click(page, "By layer")
    page.hover("#icicle button >> nth=1")
    assert set(table(page)) == set(shown.values())
    assert names[0] in page.inner_text("#death")
    assert names[0] in page.inner_text("#blocks")
    assert "<b> </title><i>" in page.title()
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("words", "env", "sentence"),
    [
        ([], {}, "no source watched this memory"),
        (["step"], {}, "no source watched this memory"),
        (holding(a=5), {}, "No step has ended"),
    ],
)
def test_a_page_says_what_its_profile_lacks(show, words, env, sentence):
    scripted(*words, env=env)
    text = show().inner_text("body")
    assert sentence in text
    assert re.findall("NaN|undefined|null", text) == []


def test_each_earlier_profile_opens(show):
    for path in (ROOT / "tests/fixtures").rglob("*.lmem"):
        highest = max(space["peak_bytes"] for space in report(path)["ranks"][0]["spaces"].values())
        assert number(show(path).get_attribute(".peak", "title")) == highest


def test_depth_rolls_the_timeline_up_too(show):
    scripted(*holding(net_a_x=3000, net_a_y=500, net_b=2000), "step")
    page = show("--depth", "2")
    page.press("#timeline canvas", "ArrowLeft")
    click(page, "Flat")
    assert {name: row.get("total") for name, row in table(page).items()} == {"net.a": 3500, "net.b": None}


def test_it_follows_the_readers_theme_and_fits_a_phone(tree):
    def is_dark():
        return tree.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    assert not is_dark()
    tree.emulate_media(color_scheme="dark")
    tree.reload()
    assert is_dark()
    tree.click("#theme")
    tree.set_viewport_size({"width": 390, "height": 800})
    assert not is_dark()
    assert tree.evaluate("document.documentElement.scrollWidth") == 390


def test_a_large_run_is_under_10_mb_and_keeps_its_peak(show):
    run("many_ranks", "layermem-out", 1024, 1000, 10_000)
    page, result = show(), report("--rank", "0")
    shutil.rmtree("layermem-out")
    assert Path("page.html").stat().st_size < 10_000_000
    assert "thinned" in page.inner_text("#timeline .hint")
    for key in ("ArrowLeft", "ArrowRight"):
        page.press("#timeline canvas", key)
    assert "held at the peak step 3333" in page.inner_text("#holders h2")
    page.fill("#search", "blocks.50.conv0")
    assert table(page)["net.blocks.50.conv0"]["workspace"] == 5_000_000_000
    assert number(page.get_attribute(".peak", "title")) == host(result)["peak_bytes"] > 4768 * MIB
    assert page.locator(".tile").count() == 1024


def test_a_plans_page_has_the_step_before_and_after(show):
    stack([4 * MIB] * 4).record("run")
    assert "Checkpoint net.{0-2}" in show("run").inner_text("#advice")
    page = show("run", "--checkpoint=net.*", command="plan")
    assert "the job with 1 change needs" in page.inner_text("#answer")
    assert "Predicted peak" in page.inner_text("#summary")
    assert max(page.evaluate("state.step.totals")) == stack([4 * MIB] * 4, range(4)).peak
    click(page, "Before the changes")
    assert max(page.evaluate("state.step.totals")) == stack([4 * MIB] * 4).peak
