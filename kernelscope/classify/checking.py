"""`rules check`: faults that loading alone does not find."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelscope.classify.kernels import Classifier, demangle
from kernelscope.classify.rules import AXES, LayerRule, Remedy, Rule, Rulebook, read_file, shipped_files
from kernelscope.model.vocabulary import UNKNOWN
from kernelscope.support.errors import KernelscopeError
from kernelscope.toolchain import message_rules
from kernelscope.toolchain.message_rules import Matcher, MessageRule
from kernelscope.toolchain.messages import Transcript
from kernelscope.toolchain.rule_files import user_files


@dataclass
class Checked:
    rules: int = 0
    examples: int = 0
    faults: list[str] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)


def check(given: Sequence[Path]) -> Checked:
    """Check the files given or, with none, every file that would load."""
    shipped = [*shipped_files(), message_rules.shipped_file()]
    shipped_paths = {file.resolve() for file in shipped}
    own = [file for file in user_files(given) if file.resolve() not in shipped_paths]
    result = Checked()
    by_file: dict[Path, Rulebook] = {}
    for file in (*own, *shipped):
        by_file[file], faults = read_file(file, shipped=file in shipped)
        result.faults += faults
    named = {path.resolve() for path in given}
    # Users' rules are meant to override the shipped ones, so those are judged among themselves.
    for judged, rivals in ((own, [*own, *shipped]), (shipped, shipped)):
        classifier = Classifier(sum((by_file[file] for file in rivals), Rulebook()))
        wanted = [file for file in judged if not named or {file.resolve(), file.resolve().parent} & named]
        chosen = {rule.file for file in wanted for rule in by_file[file].kernels}
        chosen |= {rule.file for file in wanted for rule in by_file[file].layers}
        result.rules += sum(len(by_file[file].facts) for file in wanted)
        for remedy in (remedy for file in wanted for remedy in by_file[file].remedies):
            result.rules += 1
            result.examples += len(remedy.examples)
            result.untested += [remedy.place] if remedy.match and not remedy.examples else []
            result.faults += [f"{remedy.place}: {fault}." for fault in _remedy_faults(classifier, remedy)]
        matcher = Matcher(classifier.book.errors)
        for error_rule in (rule for file in wanted for rule in by_file[file].errors):
            result.rules += 1
            result.examples += len(error_rule.examples)
            result.untested += [] if error_rule.examples else [error_rule.place]
            result.faults += [f"{error_rule.place}: {fault}." for fault in _error_faults(matcher, error_rule)]
        every: list[Rule | LayerRule] = [*classifier.rules, *classifier.book.layers]
        for index, rule in enumerate(every):
            if rule.file in chosen:
                result.rules += 1
                result.examples += len(rule.examples)
                result.untested += [] if rule.examples else [rule.place]
                try:
                    faults = _faults(classifier, index) if isinstance(rule, Rule) else _layer_faults(classifier, rule)
                    result.faults += [f"{rule.place}: {fault}." for fault in faults]
                except KernelscopeError as error:
                    result.faults.append(str(error))
    result.faults = list(dict.fromkeys(result.faults))
    return result


def _covers(classifier: Classifier, index: int, later: Rule) -> bool:
    """Whether a rule surely matches all that a later one does. Without examples, only plain cases can be told."""
    earlier = classifier.rules[index]
    if earlier.only_roles:
        return False
    anchored = re.search(r"[$^]|\\[bBAZ]|\(\?[=!<]", earlier.match)
    literal = later.match if re.fullmatch(r"[\w:]+", later.match) else ""
    return earlier.match == later.match or (not anchored and classifier.matches(index, literal))


def _faults(classifier: Classifier, index: int) -> list[str]:
    rule = classifier.rules[index]
    axes = [axis for axis in AXES if getattr(rule, axis)]
    faults: list[str] = []
    winners: list[Rule] = []
    for example in rule.examples:
        if not classifier.matches(index, demangle(example)):
            faults.append(f"the pattern does not match its example {example!r}")
            continue
        decided = classifier.deciders(example)
        for axis in axes:
            winner = decided.get(axis)
            winners += [winner] if winner else []
            if winner is None:
                faults.append(f"its example {example!r} has a role outside only_roles")
            elif getattr(winner, axis) != getattr(rule, axis):
                faults.append(f"its example {example!r} gets {axis} {getattr(winner, axis)} from {winner.place}")
    if not rule.examples:
        twins = [other for at, other in enumerate(classifier.rules[:index]) if _covers(classifier, at, rule)]
        winners = twins if all(any(getattr(twin, axis) for twin in twins) for axis in axes) else []
    if winners and not any(winner is rule for winner in winners):
        faults.append(f"it never wins: {winners[0].place} comes first. Move it up, or remove it")
    return faults


def _layer_faults(classifier: Classifier, rule: LayerRule) -> list[str]:
    winners = {
        example: classifier.layer_rule(subject, example) for example in rule.examples for subject in rule.patterns
    }
    return [
        f"its example {example!r} gets role {winner.role} from {winner.place}"
        if winner
        else f"the pattern does not match its example {example!r}"
        for example, winner in winners.items()
        if not winner or winner.role != rule.role
    ]


def _remedy_faults(classifier: Classifier, remedy: Remedy) -> list[str]:
    faults = []
    for example in remedy.examples:
        if not classifier.fits(remedy, example):
            faults.append(f"the pattern does not match its example {example!r}")
        elif (role := classifier.label(example).role) not in (*remedy.roles, UNKNOWN):
            faults.append(f"its example {example!r} has the role {role}, which is not among its roles")
    return faults


def _error_faults(matcher: Matcher, rule: MessageRule) -> list[str]:
    """An example's last line is the rule's own. Any before it are what the rule comes after."""
    known = {other.id for other in matcher.rules}
    faults = [f"no rule has the id {name!r}" for name in (*rule.after, *rule.excuses) if name not in known]
    for example in rule.examples:
        transcript = Transcript(matcher)
        *_, winner = [None, *map(transcript.add_line, example.strip().splitlines())]
        if winner is None:
            faults.append(f"the pattern does not match its example {example!r}")
        elif winner is not rule:
            faults.append(f"its example {example!r} goes to {winner.place}")
    return faults
