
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
    const { reads, writes, count, sender } = steps[id];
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
