"""The integer geometry, against enumeration."""

import itertools
from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.geometry import box_sets, boxes, intervals, ownership
from shardwright.geometry.intervals import AxisGroup, LocalToGlobal
from shardwright.geometry.min_cut import cheapest_cut, source_side

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
spans = st.tuples(st.integers(-12, 12), st.integers(1, 9)).map(lambda p: (p[0], p[0] + p[1]))


def reaches(devices):
    segments = st.tuples(spans, st.integers(1, 2**devices - 1)).map(lambda p: (*p[0], p[1]))
    return st.lists(segments, min_size=1, max_size=3).map(intervals.union_of)


def points(found):
    return {
        (d, i) for lo, hi, mask in found for i in range(lo, hi) for d in intervals.members(mask)
    }


def cells(box):
    return set(itertools.product(*(range(*span) for span in box)))


def index_at(mapping, device, local_index):
    index = mapping.step * device + local_index
    return index % mapping.period if mapping.cyclic else index


@st.composite
def layouts(draw):
    axis_group, step = AxisGroup(1, draw(st.integers(2, 5))), draw(st.integers(1, 5))
    extent = draw(st.integers(1, step * (axis_group.devices + 1)))
    return ownership.fitted_layout(axis_group, step, draw(st.integers(-9, 9)), extent)


@seeded
@given(reaches(4), st.integers(-5, 5), st.booleans(), spans)
def test_clip_keeps_the_indices_in_range(needed, step, cyclic, span):
    mapping = LocalToGlobal(AxisGroup(1, 4), step, cyclic and step != 0)
    start, stop = (max(span[0], 0), min(span[1], mapping.period)) if mapping.cyclic else span
    expected = {p for p in points(needed) if start <= index_at(mapping, *p) < stop}
    assert points(intervals.clip(needed, mapping, start, stop)) == expected


@seeded
@given(layouts())
def test_every_element_has_one_holder(layout):
    held = [index_at(layout.mapping, *point) for point in points(layout.held)]
    assert sorted(i for i in held if i < layout.extent) == list(range(layout.extent))


@seeded
@given(layouts(), st.data())
def test_holders_hold_what_is_asked_of_them(layout, data):
    needed, served = data.draw(reaches(layout.axis_group.devices)), []
    for neighbor_offset, part in ownership.owners(needed, layout):
        for device, local_index in points(part):
            there = (
                (device + neighbor_offset) % layout.axis_group.devices,
                local_index - neighbor_offset * layout.block_size,
            )
            assert there in points(layout.held)
            assert index_at(layout.mapping, *there) == index_at(layout.mapping, device, local_index)
            served.append((device, local_index))
    valid = [p for p in points(needed) if 0 <= index_at(layout.mapping, *p) < layout.extent]
    assert sorted(served) == sorted(valid)


@seeded
@given(layouts(), st.integers(-7, 7), st.data())
def test_matchings_deliver_everything_once(layout, step, data):
    mapping = LocalToGlobal(layout.axis_group, step)
    needed = intervals.clip(
        data.draw(reaches(layout.axis_group.devices)), mapping, 0, layout.extent
    )
    served = []
    for deliveries in ownership.matchings(needed, mapping, layout):
        assert len({d.sender for d in deliveries}) == len(deliveries)
        assert len({d.receiver for d in deliveries}) == len(deliveries)
        for d, k in [(one, k) for one in deliveries for k in range(one.length)]:
            wanted = index_at(mapping, d.receiver, d.target + k)
            assert index_at(layout.mapping, d.sender, d.source + k) == wanted
            served.append((d.receiver, d.target + k))
    assert sorted(served) == sorted(points(needed))


@seeded
@given(st.lists(st.tuples(reaches(3), reaches(1)), min_size=1, max_size=4))
def test_a_union_of_patches_is_exact_and_its_slabs_cover_it(box_set_list):
    def elements(found):
        return {(p, q[1]) for a, b in found for p in points(a) for q in points(b)}

    merged = box_sets.of(box_set_list)
    assert elements(merged) == elements(box_set_list)
    slabs = ownership.slabs(merged, 0)
    for (device, row), column in elements(box_set_list):
        masks = [mask for box, mask in slabs if (row, column) in cells(box)]
        assert masks and all(mask >> device & 1 for mask in masks)


@seeded
@given(st.tuples(spans, spans), st.tuples(spans, spans))
def test_subtraction_is_disjoint_and_exact(box, hole):
    parts = [cell for part in boxes.subtract(box, hole) for cell in cells(part)]
    assert sorted(parts) == sorted(cells(box) - cells(hole))


def test_parcels_for_different_devices_share_room():
    places = ownership.pack([(4, 0b0001), (6, 0b1110), (2, 0b1111)])
    assert places == [(2, 6, 0b0001), (2, 8, 0b1110), (0, 2, 0b1111)]


def test_the_cut_takes_a_product_only_when_it_is_smaller():
    edges = [(0, 2), (1, 2)]
    assert cheapest_cut([4, 4, 7], edges, [0, 1], [2]) == [2]
    assert cheapest_cut([4, 4, 8], edges, [0, 1], [2]) == [0, 1]
    assert cheapest_cut([4, 4, None], edges, [0, 1], [2]) == [0, 1]


@seeded
@given(st.dictionaries(st.tuples(st.integers(0, 6), st.integers(0, 6)), st.integers(1, 9)))
def test_the_source_side_is_the_smallest_of_the_cheapest(arcs):
    def price(side):
        return sum(n for (tail, head), n in arcs.items() if tail in side and head not in side)

    sides = ({0, *some} for k in range(6) for some in itertools.combinations(range(1, 6), k))
    network = defaultdict(dict)
    for (tail, head), capacity in arcs.items():
        network[tail][head] = capacity
    assert source_side(network, [0], 6) == min(sides, key=price)
