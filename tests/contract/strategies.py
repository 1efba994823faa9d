"""Small alphabets, so that random patterns and values often meet."""

from itertools import product

from hypothesis import strategies as st

from narrows.contract.constraint import Option, Range
from narrows.contract.grant import Asked, Budget, Grant, Permit
from narrows.contract.kinds import Value
from narrows.contract.pattern import Pattern, Star

ACTIONS = ["s.a", "s.b"]
ARGUMENTS = ["path", "count"]

bits = st.sampled_from(["", "a", "b", ".", "ab"])
parts = st.one_of(st.sampled_from(["a", "b", ".a", "ab"]), st.builds(Star, bits, bits))
runs = st.lists(parts, max_size=2).map(tuple)
patterns = st.builds(Pattern, st.just("path"), runs, st.none() | runs)
ranges = st.tuples(st.integers(0, 6), st.integers(0, 6)).map(lambda p: Range(*sorted(p), "USD"))
sources = st.frozensets(st.sampled_from(["records:x", "lookup:y"]))
options = st.builds(Option, pattern=patterns, sources=sources) | st.builds(Option, range=ranges)
constraints = st.lists(options, max_size=3).map(tuple)
limits = st.dictionaries(st.sampled_from(ARGUMENTS), constraints)
rules = st.dictionaries(st.sampled_from(ACTIONS), st.lists(limits, max_size=2).map(tuple))
permits = st.builds(Permit, limits, limits, st.booleans())
budgets = st.builds(
    Budget,
    calls=st.integers(0, 9),
    seconds=st.integers(0, 9),
    spend=st.none() | st.dictionaries(st.sampled_from(["USD", "EUR"]), st.integers(0, 9)),
)
grants = st.builds(
    Grant,
    permits=st.fixed_dictionaries(
        {action: st.lists(permits, min_size=1, max_size=2).map(tuple) for action in ACTIONS}
    ),
    ask=rules,
    deny=rules,
    budget=budgets,
    depth=st.integers(1, 3),
)
askings = st.builds(Asked, allow=rules, budget=budgets, depth=st.integers(0, 2))

WORDS = ["a", "b", ".a", "ab", "aab", "abab", "z", "az.", ".zb"]
PATHS = [path for length in range(4) for path in product(WORDS, repeat=length)]
values = st.builds(
    lambda path, sources: Value("path", "/".join(path), path, sources=sources),
    st.sampled_from(PATHS[:91]),
    sources,
) | st.builds(lambda n: Value("money", str(n), (str(n),), n, "USD"), st.integers(0, 7))

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**53) + 1, 2**53 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(),
)
json_values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12
)
