"""A sweep's page, in a browser."""

import pytest

from support.sweeps import FIRST, LAST, project_on, walks
from trader_core import Settings
from trader_plugins.strategies.rsi_revert import RsiRevert

MARKUP = '</td><script>alert(1)</script><img src=x onerror="alert(1)">'


class Labelled(RsiRevert):
    name = "labelled"

    class Config(RsiRevert.Config, Settings):
        label: str = ""


@pytest.mark.parametrize("width", [375, 1280])
def test_the_heat_map_has_each_pair_of_keys_and_markup_stays_text(tmp_path, open_page, width):
    project = project_on(walks(0, 3, 200), tmp_path, {"strategy": "labelled"}, plugins=[Labelled])
    grid = {"buy_below": [30, 60], "sell_above": [50, 70, 80], "label": ["plain", MARKUP]}
    swept = project.sweep(FIRST, LAST, grid=grid)
    report = swept.report(html=tmp_path / "sweep.html")
    page = open_page(tmp_path / "sweep.html", width)
    assert page.locator("#answers li").first.inner_text() == report["answers"][0]
    assert page.locator("#heat h3").all_inner_texts() == [
        "buy_below down, sell_above across",
        "buy_below down, label across",
        "sell_above down, label across",
    ]
    leads = swept.settings()["lead"].groupby(["buy_below", "sell_above"]).mean()
    cells = page.locator(".map").first.locator("tbody td")
    shown = [f"{lead:+z.1%}" for lead in leads]
    assert [text.lstrip("★ ") for text in cells.all_inner_texts()] == [
        *shown[:3],
        "n/a",
        *shown[3:],
    ]
    colours = cells.evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")
    assert len(set(colours)) > 3
    assert MARKUP in page.locator("#heat").inner_text()
    assert page.locator("main script, img").count() == 0


def test_axes_keep_the_grids_order_the_best_is_marked_and_tables_sort(tmp_path, open_page):
    project = project_on(walks(0, 3, 200), tmp_path, {"strategy": "rsi_revert"})
    swept = project.sweep(FIRST, LAST, grid={"buy_below": [60, 30], "sell_above": [40, 50, 70]})
    swept.report(html=tmp_path / "sweep.html")
    page = open_page(tmp_path / "sweep.html")
    assert page.locator(".map thead th").all_inner_texts() == ["40", "50", "70"]
    assert page.locator(".map tbody th").all_inner_texts() == ["60", "30"]
    assert page.locator(".map .best").count() == 1

    table = page.locator("#settings table").first
    heading = table.get_by_role("button", name="Total return")
    column = heading.evaluate("button => button.parentElement.cellIndex") + 1
    for falling in (True, False):
        heading.click()
        cells = table.locator(f"td:nth-child({column})").all_inner_texts()
        returns = [float(cell.rstrip("%")) for cell in cells]
        assert returns == sorted(returns, reverse=falling)
