"""The search for a scheme: free remedies first, then float where that is needed.

With a GPU, `racing` goes on from here, and asks for each retreat. Without one, the share of INT8 stands for the speed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from kernelscope.graph.net.index import Net
from kernelscope.model.fix import Remedy
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.quantize.scheme import Scheme
from kernelscope.support import progress
from kernelscope.support.text import percent
from kernelscope.workflows.fixing import remedies
from kernelscope.workflows.fixing.clock import OutOfTime
from kernelscope.workflows.fixing.evaluation import Candidates, Evaluation
from kernelscope.workflows.fixing.retreat import Prices, Retreat
from kernelscope.workflows.fixing.task import Task

AIM = 0.9
"""Of the bound, since the costs of places add up only roughly."""
MOST_STEPS_BACK = 3
"""Once a retreat is within the bound, this many shorter ones are tried."""
LEAST_HELP = 0.98
"""A remedy must bring the loss under this share of what it was."""


@dataclass
class Search:
    """`leading` and `evaluations` are sound after every step, so that an interruption loses nothing."""

    task: Task
    candidates: Candidates
    leading: Scheme
    remedies: list[Remedy] = field(default_factory=list)
    evaluations: dict[Scheme, Evaluation] = field(default_factory=dict)
    _has_a_model: bool = False

    def excess(self, tally: Tally) -> float:
        bound = self.task.bound
        return max(bound.excess(tally), bound.of_seen_drop(tally) if self.task.split.is_merged else 0.0)

    def _is_better(self, name: str, scheme: Scheme, than: Scheme | None) -> bool:
        self.task.clock.check(has_a_model=self._has_a_model)
        tally = self.candidates.steering(scheme)
        helps = than is None or self.candidates.loss(scheme) < LEAST_HELP * self.candidates.loss(than)
        self.remedies.append(Remedy(name=name, error=tally.error, kept=helps))
        self._has_a_model |= helps and self.excess(tally) <= AIM
        progress.note(f"  {name}: error {percent(tally.error or 0)}" + ("" if helps else ", not kept"))
        return helps

    @property
    def is_promising(self) -> bool:
        """Whether the leading scheme was within the bound on the samples that steer."""
        return self._has_a_model

    def improve(self, share_of_the_time: float = 1.0) -> None:
        task = self.task
        has_edits = any(step.rounds for step in task.quantizer.plan(self.leading).split()[0])
        if task.asked.scheme or task.evaluator is None or task.split.scales is None or not has_edits:
            return

        def keep_to_the_share() -> None:
            if share_of_the_time < 1 and task.clock.elapsed_s > share_of_the_time * (task.clock.limit_s or inf):
                raise OutOfTime

        def keep_time() -> None:
            task.clock.check(has_a_model=self._has_a_model)
            if self._has_a_model:  # until then, a remedy that has begun is finished
                keep_to_the_share()

        with progress.checking(keep_time):
            self._is_better("ranges by the maximum", self.leading, None)
            for name, scheme in remedies.proposals(task, self.candidates, lambda: self.leading):
                if scheme != self.leading and self._is_better(name, scheme, self.leading):
                    self.leading = scheme
                keep_to_the_share()
                if not self._has_a_model and task.clock.elapsed_s > (task.clock.limit_s or inf) / 2:
                    return  # the rest of the time is needed for a retreat

    def evaluate(self, scheme: Scheme) -> Evaluation:
        staged = self.candidates.stage(scheme)
        tally = self.candidates.tally(staged, self.task.split.deciding) if self.task.evaluator else None
        name = self.evaluations[scheme].name if scheme in self.evaluations else f"model-{len(self.evaluations) + 1}"
        self.evaluations[scheme] = Evaluation(
            name, scheme, tally, self.excess(tally) if tally else 0.0, staged.int8_share
        )
        return self.evaluations[scheme]

    @property
    def best(self) -> Evaluation | None:
        within = (one for one in self.evaluations.values() if one.excess <= 1 and self.is_worthwhile(one))
        return min(within, key=lambda one: (one.cost, one.excess), default=None)

    def is_worthwhile(self, one: Evaluation) -> bool:
        return one.scheme == self.leading or bool(one.scheme and self.candidates.stage(one.scheme).int8_nodes)

    def _settled(self, scheme: Scheme, allowed: float, prices: Callable[[Net], Prices] | None) -> Scheme | None:
        """The shortest retreat that was seen to be within the bound. Each measurement corrects the next guess."""
        if (excess := self.evaluate(scheme).excess) <= allowed:
            return scheme
        self.task.clock.check(has_a_model=(has_a_model := self.best is not None))
        with self.task.clock.keeping_time(lambda: has_a_model):
            retreat = Retreat(self.task, self.candidates, scheme, prices)
        left, failed, passed, found, steps_back, misses = retreat.left, 0, len(retreat.left), None, 0, 0
        at = 0
        while passed - failed > 1 and steps_back <= MOST_STEPS_BACK:
            self.task.clock.check(has_a_model=self.best is not None)
            enough = (n for n in range(len(left)) if min(excess, 1e6) * left[n] <= AIM * allowed * left[at])
            guess = next(enough, len(left) - 1)
            if found:
                at = guess if failed < guess < passed else (failed + passed) // 2
            else:  # the last step leaves no INT8, so the one before it is tried first
                at = min(max(guess, failed + 2**misses // 2, failed + 1), max(passed - 2, failed + 1))
            one = self.evaluate(candidate := retreat.scheme(at))
            excess, is_empty = one.excess, not self.is_worthwhile(one)
            progress.note(
                f"  {percent(one.int8_share or 0)} in INT8: {'within' if excess <= allowed else 'past'} the bound"
            )
            if excess <= allowed or is_empty:
                passed, found = at, found if is_empty else candidate
            else:
                failed, misses = at, misses + 1
            steps_back += found is not None
        return found

    def retreats(
        self, scheme: Scheme, allowed: float = 1.0, prices: Callable[[Net], Prices] | None = None
    ) -> Iterator[tuple[str, Scheme]]:
        """Schemes whose excess is at most `allowed`. Smoothing by new Mul nodes is tried only if float is needed."""
        task = self.task
        if task.asked.scheme or task.evaluator is None:
            return
        if settled := self._settled(scheme, allowed, prices):
            yield "float for the layers that cost most accuracy", settled
        can_smooth = task.normalized.is_float and task.split.scales is not None and scheme.smoothing != "paid"
        if settled != scheme and can_smooth and task.quantizer.smoothed("paid") > task.quantizer.smoothed("free"):
            paid, name = replace(scheme, smoothing="paid"), "channels evened out by new Mul nodes"
            if self._is_better(name, paid, scheme) and (settled := self._settled(paid, allowed, prices)):
                yield name, settled

    def judge_again(self) -> None:
        """After the samples that decide have changed."""
        for scheme in [scheme for scheme, one in self.evaluations.items() if one.excess <= 1]:
            self.evaluate(scheme)

    def settle(self) -> None:
        """Without a GPU."""
        if (first := self.evaluate(self.leading)).excess > 1:
            for _, scheme in self.retreats(self.leading):
                if self.evaluations[scheme].cost <= first.cost:
                    return  # nothing could have more in INT8
