"""Where boxes, bars and columns go."""

from datetime import UTC, datetime, timedelta
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay_domain.runs.state import Attempt
from relay_flows.graph import Graph
from relay_gateway.console import drawings
from relay_gateway.console.drawings import MIN_BAR_WIDTH, Timeline
from relay_gateway.console.formatting import paginate
from relay_proto.runs.flow import ParallelStep, ScriptStep

NOW = datetime(2026, 3, 10, 14, 30, tzinfo=UTC)


def after(*names, **fields):
    return ScriptStep(run="true", depends_on=list(names), **fields)


def drawn(**steps):
    drawing = drawings.draw_graph(Graph(steps).order)
    return drawing, {box.node.id: box for box in drawing.boxes}


@st.composite
def flows(draw):
    names = [f"s{n}" for n in range(draw(st.integers(1, 12)))]
    return {
        name: after(*[earlier for earlier in names[:n] if draw(st.booleans())])
        for n, name in enumerate(names)
    }


@given(flows())
def test_boxes_lie_inside_the_picture_apart_and_after_what_they_depend_on(steps):
    drawing, boxes = drawn(**steps)

    assert boxes.keys() == steps.keys()
    for name, box in boxes.items():
        assert 0 <= box.x <= drawing.width - drawings.BOX_WIDTH
        assert 0 <= box.y <= drawing.height - drawings.BOX_HEIGHT
        assert all(
            boxes[earlier].x + drawings.BOX_WIDTH < box.x for earlier in steps[name].depends_on
        )
    for one, other in combinations(drawing.boxes, 2):
        assert one.x != other.x or abs(one.y - other.y) > drawings.BOX_HEIGHT
    arrows = sum(edge.ends_at_box for edge in drawing.edges)
    assert arrows == sum(len(one.depends_on) for one in steps.values())


def test_a_long_edge_passes_beside_the_box_in_its_way():
    drawing, boxes = drawn(a=after(), b=after("a"), c=after("a", "b"))

    [lane] = [edge for edge in drawing.edges if not edge.ends_at_box]
    level = int(lane.path.rpartition(" ")[2].partition("H")[0])
    assert not boxes["b"].y <= level <= boxes["b"].y + drawings.BOX_HEIGHT


def test_a_route_is_marked_and_a_fork_reaches_its_join_only_by_its_branches():
    routed, _ = drawn(a=after(on_fail="b"), b=after())
    forked, boxes = drawn(both=ParallelStep(branches=["a", "b"]), a=after(), b=after())

    assert [edge.is_route for edge in routed.edges] == [True]
    assert [edge.is_route for edge in forked.edges] == [False] * 4
    assert boxes["both:fork"].x < boxes["a"].x == boxes["b"].x < boxes["both"].x


def test_a_part_of_a_graph_is_drawn_without_the_edges_from_outside():
    order = Graph({"a": after(), "b": after("a"), "c": after("a", "b")}).order

    assert len(drawings.draw_graph(order[1:]).edges) == 1


def test_a_running_attempt_reaches_to_now_and_an_instant_one_still_shows():
    def attempt(start, end=None):
        ended_at = None if end is None else NOW + timedelta(seconds=end)
        return Attempt(1, "node", "holder", NOW + timedelta(seconds=start), ended_at=ended_at)

    attempts = [attempt(0, 2), attempt(5), attempt(10, 10)]
    timeline = Timeline.of(attempts, NOW + timedelta(seconds=10))

    assert list(map(timeline.bar, attempts)) == [
        (0, 20),
        (50, 50),
        (100 - MIN_BAR_WIDTH, MIN_BAR_WIDTH),
    ]


def test_hours_are_summed_by_day_and_a_small_cost_still_shows():
    today = NOW.replace(hour=0, minute=0)
    first = today - timedelta(days=29)
    by_hour = {first - drawings.HOUR: 99, first: 0.001, today: 1, today + 14 * drawings.HOUR: 3}

    chart = drawings.draw_cost_chart(by_hour, "month", NOW)

    assert chart.columns[0] == (first, 0.001, drawings.MIN_COLUMN_HEIGHT)
    assert chart.columns[-1] == (today, 4, 100)
    assert {column.height for column in chart.columns[1:-1]} == {0}
    assert chart.total == 4.001


@pytest.mark.parametrize(
    ("holding", "shown", "earlier", "later"),
    [(2, "abc", None, 3), (3, "def", 0, 6), (6, "g", 3, None), (99, "g", 3, None)],
)
def test_a_window_is_the_page_that_holds_an_item(holding, shown, earlier, later):
    page = paginate("abcdefg", 3, holding)

    assert (page.shown, page.earlier, page.later) == (shown, earlier, later)
