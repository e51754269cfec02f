// The plan as `page.rs` or `mscclpp.rs` writes it, and the words for its parts.

/**
 * @typedef {[buffer: number, index: number]} Slot The first chunk of a run.
 * @typedef {{rank: number, buffer: number, index: number}} Chunk
 * @typedef {{rank: number, block: number, channel?: number, recvFrom: ?number, sendTo: ?number}} Lane
 * @typedef {{from: number, to: number, transfers: number, chunks: number}} Link
 * @typedef {[rank: number, buffer: number, index: number]} Place
 * @typedef {{from: Place[], to: Place[], count: number, slice: ?[nth: number, of: number]}} Move
 *
 * @typedef {object} Step One of MSCCL++ has `position` and `moves`, and no `count` or `reads`.
 * @property {number} lane
 * @property {string} op
 * @property {number} count
 * @property {Slot[]} reads
 * @property {Slot} [writes]
 * @property {string} [position]
 * @property {Move[]} [moves]
 * @property {number[]} [after]
 * @property {number} [sender]
 * @property {string} [source]
 *
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} message
 * @property {number[]} steps
 * @property {number[]} lanes
 * @property {?[rank: number, index: number]} output
 *
 * @typedef {object} About
 * @property {string} name
 * @property {string} [format] Set for MSCCL++.
 * @property {string[]} [warnings]
 * @property {string} collective
 * @property {?number} root
 * @property {boolean} inPlace
 * @property {string} protocol
 * @property {number} instances
 * @property {?number} ranksPerNode
 * @property {number[]} chunks In an input and an output.
 * @property {[first: number, length: number][][]} cells By rank and buffer. Aliases share cells.
 *
 * @typedef {object} Plan
 * @property {About} about
 * @property {Lane[]} lanes
 * @property {Step[]} steps By lane, then position.
 * @property {number[]} order The steps that ever run, each after all that it waits for.
 * @property {{unit: string, spans: [start: number, end: number][], critical: number[], facts: string[]}} times
 * @property {Link[]} links
 * @property {Finding[]} findings
 */

const BUFFERS = ["input", "output", "scratch", "packets"];
const [INPUT, OUTPUT] = [0, 1];

const MSCCL_OPS = {
  s: { name: "send", colour: "send", sends: true },
  r: { name: "recv", colour: "receive", sends: false },
  rcs: { name: "recv-copy-send", colour: "forward", sends: true },
  rrs: { name: "recv-reduce-send", colour: "reduce", sends: true },
  rrc: { name: "recv-reduce-copy", colour: "reduce", sends: false },
  rrcs: { name: "recv-reduce-copy-send", colour: "reduce", sends: true },
  re: { name: "reduce", colour: "reduce", sends: false },
  cpy: { name: "copy", colour: "copy", sends: false },
};

/** By colour: what each operation's name stands for. */
const MSCCLPP_OPS = {
  send: {
    put: "put",
    pws: "put with signal",
    pwsf: "put with signal and flush",
    ppkt: "put packets",
    gstore: "switch store",
    gstorepkt: "switch store of packets",
  },
  receive: { get: "get", upkt: "unpack packets" },
  forward: { rppkt: "read and put packets" },
  reduce: {
    re: "reduce",
    res: "reduce-send",
    rre: "read-reduce",
    rres: "read-reduce-send",
    repkt: "reduce packets",
    respkt: "reduce-send packets",
    recpkt: "reduce-copy packets",
    recspkt: "reduce-copy-send packets",
    glres: "switch reduce",
  },
  copy: { copy: "copy", cpkt: "copy to packets" },
  ink: {
    signal: "signal",
    wait: "wait",
    rlxsignal: "relaxed signal",
    rlxwait: "relaxed wait",
    sem_release: "release",
    sem_acquire: "acquire",
    flush: "flush",
  },
  muted: { nop: "barrier in a block", barrier: "barrier among blocks", pipeline: "pipeline", unknown: "unknown" },
};

/** @type {Plan} */
const plan = JSON.parse(element("plan", HTMLScriptElement).text);
const { about, lanes, steps } = plan;
const isMscclpp = about.format !== undefined;
const STEP = isMscclpp ? "operation" : "step";
/** @type {Record<string, {name: string, colour: string, sends?: boolean}>} */
const OPS = isMscclpp
  ? Object.fromEntries(
      Object.entries(MSCCLPP_OPS).flatMap(([colour, names]) =>
        Object.entries(names).map(([op, name]) => [op, { name, colour }]),
      ),
    )
  : MSCCL_OPS;
const spans = plan.times.spans;
const isSimulated = plan.times.facts.length > 0;
const ranks = about.cells.length;

/** @type {number[][]} */
const stepsByLane = lanes.map(() => []);
/** @type {Map<number, number>} By sender. */
const receivers = new Map();
steps.forEach((step, id) => {
  stepsByLane[step.lane].push(id);
  if (step.sender !== undefined) receivers.set(step.sender, id);
});
const everRuns = new Set(plan.order);

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`#${id} is missing`);
  return found;
}

/** @param {number} count @param {string} noun */
function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} id */
function rankOf(id) {
  return lanes[steps[id].lane].rank;
}

/** As findings name it. @param {number} id */
function stepName(id) {
  const { lane, position = id - stepsByLane[lane][0] } = steps[id];
  return `rank ${lanes[lane].rank} block ${lanes[lane].block} ${STEP} ${position}`;
}

/** @param {Chunk} chunk */
function chunkName({ rank, buffer, index }) {
  return `rank ${rank}'s ${BUFFERS[buffer]} chunk ${index}`;
}

/** Such as `i3` or `o4–7`. @param {Slot} slot @param {number} count */
function runName([buffer, index], count) {
  return `${BUFFERS[buffer][0]}${index}${count > 1 ? `–${index + count - 1}` : ""}`;
}

/** The run that a step's box is labelled with, if it has one. @param {number} id */
function stepLabel(id) {
  const { reads, writes, count, moves } = steps[id];
  if (!moves) return runName(writes ?? reads[0], count);
  if (moves.length === 0) return "";
  const [, buffer, index] = moves[0].to[0] ?? moves[0].from[0];
  return runName([buffer, index], moves[0].count);
}

/** Such as `i0 ⊕ rank 1 i0 → o0`. @param {number} own @param {Move} move */
function moveEffect(own, { from, to, count, slice }) {
  const name = (/** @type {Place} */ [rank, buffer, index]) =>
    `${rank === own ? "" : `rank ${rank} `}${runName([buffer, index], count)}`;
  const effect = to.length ? `${from.map(name).join(" ⊕ ")} → ${to.map(name).join(", ")}` : `await ${name(from[0])}`;
  return slice === null ? effect : `${effect} (slice ${slice[0]} of ${slice[1]})`;
}

/** How many transfers some steps make. @param {number[]} ids */
function transfersOf(ids) {
  const chosen = new Set(ids);
  const made = (/** @type {number} */ id) =>
    steps[id].moves
      ?.flatMap(({ from, to, slice }) => (slice?.[0] ? [] : [...from, ...to]))
      .filter(([rank]) => rank !== rankOf(id)).length ?? Number(chosen.has(steps[id].sender ?? -1));
  return ids.reduce((sum, id) => sum + made(id), 0);
}

/** Such as `rank 2 ⊕ i3 → o3, rank 4`. @param {number} id */
function stepEffect(id) {
  const { op, lane, reads, writes, count, moves } = steps[id];
  if (moves) return moves.map((move) => moveEffect(rankOf(id), move)).join("; ");
  const peer = (/** @type {?number} */ rank) => (rank === null ? "no peer" : `rank ${rank}`);
  const from = reads.map((slot) => runName(slot, count));
  const to = writes ? [runName(writes, count)] : [];
  if (OPS[op].name.startsWith("recv")) from.unshift(peer(lanes[lane].recvFrom));
  if (OPS[op].sends) to.push(peer(lanes[lane].sendTo));
  return `${from.join(" ⊕ ")} → ${to.join(", ")}`;
}

/** @param {number} time */
function timeName(time) {
  return String(Number(time.toPrecision(6)));
}

/** Such as `round 3` or `4.5 µs`. @param {number} time */
function momentName(time) {
  return isSimulated ? `${timeName(time)} ${plan.times.unit}` : `${plan.times.unit} ${timeName(time)}`;
}
