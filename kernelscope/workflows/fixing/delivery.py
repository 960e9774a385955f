"""Handing a model to the user, with its scheme and all that is known of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from kernelscope.capture import trtexec_command
from kernelscope.graph.placement import suitability
from kernelscope.graph.placement.choices import Key
from kernelscope.model import commands
from kernelscope.model.fix import Fix, InFloat, Option
from kernelscope.quantize import scheme as schemes
from kernelscope.quantize.data import sources
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.quantize.scheme import Scheme, SchemeFile
from kernelscope.report import documents
from kernelscope.support.files import shown_path, write_atomically
from kernelscope.workflows import scores
from kernelscope.workflows.fixing import evaluation, paths
from kernelscope.workflows.fixing.door import Door
from kernelscope.workflows.fixing.evaluation import Candidate, Candidates, Evaluation
from kernelscope.workflows.fixing.task import Task

FOR_ACCURACY = "they cost too much accuracy"
NO_BOUND = 1000
HOPEFUL = "The metric is hopeful: its samples also set the scales or steered the choices. Give others with --eval."
NOISE_ONLY = "The outputs were compared on noise. Give real samples with --calib before you rely on the accuracy."


def as_given(task: Task, candidates: Candidates) -> Candidate:
    """A model with weights of its own beside it is saved again, since its file names them."""
    given = task.normalized.given
    if given.weight_files:
        return candidates.save(given)
    nodes, share = evaluation.quantized(given)
    return Candidate(given.path, int8_nodes=nodes, int8_share=share)


def grouped(reasons: Iterable[tuple[str, str]]) -> list[InFloat]:
    nodes = defaultdict(list)
    for node, why in reasons:
        nodes[why].append(node)
    return [InFloat(nodes=names, why=why) for why, names in nodes.items()]


def _why_in_float(task: Task, scheme: Scheme, staged: Candidate, for_speed: Iterable[Key]) -> list[InFloat]:
    normalized, plan = task.quantizer.normalized(scheme), task.quantizer.plan(scheme)
    net, faster = normalized.net, set(for_speed)
    quantized = {staged.origins.get(node, node) for node in staged.int8_nodes}
    quantized |= {edit.node or "" for edit in staged.edits if edit.action == "conv-to-matmul"}
    by_default = normalized.plan().int8
    reasons = []
    for op in (op for op in net.multiplies if op.name not in quantized):
        attention = normalized.patterns.attention_of.get(op)
        keys = {
            Key("precision", op.name),
            Key("edits", op.name),
            Key("attention", attention.scores.name if attention else ""),
        }
        if keys & task.kept_float.keys():
            why = "--keep-float names them"
        elif op in plan.int8:
            why = "no data gave a range for their input"
        elif op in by_default:
            why = (
                "the scheme says so" if task.asked.scheme else "that measured faster" if keys & faster else FOR_ACCURACY
            )
        elif suitability.is_patch_embedding(net, op):
            why = "a patch embedding is faster in float"
        elif not normalized.is_float:
            why = "the model's author left them so"
        elif attention:
            why = "TensorRT would not fuse this attention in INT8"
        else:
            why = (
                "they are too narrow for INT8 to pay"
                if suitability.is_narrow(net, op)
                else "a detector's heads lose most in INT8"
            )
        reasons.append((op.name, why))
    return grouped([*reasons, *((op.name, "they are inside a Loop or Scan") for op in net.looped)])


def note_scheme(task: Task, result: Fix, scheme: Scheme, staged: Candidate, for_speed: Iterable[Key] = ()) -> None:
    plan = task.quantizer.plan(scheme)
    repairs = dict.fromkeys(refusal.edit for refusal in task.normalized.refusals if refusal.edit)
    result.edits = [*repairs, *task.normalized.shortcuts, *staged.edits]
    result.left_out, result.dropped = ([step.edit for step in steps] for steps in (plan.split()[1], plan.dropped))
    result.in_float = _why_in_float(task, scheme, staged, for_speed)
    result.left_in_float = [node for group in result.in_float if group.why == FOR_ACCURACY for node in group.nodes]


def note_accuracy(task: Task, result: Fix, every: Tally, reported: Tally) -> None:
    bound = task.bound
    result.max_drop = bound.max_drop
    result.fixed_error, result.unchecked = every.error, every.unchecked
    if not task.has_data:
        return
    result.metric = score = bound.metric.score(reported)
    result.hopeful = task.split.held_out is None
    result.warnings += [HOPEFUL] * result.hopeful + scores.doubts(score)
    if (
        bound.max_drop is not None
        and score.drop is not None
        and not (score.interval and score.interval[1] <= bound.max_drop)
    ):
        expected = scores.amount(score, max(0.0, bound.metric.expected_drop(every) or 0))
        result.warnings.append(
            f"{scores.too_few(score, bound.max_drop)} A steadier estimate, from all {every.samples:,} samples, is "
            f"{expected}. Give more with --eval to show it."
        )


def _command(task: Task, one: Evaluation) -> str:
    """A bound holds with --scheme too, so a model that was past it is asked for with none."""
    asked, build, name = task.asked, task.asked.build, one.name
    metric = asked.metric if isinstance(asked.metric, str) else None
    max_drop, max_error = asked.max_drop, asked.max_error
    if one.excess > 1 or metric != asked.metric:
        max_drop, max_error = (None, NO_BOUND) if task.bound.max_drop is None else (NO_BOUND, None)
    calib, judged = (sources.name_of(d) if sources.path_of(d) else None for d in (asked.calibration, asked.eval))
    return commands.spell(
        "fix", build.model, output=asked.output.with_name(f"{asked.output.stem}-{name}.onnx"),
        calib=calib or (commands.DATA if asked.calibration is not None else None), eval=judged,
        scheme=f"{shown_path(schemes.path_beside(asked.output))}#{name}", no_measure=True,
        tensorrt=task.release.option, metric=metric, max_drop=max_drop, max_error=max_error,
        batch=next(iter(build.batches), None),
        shapes=",".join(f"{input}:{'x'.join(map(str, shape))}" for input, shape in build.shapes.items()) or None,
        image_size=asked.image_size and "x".join(map(str, asked.image_size)),
        image_mean=",".join(map(str, asked.image_mean or ())) or None,
        image_std=",".join(map(str, asked.image_std or ())) or None,
    )  # fmt: skip


def note_front(task: Task, result: Fix, front: Sequence[Evaluation], delivered: Evaluation | None) -> None:
    metric = task.bound.metric
    for one in front:
        score, expected = (metric.score(one.tally), metric.expected_drop(one.tally)) if one.tally else (None, None)
        command = _command(task, one) if one.scheme and delivered and one is not delivered else None
        result.front.append(
            Option(
                name=one.name,
                latency_ms=one.latency_ms,
                int8_share=one.int8_share,
                error=one.tally.error if one.tally else None,
                metric=score.value if score and task.has_data else None,
                expected_drop=expected if task.has_data else None,
                within_bound=one.excess <= 1,
                delivered=one is delivered,
                command=command,
            )
        )


def note_build_command(task: Task, result: Fix, level: int | None = None, timing_cache: Path | None = None) -> None:
    written = replace(task.model, path=task.asked.output, quantized=result.precision if result.int8_nodes else None)
    result.build_command = trtexec_command.spell(
        task.request, task.release, written, task.shapes, optimization_level=level, timing_cache=timing_cache
    )


def deliver(task: Task, result: Fix, staged: Candidate, scheme: Scheme | None, front: Sequence[Evaluation]) -> None:
    door = Door(task, staged.file)
    verified = door.verify(placed_on_purpose=result.measured or bool(task.kept_float or task.asked.scheme))
    door.release()
    result.output, result.remaining, result.given_error = (
        task.asked.output.name,
        verified.remaining,
        verified.given_error,
    )
    result.int8_nodes, result.int8_share = staged.int8_nodes, staged.int8_share
    result.in_fp32 = grouped(staged.in_fp32)
    result.warnings += verified.warnings
    others = {one.name: one.scheme for one in front if one.scheme}
    if scheme or others:
        result.scheme = shown_path(schemes.path_beside(task.asked.output))
        net = task.normalized.net
        scheme = scheme or task.start.choosing({Key("precision", op.name): "float" for op in net.multiplies})
        in_float = {node for group in result.in_float for node in group.nodes}
        multiplies = {
            op.name: "float" if op.name in in_float or not staged.int8_nodes else scheme.precision
            for op in net.multiplies
        }
        saved = SchemeFile(graph=task.fingerprint, scheme=scheme, others=others, multiplies=multiplies)
        if target := paths.scheme_to_write(task.asked):
            write_atomically(target, documents.as_json(msgspec.to_builtins(saved)))
