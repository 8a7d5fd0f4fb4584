"""The order of writes where running gangs move, and their moves are not written yet."""

from closeknit.controller.state.write_order import WriteOrder
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.engine import Engine


def moving(*moves):
    ordering = WriteOrder(EngineSync(Engine()), lambda key: None)
    for gang, old, new in moves:
        ordering.vacate(gang, frozenset([old]), None)
        ordering.take(gang, frozenset([new]), None, ())
    return ordering


def test_a_move_waits_for_the_move_that_frees_its_node():
    ordering = moving(("a", "n1", "n2"), ("b", "n3", "n1"))
    assert not ordering.may_take("b")
    assert ordering.may_take("a")
    ordering.admission_written("a")
    assert ordering.may_take("b")


def test_gangs_that_take_each_others_nodes_do_not_wait_for_ever():
    ordering = moving(("a", "n1", "n2"), ("b", "n3", "n1"), ("c", "n4", "n3"), ("a", "n2", "n4"))
    assert ordering.may_take("a")
    assert not ordering.may_take("c")
