from hypothesis import given
from hypothesis import strategies as st

from dipecs_spec.host import ranges

pairs = st.lists(st.tuples(st.integers(0, 60), st.integers(-2, 20)), max_size=8)


def members(pairs):
    return {byte for offset, length in pairs for byte in range(offset, offset + length)}


def of(members):
    return tuple(ranges.from_flags(bytes(n in members for n in range(100)), 0, 1))


@given(pairs, pairs, st.integers(0, 50))
def test_ranges_behave_as_sets_of_bytes(left, right, n):
    a, b = members(left), members(right)
    assert ranges.merge(left + right) == of(a | b)
    assert ranges.intersect(of(a), of(b)) == of(a & b)
    assert ranges.subtract(of(a), of(b)) == of(a - b)
    assert ranges.first(of(a), n) == of(sorted(a)[:n])
    assert ranges.widen(of(a), 2, n) == of({x + d for x in a for d in range(-2, 3) if x + d < n})
    assert ranges.total(of(a)) == len(a)
