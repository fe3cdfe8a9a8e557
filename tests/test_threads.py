from itertools import count, islice
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbdet.threads import map_ahead


@given(st.integers(0, 30), st.integers(1, 3), st.integers(0, 8))
def test_results_come_in_order_and_before_the_failure_of_their_source(length, threads, ahead):
    def items():
        yield from range(length)
        raise KeyboardInterrupt

    results = []
    with pytest.raises(KeyboardInterrupt):
        for result in map_ahead(str, items(), threads, ahead):
            results.append(result)
    assert results == list(map(str, range(length)))


def test_the_next_item_is_always_under_way_while_a_slow_caller_works():
    second_is_drawn, done = Event(), [Event() for _ in range(9)]

    def items():
        yield 0
        second_is_drawn.set()
        yield from range(1, 9)

    def work(index):
        second_is_drawn.wait(60)
        done[index].set()
        return index

    # The first waits for the second to be drawn, as any slow reading does.
    for index in islice(map_ahead(work, items(), threads=1), 8):
        assert done[index + 1].wait(10)


def test_an_endless_source_is_drawn_only_so_far_ahead():
    source = count()
    assert list(islice(map_ahead(abs, source, threads=2, ahead=5), 10)) == list(range(10))
    assert next(source) <= 15


def test_an_eager_map_hands_over_its_finished_results_before_it_takes_more():
    backlog_is_drawn, done, drawn = Event(), [Event() for _ in range(9)], []

    def items():
        for index in range(9):
            drawn.append(index)
            if index == 3:
                backlog_is_drawn.set()
            yield index

    def work(index):
        backlog_is_drawn.wait(60)
        done[index].set()
        return index

    results = map_ahead(work, items(), threads=1, ahead=3, is_eager=True)
    assert next(results) == 0 and done[3].wait(10)
    assert [next(results), next(results)] == [1, 2] and drawn == [0, 1, 2, 3]
