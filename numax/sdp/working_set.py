"""The working set: the pairs that the solver is given, and the rules for entering and leaving."""

from math import inf

from numax.core.arrays import (
    Floats,
    Indices,
    Mask,
    find_nonzero,
    get_namespace,
    sort_values,
    to_device_of,
)
from numax.core.pair_list import EMPTY_PAIR_LIST, PairList, encode_pairs, find_largest
from numax.sdp.settings import DEFAULT_SETTINGS, ColumnGenerationSettings


class WorkingSet:
    """Pairs with their multipliers, on the device of the initial ``pair_list``.

    A pair that entered violated leaves after ``max_inactive_rounds``, but only once, so the set
    changes finitely often and column generation cannot cycle. A pair that entered satisfied leaves
    as soon as it is inactive, and that does not count. With ``permanent``, the initial pairs stay.
    """

    def __init__(
        self,
        pair_list: PairList = EMPTY_PAIR_LIST,
        multipliers: Floats | None = None,
        permanent: bool = False,
        settings: ColumnGenerationSettings = DEFAULT_SETTINGS,
    ) -> None:
        self.pair_list, self._settings = pair_list, settings
        self._xp, keys = get_namespace(pair_list.pairs), encode_pairs(pair_list.pairs)
        self._inactive_rounds, zeros = (self._xp.zeros_like(pair_list.distances) for _ in range(2))
        self.multipliers = zeros if multipliers is None else to_device_of(keys, multipliers)
        self._pinned_keys = keys if permanent else keys[:0]

    def __len__(self) -> int:
        return len(self.pair_list.pairs)

    def add(
        self, candidates: PairList, violations: Floats, factor: Floats, max_slack: float = 0.0
    ) -> None:
        """Add the most violated of the candidates that have less slack than ``max_slack``.

        An empty set takes the worst candidates whatever their slack.
        """
        # Where pairs tie any number can be active, but far fewer determine the factor.
        xp = self._xp
        n_active = min(int(xp.count_nonzero(self.multipliers)), factor.size // 4)
        count = max(n_active, self._settings.min_added_per_component * factor.shape[1])
        is_eligible = violations > (-max_slack if len(self) else -inf)
        # Sorting all candidates by degree would be slow, and would favour barely violated ones.
        shortlist = self._find_most_violated(candidates, violations, is_eligible, 8 * count)
        priorities = (
            _count_prior_degrees(candidates.pairs[shortlist]) // self._settings.pairs_per_point
        )
        chosen = shortlist[xp.argsort(priorities, stable=True)[:count]]
        self.pair_list = self.pair_list.join(candidates.take(chosen))
        zeros = xp.zeros_like(violations[chosen], dtype=xp.float64)
        self.multipliers = xp.concatenate([self.multipliers, zeros])
        inactive_rounds = xp.where(violations[chosen] > 0, zeros, inf)
        self._inactive_rounds = xp.concatenate([self._inactive_rounds, inactive_rounds])

    def update(self, multipliers: Floats, has_slack: Mask) -> None:
        """Store a solver's multipliers, and remove the pairs that have long been inactive."""
        xp, keys = self._xp, encode_pairs(self.pair_list.pairs)
        multipliers, has_slack = (to_device_of(keys, each) for each in (multipliers, has_slack))
        inactive_rounds = xp.where((multipliers == 0) & has_slack, self._inactive_rounds + 1, 0)
        removed = inactive_rounds >= self._settings.max_inactive_rounds
        expired = find_nonzero(removed)
        removed[expired] = ~_is_in(keys[expired], self._pinned_keys)
        newly_pinned = keys[removed & (inactive_rounds < inf)]
        self._pinned_keys = xp.concatenate([self._pinned_keys, newly_pinned])
        kept = find_nonzero(~removed)
        self.pair_list = self.pair_list.take(kept)
        self.multipliers, self._inactive_rounds = multipliers[kept], inactive_rounds[kept]

    def _find_most_violated(
        self, candidates: PairList, violations: Floats, is_eligible: Mask, count: int
    ) -> Indices:
        """Return the indices of eligible candidates outside the set, by descending violation."""
        indices = find_nonzero(is_eligible)
        indices = indices[find_largest(violations[indices], count + len(self))]
        indices = indices[(-violations[indices]).argsort()]
        keys = encode_pairs(candidates.pairs[indices])
        return indices[~_is_in(keys, encode_pairs(self.pair_list.pairs))][:count]


def _is_in(keys: Indices, members: Indices) -> Mask:
    """Return ``np.isin(keys, members)``, without its slow deduplication."""
    xp = get_namespace(keys)
    if not len(members):
        return xp.zeros_like(keys, dtype=xp.bool)
    members = sort_values(members)
    return members[xp.searchsorted(members[:-1], keys)] == keys


def _count_prior_degrees(pairs: Indices) -> Indices:
    """Return for each pair the larger of its endpoints' degrees among the preceding pairs."""
    xp, endpoints = get_namespace(pairs), pairs.ravel()
    order = xp.argsort(endpoints, stable=True)
    degrees, ordered = xp.empty_like(endpoints), endpoints[order]
    degrees[order] = xp.arange(len(order), device=pairs.device) - xp.searchsorted(ordered, ordered)
    return xp.amax(degrees.reshape(-1, 2), 1)
