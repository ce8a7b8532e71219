"""From a tape to what the executors run: steps in stages, and a place for every buffer.

A stage is steps of one kind that need no barrier between them. A pass over the rows is the costly
kind, so it waits until nothing else can run, and then takes all that it can.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import torch

from fastdiff import _native
from fastdiff.kernels.steps.tape import Tape
from fastdiff.kernels.steps.views import OPERANDS, Buffer, Domain, Flag, Per, Step, Verb, View

_ALIGNMENT = 64
_OWN_TENSOR_BYTES = 64  # rows this long get tensors of their own, which the pool can reuse


class Kind(IntEnum):
    """Of stages. Where steps of several kinds are ready, the lowest runs first."""

    SMALL = 0
    INVERT = 1
    TOTAL = 2
    SPARSE = 3
    PASS = 4


def kind_of(verb: Verb) -> Kind:
    if verb <= Verb.SUMMARY:
        return Kind.PASS
    if verb <= Verb.SHIFT:
        return Kind.SMALL
    return {Verb.INVERT: Kind.INVERT, Verb.TOTAL: Kind.TOTAL}.get(verb, Kind.SPARSE)


class Arena(NamedTuple):
    """A tensor of `size` bytes for each node, for each large graph, or in all."""

    per: Per
    size: int


class Place(NamedTuple):
    slot: str | int  # a tensor's name, or an arena's number
    offset: int  # in the arena's unit


class Schedule(NamedTuple):
    """The forward or the backward pass. Its arenas are numbered after `Passes.kept`."""

    stages: list[list[Step]]
    places: dict[Buffer, Place]
    arenas: list[Arena]
    slots: list[str | int]  # the tensors that the native call gets
    matrices: dict[int, int]  # the widest rows that each sparse matrix meets
    swept: int  # the columns that go through matrix 0 and its transpose, solves aside
    solves: dict[int, tuple[int, bool, int]]  # by index: width, whether transposed, and how often
    code: tuple[bytes, bytes]  # the views and the steps, as csrc/steps_binding.h reads them


class Passes(NamedTuple):
    results: dict[str, tuple[int, torch.dtype]]  # of the forward pass: width and type
    kept: list[Arena]  # which the forward pass fills and the backward pass reads
    forward: Schedule
    backward: Schedule


def compile_passes(tape: Tape) -> Passes:
    results: dict[str, tuple[int, torch.dtype]] = {}
    for view in sorted(tape.results, key=lambda view: view.buffer.first):
        tape.fill(view)
        results[str(view.buffer.name)] = view.buffer.first + view.width, view.dtype
    first = len(tape.steps)
    if tape.wanted:
        tape.backward()
    for view in tape.gradients:
        tape.fill(view)
    live = _live_steps(tape.steps, {view.buffer for view in tape.results + tape.gradients})
    forward, backward = (
        _stages([step for step in part if step in live])
        for part in (tape.steps[:first], tape.steps[first:])
    )
    shared = set(_buffers(backward))
    places: dict[Buffer, Place] = {}
    kept: list[Arena] = []
    for buffer in _buffers(forward):
        if buffer in shared and buffer not in places and not buffer.name:
            places[buffer] = _allocate(buffer, kept, 0)
    schedules = (_schedule(tape, stages, dict(places), len(kept)) for stages in (forward, backward))
    return Passes(results, kept, *schedules)


def _live_steps(steps: list[Step], read: set[Buffer]) -> set[Step]:
    """The steps that lead to these buffers. A product loses a result that nobody reads."""
    live = set()
    for step in reversed(steps):
        used = [v for v in step.written if v.buffer in read]
        if not used:
            continue
        if step.verb == Verb.PRODUCT and len(used) < len(step.written):
            if used[0] == step.operands["dots"]:
                step.operands.pop("out"), step.operands.pop("start", None)
            else:
                step.operands.pop("dots"), step.operands.pop("partner")
        live.add(step)
        read.update(view.buffer for view, mode in _accesses(step) if mode != "write")
    return live


def _accesses(step: Step) -> Iterator[tuple[View, str]]:
    adds = step.operands.get("start") == step.operands.get("out")
    for name, view in step.operands.items():
        if name == "out":
            yield view, "add" if adds else "write"
        elif name == "dots":
            yield view, "add" if step.flags & Flag.MORE_DOTS else "write"
        elif name != "start" or not adds:
            yield view, "read"


def _dependencies(steps: list[Step]) -> dict[Step, dict[Step, bool]]:
    """For each step, those that it depends on, and whether it may share their stage."""
    waits: dict[Step, dict[Step, bool]] = {step: {} for step in steps}
    seen: dict[Buffer, list[tuple[Step, View, str]]] = defaultdict(list)
    for step in steps:
        kind = kind_of(step.verb)
        waits[step] = {other: True for other in step.not_before if other in waits}
        for view, mode in _accesses(step):
            for other, known, known_mode in seen[view.buffer]:
                if other is step or mode == known_mode == "read" or not view.overlaps(known):
                    continue
                # No barrier is needed within a row, or between the terms of one equation,
                # since one thread does all of either.
                is_term = kind == Kind.SMALL and view == known and "read" not in (mode, known_mode)
                in_turn = kind == Kind.SPARSE or (kind == Kind.PASS and other.verb != Verb.SUMMARY)
                if not (mode == known_mode == "add" and (is_term or view.per == Per.NODE)):
                    waits[step][other] = waits[step].get(other, True) and (is_term or in_turn)
            seen[view.buffer].append((step, view, mode))
    return waits


def _stages(steps: list[Step]) -> list[list[Step]]:
    waits, stages = _dependencies(steps), []
    done: set[Step] = set()
    while steps:
        epoch = min((s.epoch for s in steps if kind_of(s.verb) >= Kind.SPARSE), default=0)
        for kind in Kind:
            stage: dict[Step, None] = {}
            for step in steps:
                if kind_of(step.verb) != kind or (kind >= Kind.SPARSE and step.epoch > epoch):
                    continue
                if all(s in done or (beside and s in stage) for s, beside in waits[step].items()):
                    stage[step] = None
            if stage:
                break
        assert stage, "the steps wait for one another"
        stages.append(list(stage))
        done.update(stage)
        steps = [step for step in steps if step not in stage]
    return _postponed(stages, waits)


def _postponed(stages: list[list[Step]], waits: dict[Step, dict[Step, bool]]) -> list[list[Step]]:
    """With each equation in the last stage that serves its readers, which may save a launch."""
    small = [number for number, stage in enumerate(stages) if kind_of(stage[0].verb) == Kind.SMALL]
    stage_of = {step: number for number, stage in enumerate(stages) for step in stage}
    latest: dict[Step, int] = {}
    for step in reversed(waits):
        if step in latest and kind_of(step.verb) == Kind.SMALL:
            stage_of[step] = max(number for number in small if number <= latest[step])
        for other, beside in waits[step].items():
            latest[other] = min(latest.get(other, len(stages)), stage_of[step] - (not beside))
    moved = [[step for step in waits if stage_of[step] == number] for number in range(len(stages))]
    return [_grouped(s) if number in small else s for number, s in enumerate(moved) if s]


def _grouped(equations: list[Step]) -> list[Step]:
    """With the terms of each result side by side."""
    terms = defaultdict(list)
    for step in equations:
        terms[step.operands["out"]].append(step)
    return [step for same in terms.values() for step in same]


def _buffers(stages: list[list[Step]]) -> Iterator[Buffer]:
    return (view.buffer for stage in stages for step in stage for view in step.operands.values())


def _size(buffer: Buffer) -> int:
    size = buffer.rows * buffer.cols * buffer.dtype.itemsize
    return size if buffer.per == Per.NODE else -(-size // _ALIGNMENT) * _ALIGNMENT


def _allocate(buffer: Buffer, arenas: list[Arena], first: int) -> Place:
    def is_shared(arena: Arena) -> bool:
        return arena.per != Per.NODE or arena.size < _OWN_TENSOR_BYTES

    own = Arena(buffer.per, _size(buffer))
    for number, arena in enumerate(arenas):
        if arena.per == own.per and is_shared(own) and is_shared(arena):
            arenas[number] = Arena(own.per, arena.size + own.size)
            return Place(first + number, arena.size)
    arenas.append(own)
    return Place(first + len(arenas) - 1, 0)


def _lifetimes(stages: list[list[Step]]) -> Iterator[list[Step]]:
    """Runs of steps whose buffers are all in use at once."""
    for stage in stages:
        if kind_of(stage[0].verb) < Kind.SPARSE:
            yield stage
        else:
            yield from ([step] for step in stage)
            yield [step for step in stage if step.verb == Verb.SUMMARY]  # which CUDA runs last


def _schedule(
    tape: Tape, stages: list[list[Step]], places: dict[Buffer, Place], kept: int
) -> Schedule:
    runs, arenas = list(_lifetimes(stages)), list[Arena]()
    ends = {b: time for time, run in enumerate(runs) for b in _buffers([run]) if b not in places}
    idle: dict[tuple[object, ...], list[Place]] = defaultdict(list)
    for time, run in enumerate(runs):
        # Only buffers of one shape share memory, so a thread's rows never overlap another's.
        shapes = {b: (b.per, b.rows, b.cols, b.dtype) for b in _buffers([run])}
        for buffer, shape in shapes.items():
            if buffer.name:
                places[buffer] = Place(buffer.name, 0)
            elif buffer not in places:
                free = idle[shape]
                places[buffer] = free.pop() if free else _allocate(buffer, arenas, kept)
        for buffer, shape in shapes.items():
            if ends.get(buffer) == time and not buffer.name:
                idle[shape].append(places[buffer])

    slots = list(dict.fromkeys(places[buffer].slot for buffer in _buffers(stages)))
    matrices: dict[int, int] = defaultdict(int)
    solves: dict[int, tuple[int, bool, int]] = {}
    swept = 0
    for step in (step for stage in stages for step in stage if kind_of(step.verb) == Kind.SPARSE):
        width = step.operands["out"].width if step.verb == Verb.SWEEP else 0
        if step.verb == Verb.SOLVE:
            count = solves[step.index][2] if step.index in solves else 0
            solves[step.index] = (*tape.solves[step.index], count + 1)
        else:
            matrices[step.index] = max(matrices[step.index], width)
            swept += width * (step.index < 2)
    code = _encode(stages, places, slots, tape.variant.domains)
    return Schedule(stages, places, arenas, slots, dict(matrices), swept, solves, code)


def _encode(
    stages: list[list[Step]], places: dict[Buffer, Place], slots: list[str | int], present: Domain
) -> tuple[bytes, bytes]:
    numbers: dict[View, int] = {}
    steps = []
    for number, stage in enumerate(stages):
        for step in stage:
            views = [step.operands.get(name) for name in OPERANDS]
            operands = [0 if v is None else numbers.setdefault(v, len(numbers) + 1) for v in views]
            by_graph = step.flags & Flag.PER_NODE or any(
                v.per == Per.GRAPH or v.buffer.is_block for v in step.operands.values()
            )
            domain = step.domain if by_graph or step.domain != present else 0
            head = number, step.verb, domain, step.flags, step.index
            steps.append(struct.pack("4d15i4x", *step.weight, step.share, *head, *operands))

    def encoded(view: View) -> bytes:
        buffer, (slot, offset) = view.buffer, places[view.buffer]
        window = view.rows.start, buffer.first + view.cols.start, len(view.rows), len(view.cols)
        pitch = 0 if buffer.name else buffer.cols
        traits = buffer.per, _native.DTYPE_CODES[buffer.dtype], buffer.is_block
        layout = slots.index(slot), pitch, buffer.rows, *traits, view.transposed, view.is_diagonal
        return struct.pack("q12i", offset, *layout, *window)

    return b"".join(map(encoded, numbers)), b"".join(steps)
