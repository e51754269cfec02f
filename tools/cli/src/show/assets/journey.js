
// Follows a chunk through the steps that run.

/**
 * @typedef {object} Journey
 * @property {Chunk} chunk
 * @property {Set<number>} steps
 * @property {Chunk[]} ends The outputs that an input reaches, or the inputs that an output holds.
 */

/** A chunk's memory as one number for all ranks, or -1 past the end of its buffer.
 * @param {number} rank @param {Slot} slot @param {number} position */
function cellOf(rank, [buffer, index], position) {
  const [first, length] = about.cells[rank][buffer];
  return index + position < length ? (first + index + position) * ranks + rank : -1;
}

/** No run is longer, whatever a faulty step says. */
const longestRun = Math.max(...about.cells.flat().map(([, length]) => length));

/**
 * Passes marks along a move of MSCCL++, and says whether it had any. Where blocks share a move,
 * the one with the first slice stands for all.
 * @param {Move} move @param {Set<number>} marked @param {boolean} forwards
 */
function carry({ from, to, count, slice }, marked, forwards) {
  let carried = false;
  for (let position = 0; position < count && !slice?.[0]; position++) {
    const cell = (/** @type {Place} */ [rank, buffer, index]) => cellOf(rank, [buffer, index], position);
    const [sources, targets] = [from.map(cell), to.map(cell)];
    const carries = (forwards ? sources : targets).some((one) => marked.has(one));
    targets.forEach((one) => marked.delete(one));
    if (carries) (forwards ? targets : sources).forEach((one) => marked.add(one));
    carried ||= carries;
  }
  return carried;
}

/**
 * Goes forwards from an input chunk and backwards from an output chunk. Either way, a step passes
 * the mark from the places it takes data from (backwards: gives data to) on to the others.
 * @param {Chunk} chunk
 * @returns {Journey}
 */
function follow(chunk) {
  const forwards = chunk.buffer === INPUT;
  const marked = new Set([cellOf(chunk.rank, [chunk.buffer, chunk.index], 0)]);
  marked.delete(-1);
  /** @type {Map<number, Set<number>>} By step: the marked positions of a transfer on its way there. */
  const inFlight = new Map();
  const visited = new Set();

  for (const id of forwards ? plan.order : [...plan.order].reverse()) {
    const { reads, writes, count, sender, moves } = steps[id];
    if (moves) {
      const carrying = (forwards ? moves : [...moves].reverse()).filter((move) => carry(move, marked, forwards));
      if (carrying.length > 0) visited.add(id);
      continue;
    }
    const [rank, arrived, passed] = [rankOf(id), inFlight.get(id), new Set()];
    for (let position = 0; position < Math.min(count, longestRun); position++) {
      const sources = reads.map((slot) => cellOf(rank, slot, position));
      const target = writes ? cellOf(rank, writes, position) : -1;
      const carries =
        arrived?.has(position) ||
        (forwards ? sources.some((cell) => marked.has(cell)) : marked.has(target));
      marked.delete(target);
      if (!carries) continue;
      passed.add(position);
      for (const cell of forwards ? [target] : sources) if (cell >= 0) marked.add(cell);
    }
    if (passed.size === 0) continue;
    visited.add(id);
    const next = forwards ? receivers.get(id) : sender;
    if (next !== undefined) inFlight.set(next, passed);
  }

  const buffer = forwards ? OUTPUT : INPUT;
  const ends = [];
  for (const cell of marked) {
    const rank = cell % ranks;
    const [first, length] = about.cells[rank][buffer];
    const index = (cell - rank) / ranks - first;
    if (index >= 0 && index < length) ends.push({ rank, buffer, index });
  }
  return { chunk, steps: visited, ends };
}
