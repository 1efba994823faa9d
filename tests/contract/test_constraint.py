from hypothesis import given, settings

from narrows.contract.constraint import Option, Range, admits, intersect, touches, within
from narrows.contract.kinds import Value
from narrows.contract.pattern import Pattern, Star
from tests.contract.strategies import PATHS, constraints, patterns, values


def matched(*patterns):
    return {path for path in PATHS if any(each.matches("path", path) for each in patterns)}


@settings(max_examples=400)
@given(patterns, patterns)
def test_an_intersection_of_patterns_matches_just_what_both_do(one, other):
    assert matched(*one.intersect(other)) == matched(one) & matched(other)


@settings(max_examples=400)
@given(patterns, patterns)
def test_a_pattern_is_within_another_unless_some_path_tells_them_apart(one, other):
    if one.within(other):
        assert matched(one) <= matched(other)
    else:
        real = [tuple(p.replace("\0", "z") for p in each) for each in one.examples(other.size)]
        assert any(one.matches("path", p) and not other.matches("path", p) for p in real)


@settings(max_examples=500)
@given(constraints, constraints, values)
def test_constraints_intersect_exactly(one, other, value):
    both = intersect(one, other)
    assert admits(both, value) == (admits(one, value) and admits(other, value))
    assert within(both, one) and within(both, other)


@settings(max_examples=500)
@given(constraints, constraints, values)
def test_what_is_within_admits_nothing_more(inner, outer, value):
    assert not within(inner, outer) or admits(inner, value) <= admits(outer, value)


@given(constraints, values)
def test_a_rule_that_holds_back_covers_all_that_it_would_let_through(constraint, value):
    assert admits(constraint, value) <= touches(constraint, value)


def test_several_options_can_cover_one_together():
    def money(*spans):
        return tuple(Option(range=Range(low, high, "USD")) for low, high in spans)

    assert within(money((0, 10)), money((0, 5), (6, 10)))
    assert not within(money((0, 10)), money((0, 5), (7, 10)))
    tree = (Option(Pattern("path", ("a",), ())),)
    below = Option(Pattern("path", ("a", Star()), ()))
    assert within(tree, (below, Option(Pattern("path", ("a",)))))
    assert not within(tree, (below,))


def test_a_dot_path_is_let_through_only_by_name_but_held_back_by_a_wildcard():
    hook = Value("path", "", ("p", ".git", "hooks"))
    everything = (Option(Pattern("path", ("p",), ())),)
    assert not admits(everything, hook)
    assert touches(everything, hook)
    assert admits((Option(Pattern("path", ("p", ".git"), ())),), hook)


def test_a_relative_pattern_admits_no_absolute_path():
    assert not admits((Option(Pattern("path", (), ())),), Value("path", "", ("/", "etc")))


def test_an_amount_in_another_currency_is_outside_a_limit_and_inside_a_denial():
    limit, euros = (Option(range=Range(0, 100, "USD")),), Value("money", "", (), 5, "EUR")
    assert not admits(limit, euros)
    assert touches(limit, euros)


def test_ranges_of_numbers_leave_a_gap_where_ranges_of_minor_units_do_not():
    for unit in ("", "USD"):
        halves = (Option(range=Range(0, 1, unit)), Option(range=Range(2, 3, unit)))
        assert within((Option(range=Range(0, 3, unit)),), halves) == bool(unit)


def test_a_rule_on_a_file_leaves_its_folder_alone_unless_the_call_affects_a_tree():
    rule, folder = (Option(Pattern("path", ("a", "b"))),), Value("path", "a", ("a",))
    assert touches(rule, folder, tree=True) and not touches(rule, folder)
