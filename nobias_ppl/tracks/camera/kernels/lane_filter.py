"""The camera filter's passes over packed links: likelihood, gradient, labels and simulation.

The filter's step is a ``Program``. ``table`` is (spans, coefficients). ``axes`` has an item for
each axis of each group, which fixes them when a kernel compiles.
"""

from typing import Any, NamedTuple

import numpy as np

from nobias_ppl.inference.jit import inline, inner, kernel, leaf
from nobias_ppl.tracks.camera.kernels import machine_code
from nobias_ppl.tracks.camera.kernels.wiring import ANYWHERE, FOREIGN, Program
from nobias_ppl.tracks.vectors import lanes

_MOST_TRIES = 1000
DISPLACEMENT = 3
"""The first channel of ``Rows.data`` that holds it."""


class Rows(NamedTuple):
    """Links in lanes, as float32 (..., lanes) arrays.

    Attributes:
        data: (rows, channels) the frames spanned or 0, the end mark, the crowding, the
            displacement, each group's relative noise at the link's end, and 1 / the track's length.
        first_noise: (blocks, groups + 1) those last channels for each piece's first point.
        blocks: block ``b`` is the rows ``blocks[b]:blocks[b + 1]``.
        spans: the frames that each row of the table stands for.
        gaps: (rows,) a bit for each span after the first that the row holds.
    """

    data: np.ndarray
    first_noise: np.ndarray
    blocks: np.ndarray
    spans: np.ndarray
    gaps: np.ndarray


@leaf
def _run(axes: Any, calls: np.ndarray, operands: np.ndarray, registers: Any) -> None:
    for c in range(len(calls)):
        machine_code.forward(axes, calls[c, 0], operands, calls[c, 1], registers, registers, 0)


@leaf
def _run_back(
    axes: Any, calls: np.ndarray, operands: np.ndarray, registers: Any, adjoints: Any
) -> None:
    for c in range(len(calls) - 1, -1, -1):
        machine_code.backward(axes, calls[c, 0], operands, calls[c, 1], registers, adjoints, 0)


@leaf
def _probe(axes: Any, calls: np.ndarray, operands: np.ndarray, registers: Any, terms: Any) -> None:
    for c in range(len(calls)):
        first = calls[c, 2] * terms.shape[1]
        machine_code.probe(axes, calls[c, 0], operands, calls[c, 1], registers, terms, first)


@inline
def _has_span(span: Any, wanted: int) -> Any:
    return lanes.greater(span, wanted - 0.5) - lanes.greater(span, wanted + 0.5)


@leaf
def _load_table(table: np.ndarray, start: int, registers: Any) -> None:
    for p in range(table.shape[1]):
        registers[start + p] = lanes.full(table[0, p])


@leaf
def _load_row(
    rows: Rows, data: Any, factors: Any, row: int, table: np.ndarray, marks: Any, registers: Any
) -> None:
    """A link's data. Where a lane bridges a gap, it gets the coefficients of that span."""
    registers[0] = lanes.minimum(data[row, 0], 1)
    for channel in range(1, data.shape[1]):
        registers[channel] = data[row, channel]
    for pair in range(marks.table - marks.factors):
        registers[marks.factors + pair] = factors[row, pair]
    if rows.gaps[max(row - 1, 0)] or rows.gaps[row] or rows.gaps[min(row + 1, len(data) - 1)]:
        _load_table(table, marks.table, registers)
        for s in range(1, len(table)):
            if rows.gaps[row] >> s & 1:
                here = _has_span(data[row, 0], rows.spans[s])
                for p in range(table.shape[1]):
                    at = marks.table + p
                    registers[at] = registers[at] * (1 - here) + table[s, p] * here


@leaf
def _begin(
    axes: Any, first_noise: Any, block: int, program: Program, table: np.ndarray, registers: Any
) -> None:
    marks, groups = program.marks, first_noise.shape[1]
    for group in range(groups):
        registers[marks.factors - groups + group] = first_noise[block, group]
    _load_table(table, marks.table, registers)
    _run(axes, program.begin, program.operands, registers)
    _carry(program.first, marks.carry, registers)


@leaf
def _carry(sources: np.ndarray, start: int, registers: Any) -> None:
    for c in range(len(sources)):
        registers[start + c] = registers[sources[c]]


@leaf
def _carry_back(sources: np.ndarray, start: int, adjoints: Any) -> None:
    for c in range(len(sources)):
        adjoints[sources[c]] += adjoints[start + c]
        adjoints[start + c] = lanes.full(0)


@leaf
def _flush(scores: Any, slot: int, start: int, adjoints: Any) -> None:
    for p in range(scores.shape[2]):
        scores[slot, 0, p] += adjoints[start + p]
        adjoints[start + p] = lanes.full(0)


@kernel
def log_likelihood(
    axes: Any,
    rows: Rows,
    program: Program,
    table: np.ndarray,
    link_factors: np.ndarray,
    piece_weights: np.ndarray,
    slots: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each piece's log-likelihood without its constants, as (blocks, lanes), and gradients.

    If ``slots`` is not empty, the gradient of the sum with ``piece_weights`` follows: for the table
    as (slots, spans, coefficients, lanes), where each block adds to its slot, and for the factors.
    """
    marks, blocks, n_carried = program.marks, rows.blocks, len(program.first)
    data, first_noise = lanes.from_array(rows.data), lanes.from_array(rows.first_noise)
    factors, weights = lanes.from_array(link_factors), lanes.from_array(piece_weights)
    registers, adjoints = lanes.zeros((marks.length,)), lanes.zeros((marks.length,))
    tape = lanes.zeros((blocks[1] if len(slots) else 0, n_carried))
    result = np.empty((len(blocks) - 1, lanes.WIDTH), np.float32)
    shape = (slots[-1] + 1 if len(slots) else 0, len(table), table.shape[1], lanes.WIDTH)
    by_table, by_factor = np.zeros(shape, np.float32), np.zeros(link_factors.shape, np.float32)
    by_piece, scores = lanes.from_array(result), lanes.from_array(by_table)
    on_factors = lanes.from_array(by_factor)
    for block in range(len(blocks) - 1):
        first, last = blocks[block], blocks[block + 1]
        _begin(axes, first_noise, block, program, table, registers)
        total = lanes.full(0)
        for row in range(first, last):
            for c in range(n_carried if len(slots) else 0):
                tape[row - first, c] = registers[marks.carry + c]
            _load_row(rows, data, factors, row, table, marks, registers)
            _run(axes, program.step, program.operands, registers)
            total += registers[marks.result]
            _carry(program.following, marks.carry, registers)
        by_piece[block] = total
        if not len(slots):
            continue
        slot = slots[block]
        for row in range(last - 1, first - 1, -1):
            for c in range(n_carried):
                registers[marks.carry + c] = tape[row - first, c]
            if row < last - 1:
                _load_row(rows, data, factors, row, table, marks, registers)
                _run(axes, program.step, program.operands, registers)
            if rows.gaps[row]:
                _flush(scores, slot, marks.table, adjoints)
            _carry_back(program.following, marks.carry, adjoints)
            adjoints[marks.result] = weights[block]
            _run_back(axes, program.step, program.operands, registers, adjoints)
            for pair in range(marks.table - marks.factors):
                on_factors[row, pair] = adjoints[marks.factors + pair]
                adjoints[marks.factors + pair] = lanes.full(0)
            for s in range(1, len(table) if rows.gaps[row] else 0):
                if rows.gaps[row] >> s & 1:
                    here = _has_span(data[row, 0], rows.spans[s])
                    for p in range(table.shape[1]):
                        part = adjoints[marks.table + p] * here
                        scores[slot, s, p] += part
                        adjoints[marks.table + p] -= part
        _load_table(table, marks.table, registers)
        _carry_back(program.first, marks.carry, adjoints)
        _run_back(axes, program.begin, program.operands, registers, adjoints)
        _flush(scores, slot, marks.table, adjoints)
    return result, by_table, by_factor


@inline
def _finite(weight: Any) -> Any:
    """A lane that is past its piece's end may hold NaN, which must not reach a sum over lanes."""
    return lanes.minimum(lanes.maximum(weight, 1e-36), 1e30)


@inner
def _term_fields(rows: Rows) -> int:
    """Weight, prior and tail, then a residual for each axis and a variance for each group."""
    return rows.data.shape[1] - 1


@kernel
def labels(
    axes: Any,
    rows: Rows,
    program: Program,
    table: np.ndarray,
    link_factors: np.ndarray,
    held: np.ndarray,
    wrongs: np.ndarray,
    pools: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """(blocks, 3, states, lanes) each piece's expected frames, one-frame steps and exits.

    ``held`` is the chance that a term's source is the state in the middle of the step, ``wrongs``
    each class's chance of a wrong link, and ``pools`` pairs each class with the sources that stand
    for it. If ``out``, (rows, states + 1, lanes), has rows, it gets each link's state
    probabilities, and last the probability that one of its points is not the molecule.
    """
    marks, blocks, terms = program.marks, rows.blocks, program.terms
    data, first_noise = lanes.from_array(rows.data), lanes.from_array(rows.first_noise)
    factors = lanes.from_array(link_factors)
    found, classes, states = lanes.from_array(out), len(program.weights), out.shape[1] - 1
    registers, probed = lanes.zeros((marks.length,)), lanes.zeros((len(terms), _term_fields(rows)))
    term_weights = lanes.zeros((blocks[1], len(terms)))
    filtered = lanes.zeros((blocks[1] + 1, classes))
    work, zero = lanes.zeros((4, classes + 2 * states)), lanes.full(0)
    later, earlier, ratio, here = work[0], work[1], work[2], work[3]
    totals = np.zeros((len(blocks) - 1, 3, states, lanes.WIDTH), np.float32)
    sums = lanes.from_array(totals)
    for block in range(len(blocks) - 1):
        frames, steps, exits = sums[block, 0], sums[block, 1], sums[block, 2]
        first, last = blocks[block], blocks[block + 1]
        _begin(axes, first_noise, block, program, table, registers)
        for row in range(first, last + 1):
            for c in range(classes):
                filtered[row - first, c] = _finite(registers[marks.carry + program.weights[c]])
            if row < last:
                _load_row(rows, data, factors, row, table, marks, registers)
                _probe(axes, program.step, program.operands, registers, probed)
                _carry(program.following, marks.carry, registers)
                for term in range(len(terms)):
                    term_weights[row - first, term] = _finite(probed[term, 0])
        going = zero
        for row in range(last - 1, first - 1, -1):
            t, live = row - first, lanes.minimum(data[row, 0], 1)
            for c in range(classes):
                later[c] = going * earlier[c] + (live - going) * filtered[t + 1, c]
                ratio[c], earlier[c], here[c] = lanes.full(1e-30), zero, zero
            going = live
            for k in range(2 * states):
                earlier[classes + k] = ratio[classes + k] = zero
            for term in range(len(terms)):
                ratio[terms[term, 1]] += term_weights[t, term]
            for c in range(classes):
                ratio[c] = later[c] / ratio[c]
            wrong = foreign = zero
            for term in range(len(terms)):
                source, target, role = terms[term, 0], terms[term, 1], terms[term, 2]
                chance = term_weights[t, term] * ratio[target]
                here[target % states] += chance * (1 - held[term])
                if role == FOREIGN:
                    foreign += chance
                if source == ANYWHERE:
                    wrong += chance
                    continue
                earlier[source] += chance
                here[source % states] += chance * held[term]
                if role >= 0:
                    exits[source % states] += chance
            for pair in range(len(pools)):
                c, pool = pools[pair, 0], pools[pair, 1]
                ratio[pool] += filtered[t, c]
            for pair in range(len(pools)):
                c, pool = pools[pair, 0], pools[pair, 1]
                earlier[c] += earlier[pool] * filtered[t, c] / ratio[pool]
            exposed = lanes.full(1e-30)
            for c in range(classes):
                exposed += filtered[t, c] * wrongs[c]
            wrong = wrong / exposed
            for c in range(classes):
                earlier[c] += wrong * filtered[t, c] * wrongs[c]
            for k in range(states):
                frames[k] += here[k] * data[row, 0]
                steps[k] += here[k] * _has_span(data[row, 0], 1)
                if len(out):
                    found[row, k] = here[k]
            if len(out):
                found[row, states] = foreign
    return totals


@inner
def _prospects(rows: Rows, block: int, chain: np.ndarray, endings: np.ndarray) -> np.ndarray:
    """(time, class, lane) in proportion to the chance of the piece's later gaps and its end."""
    first, length = rows.blocks[block], rows.blocks[block + 1] - rows.blocks[block]
    ahead = np.ones((length, len(endings), lanes.WIDTH))
    for lane in range(lanes.WIDTH if len(chain) else 0):
        for t in range(length - 1, -1, -1):
            span = rows.data[first + t + 1, 0, lane] if t + 1 < length else 0
            s = 0
            while span and rows.spans[s] != span:
                s += 1
            for c in range(len(endings)):
                if rows.data[first + t, 1, lane] > 0:
                    ahead[t, c, lane] = endings[c]
                elif span:
                    total = 0.0
                    for target in range(len(endings)):
                        total += chain[s, c, target] * ahead[t + 1, target, lane]
                    ahead[t, c, lane] = total / ahead[t + 1, 0, lane]
    return ahead


@kernel
def simulate(
    axes: Any,
    rows: Rows,
    program: Program,
    table: np.ndarray,
    link_factors: np.ndarray,
    group_of_axis: np.ndarray,
    targets: np.ndarray,
    chain: np.ndarray,
    endings: np.ndarray,
    radius: float,
    boosts: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Replace the displacements in ``rows`` by a draw from the filter's own density.

    The draw is given the tracks' lengths and gaps. If those depend on the states, ``chain`` is the
    (spans, classes, classes) weight of a link, and ``endings`` each class's chance to end.
    ``targets`` is the class of that chain to which each term leads. A step of one frame is drawn
    again until it is within the search ``radius``, which ``boosts`` make up for in some terms.
    """
    marks, blocks, terms, dims = program.marks, rows.blocks, program.terms, len(group_of_axis)
    data, first_noise = lanes.from_array(rows.data), lanes.from_array(rows.first_noise)
    factors, registers = lanes.from_array(link_factors), lanes.zeros((marks.length,))
    fields = np.zeros((len(terms), _term_fields(rows), lanes.WIDTH), np.float32)
    probed, running = lanes.from_array(fields), np.zeros((len(terms) + 1, lanes.WIDTH))
    for block in range(len(blocks) - 1):
        ahead = _prospects(rows, block, chain, endings)
        _begin(axes, first_noise, block, program, table, registers)
        for row in range(blocks[block], blocks[block + 1]):
            # With no displacement, each term's residual is minus its mean.
            for axis in range(dims):
                data[row, DISPLACEMENT + axis] = lanes.full(0)
            _load_row(rows, data, factors, row, table, marks, registers)
            _probe(axes, program.step, program.operands, registers, probed)
            for term in range(len(terms)):
                for lane in range(lanes.WIDTH):
                    prospect = ahead[row - blocks[block], targets[term], lane]
                    prospect *= boosts[term] if rows.data[row, 0, lane] == 1 else 1
                    running[term + 1, lane] = running[term, lane] + fields[term, 1, lane] * prospect
            for lane in range(lanes.WIDTH):
                for _ in range(_MOST_TRIES if rows.data[row, 0, lane] else 0):
                    term, threshold, square = 0, rng.random() * running[-1, lane], 0.0
                    while running[term + 1, lane] < threshold:
                        term += 1
                    tail = 2.0 * fields[term, 2, lane]
                    stretch = 1 / (tail * rng.standard_gamma(1 / tail)) if tail > 1e-5 else 1.0
                    for axis in range(dims):
                        variance = stretch * fields[term, 3 + dims + group_of_axis[axis], lane]
                        step = (
                            np.sqrt(variance) * rng.standard_normal() - fields[term, 3 + axis, lane]
                        )
                        rows.data[row, DISPLACEMENT + axis, lane], square = (
                            step,
                            square + step * step,
                        )
                    if square < radius * radius or rows.data[row, 0, lane] > 1:
                        break
            _load_row(rows, data, factors, row, table, marks, registers)
            _probe(axes, program.step, program.operands, registers, probed)
            _carry(program.following, marks.carry, registers)
