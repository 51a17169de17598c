"""The search for the minimal passing config.

Among safe settings it takes the largest workload, then the fewest other knobs changed, then the
smallest move. A switch gives up a feature, so it comes after fractions and limits.
 It keeps no state but the readings, so it can be run again when one is corrected.
"""

from collections.abc import Callable, Iterable, Sequence

from oomedic.knobs.knob import Knob
from oomedic.search.fraction import FractionLine
from oomedic.search.halving import Fit, Ladder, halves, lower_together
from oomedic.search.reading import NO_FIT, Answer, Reading, Readings, Settings

__all__ = ["Answer", "Reading", "Readings", "Settings", "search"]

# Where an engine computes its default fraction and does not print it, the search starts here.
_ASSUMED_FRACTION = 0.88


def search(knobs: Sequence[Knob], readings: Readings) -> Answer:
    echoed = readings.take({}).echoed
    return _Search([_as_echoed(knob, echoed) for knob in knobs], readings).run()


def _is_chosen(knob: Knob) -> bool:
    return knob.path is not None or knob.declared


def _bears_on_a_step(knob: Knob) -> tuple[bool, bool]:
    """Engines count a step in tokens. A sequence's length matters less, and the batch least."""
    return knob.role == "length", knob.name.endswith("tokens")


def _as_echoed(knob: Knob, echoed: Settings) -> Knob:
    """A default depends on the release and the device, so the engine's word goes before ours."""
    is_default = knob.path is None and knob.name in echoed
    # A fraction that the engine computes stays without a value, by which it is known to need a pin.
    is_computed = knob.role == "fraction" and knob.value is None
    if is_computed or not is_default:
        return knob
    return knob.model_copy(update={"value": echoed[knob.name]})


def _first_safe(searches: Iterable[Callable[[], Answer]]) -> Answer:
    failure = NO_FIT
    for run in searches:
        answer = run()
        if answer.status == "safe":
            return answer
        if failure.status == "no_fit":
            failure = answer
    return failure


class _Search:
    def __init__(self, knobs: Sequence[Knob], readings: Readings) -> None:
        self._readings = readings
        fractions = [knob for knob in knobs if knob.role == "fraction"]
        self._fractions = [knob for knob in fractions if _is_chosen(knob)] or [
            knob for knob in fractions if knob.share_of != "cap"
        ][:1]
        halvable = [knob for knob in knobs if knob.role != "fraction" and halves(knob)]
        self._limits = [knob for knob in halvable if knob.role == "limit"]
        self._switches = {knob.name: knob.saving for knob in knobs if knob.saving is not None}
        self._workload = [
            knob for role in ("batch", "length") for knob in halvable if knob.role == role
        ]

    def run(self) -> Answer:
        answer = self._fit_workload({})
        if answer.status != "no_fit":
            return answer
        for name, saving in self._switches.items():
            # A test that needs the feature fails without it, and may yet fit a smaller workload.
            if (answer := self._fit_fraction({name: saving})).status == "safe":
                return answer
        if self._readings.take({}).before_pool:
            # An engine profiles itself with its longest step, however few the sequences are.
            return self._cut_workload(sorted(self._workload, key=_bears_on_a_step, reverse=True))
        # Cutting a length that the test never set is the last resort.
        usual = [knob for knob in self._workload if _is_chosen(knob) or knob.role == "batch"]
        answer = self._cut_workload(usual)
        if answer.status == "no_fit" and usual != self._workload:
            return self._cut_workload(self._workload)
        return answer

    def _cut_workload(self, knobs: Sequence[Knob]) -> Answer:
        if not knobs:
            return NO_FIT
        ladders = [Ladder(self._readings, [knob], {}, self._fit_workload) for knob in knobs]
        if len(knobs) > 1:
            # One halving is the usual cure. Failing that, one look at the bottom can rule out all.
            answer, _ = ladders[0].search(above=2)
            if answer.status == "safe":
                return answer
            if self._nothing_fits(knobs, {}, self._fit_workload):
                return NO_FIT
        answer, rung = self._best_single(ladders)
        if len(knobs) > 1 and (answer.status != "safe" or rung > 2):
            together = lower_together(self._readings, knobs, {}, self._fit_workload)
            cuts = sum(
                halves(knob).index(together.settings[knob.name]) + 1
                for knob in knobs
                if knob.name in together.settings
            )
            if answer.status == "no_fit" or (
                together.status == "safe" and (answer.status != "safe" or cuts < rung)
            ):
                return together
        return answer

    def _fit_workload(self, workload: Settings) -> Answer:
        """The fewest other knobs that make this workload safe."""
        answer = self._fit_fraction(workload)
        limits = self._limits
        if answer.status != "no_fit" or not limits:
            return answer
        if len(limits) > 1 and self._nothing_fits(limits, workload, self._fit_fraction):
            return NO_FIT

        def singly(fit: Fit) -> Answer:
            ladders = [Ladder(self._readings, [knob], workload, fit) for knob in limits]
            return self._best_single(ladders)[0]

        def with_fraction() -> Answer:
            if self._nothing_fits(limits, workload, self._fit_fraction):
                return NO_FIT
            return singly(self._fit_fraction)

        def together(fit: Fit) -> Answer:
            if len(limits) == 1:
                return NO_FIT
            return lower_together(self._readings, limits, workload, fit)

        return _first_safe(
            (
                lambda: singly(self._readings.judge),
                with_fraction,
                lambda: together(self._readings.judge),
                lambda: together(self._fit_fraction),
            )
        )

    def _fit_fraction(self, others: Settings) -> Answer:
        if not self._fractions:
            return self._readings.judge(others)
        echoed = self._readings.take({}).echoed
        return _first_safe(
            FractionLine(
                self._readings,
                knob,
                round(knob.value or echoed.get(knob.name, _ASSUMED_FRACTION), 6),
                others,
                [knob.name for knob in self._workload if knob.role == "length"],
            ).search
            for knob in self._fractions
        )

    def _nothing_fits(self, knobs: Sequence[Knob], base: Settings, fit: Fit) -> bool:
        ladder = Ladder(self._readings, knobs, base, fit)
        return fit(ladder.settings(ladder.bottom)).status == "no_fit"

    @staticmethod
    def _best_single(ladders: Sequence[Ladder]) -> tuple[Answer, int]:
        """The one knob that needs the fewest halvings; of equals, the first."""
        best, best_rung = NO_FIT, 0
        for ladder in ladders:
            answer, rung = ladder.search(above=best_rung if best.status == "safe" else None)
            if answer.status == "safe" or best.status == "no_fit":
                best, best_rung = answer, rung
        return best, best_rung
