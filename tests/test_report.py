"""A confounded study from end to end, and its report in a real browser."""

import re
import shutil
from xml.etree import ElementTree

import cv2
import pandas as pd
import pytest
from conftest import read_rows, stamps, tiny_study, write_phantoms, write_rows
from playwright.sync_api import sync_playwright

import cxr_ray

pytestmark = pytest.mark.usefixtures("one_ray")
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
HOSTILE = "=<img src=x onerror=alert(1)>"
SECTIONS = ["Results", "Subgroups", "Audit", "Data", "Methods", "Reporting"]
SECRET = "Mrs-Secret"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One source, in which a mark in the corner is all there is to a class."""
    root = tmp_path_factory.mktemp("marked")
    write_phantoms(root, patients=70, size=64)
    rows = read_rows(root / "labels.csv")
    for row in rows:
        film, number = cxr_ray.read_image(root / row["path"]), int(row["patient"][1:])
        if number % 2:
            film[1:6, 1:6] = 255
            row["labels"] = f"{row['labels']}|{HOSTILE}".removeprefix("No Finding|")
        row["path"] = row["path"].replace("images/", f"{SECRET}<b>")
        row["patient"] = SECRET + row["patient"]
        row["view"] = row["severity"] = HOSTILE if number % 3 else "PA"
        cv2.imwrite(str(root / row["path"]), film)
    shutil.copy(root / rows[0]["path"], root / f"{SECRET}.png")
    return tiny_study(
        write_rows(root / "marked.csv", [*rows, rows[0] | {"path": f"{SECRET}.png"}]),
        root / "store",
        description=HOSTILE,
        prepare={"crop": "none"},
        select={"method": "varpedis", "buckets": 2, "per_bucket": 8, "keep_all_up_to": 3},
        train={"size": 32, "epochs": 20, "batch_size": 8, "learning_rate": 0.01},
        report={},
    )


@pytest.fixture(scope="module")
def finished(study, tmp_path_factory):
    return cxr_ray.run(study, tmp_path_factory.mktemp("run")).folder


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


def opened(browser, folder, width=1100, file="report.html"):
    """The page, which must load no other file and run no script."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: events.append(dialog.message) or dialog.dismiss())
    page.goto((folder / file).as_uri())
    assert [event for event in events if not event.startswith("data:")] == [page.url]
    return page


def test_the_mark_is_caught_in_the_tables_the_terminal_and_the_model(finished, study, capsys):
    audit = pd.read_csv(finished / "audit.csv")
    assert list(audit)[:4] == ["class", "check", "value", "confounded"]
    assert set(audit[audit["confounded"]]["class"]) == {f"'{HOSTILE}"}
    metrics = pd.read_csv(finished / "metrics.csv").set_index(["class", "metric"])
    assert metrics["mean"][f"'{HOSTILE}", "auroc_pooled"] > 0.8
    assert pd.isna(metrics["mean"][f"'{HOSTILE}", "auroc"])
    assert HOSTILE not in metrics["classes"]["mean", "auroc"]
    cxr_ray.run(study, finished)
    assert f"not shown to use the lungs for {HOSTILE}" in capsys.readouterr().out
    caution = cxr_ray.load_model(finished).cautions[0]
    assert caution.startswith(f"{HOSTILE} is confounded. Within ward, the border predicts it")


def test_no_cell_of_any_table_starts_a_formula(finished):
    tables = list(finished.glob("*.csv"))
    cells = {cell for table in tables for row in read_rows(table) for cell in row.values()}
    assert len(tables) == 10 and f"'{HOSTILE}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


def test_the_verdict_comes_first_and_every_picture_shows(browser, finished):
    page = opened(browser, finished)
    headings = page.locator("h2").all_inner_texts()
    assert headings[0] == f"The model is not shown to use the lungs for {HOSTILE}."
    assert [re.match(r"\w+", heading)[0] for heading in headings[1:]] == SECTIONS
    assert page.locator("#verdict").bounding_box()["y"] < 500
    assert kinds_of_images(page) == {
        "ROC",
        "Reliability",
        "Decision",
        "Flow",
        "Similarities",
        "Training",
    }
    cases = {"Found", "Missed", "False", "Nearest", "1", "Before", "After", "Kept", "Not"}
    shown = kinds_of_images(opened(browser, finished, file="cases.html"))
    assert shown >= cases
    assert "Heat" not in shown  # At 32 pixels, a heat map would be one wash of colour.


def test_each_plot_is_saved_as_svg_in_which_a_users_text_stays_text(browser, finished):
    files = list((finished / "figures").iterdir())
    assert len(files) == opened(browser, finished).locator("img").count()
    texts = {x.text for file in files for x in ElementTree.parse(file).findall(".//{*}text")}
    assert HOSTILE in texts and SECRET not in str(texts)


def kinds_of_images(page):
    assert page.locator("b, script, [onerror]").count() == 0
    images = page.locator("img").evaluate_all("all => all.map(i => [i.alt, i.naturalWidth])")
    assert all(width for _, width in images)
    return {re.match(r"[\w-]+", alt)[0] for alt, _ in images}


def test_a_wrong_cases_neighbour_is_one_that_its_model_was_trained_on(browser, finished):
    splits = pd.read_parquet(finished / "splits.parquet")
    fold_of = splits[splits["role"] == "test"].set_index("image_id")["fold"]
    trained = set(splits[splits["selected"]][["fold", "image_id"]].itertuples(index=False))
    strips = (
        opened(browser, finished, file="cases.html").locator(".strip:has(img[alt^=Nearest])").all()
    )
    assert strips
    for case, neighbour in (strip.locator("small").all_text_contents() for strip in strips):
        assert (fold_of[case], neighbour) in trained


def test_it_fits_a_phone_and_prints_in_full(browser, finished):
    page = opened(browser, finished, width=360)
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page = opened(browser, finished, width=700)  # A4, less its margins
    folded = page.locator("details:not([open]) table").first
    assert not folded.evaluate("table => table.checkVisibility()")
    page.emulate_media(media="print")
    assert folded.evaluate("table => table.checkVisibility()")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700


def test_only_the_cases_show_patients_and_a_switch_leaves_them_out(finished, study, tmp_path):
    for private in (SECRET, "image/jpeg"):
        assert private in (finished / "cases.html").read_text()
        assert private not in (finished / "report.html").read_text()
    shared = shutil.copytree(finished, tmp_path / "shared")
    cxr_ray.run(study, shared, overrides=["report.images=false"], update=True)
    assert stamps(shared / "models") == stamps(finished / "models")
    assert [page.name for page in shared.rglob("*.html")] == ["report.html"]
