
// The text around the lanes. Nothing from the plan is ever read as markup.

/** Longer lists are slow to lay out, and nobody reads them. */
const MOST_LISTED = 200;

/** @param {string} tag @param {...(Node | string)} children */
function make(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** @param {() => void} action @param {...(Node | string)} children */
function button(action, ...children) {
  return Object.assign(make("button", ...children), { onclick: action });
}

/** @param {number[]} ids @param {(id: number) => Node} item */
function listed(ids, item) {
  const more = ids.length > MOST_LISTED ? [`and ${counted(ids.length - MOST_LISTED, "more step")}`] : [];
  return [...ids.slice(0, MOST_LISTED).map(item), ...more];
}

/** @param {string} text */
function capitalised(text) {
  return text[0].toUpperCase() + text.slice(1);
}

function writeHeader() {
  document.title = `${about.name} · Ringsmith`;
  element("name", HTMLElement).textContent = about.name;
  const verdict = element("verdict", HTMLElement);
  const isFaulty = plan.findings.some((finding) => finding.kind !== "unjudged");
  verdict.textContent = plan.findings.length === 0 ? "verified" : isFaulty ? "faulty" : "cannot be judged";
  verdict.classList.toggle("faulty", plan.findings.length > 0);
  const facts = [
    about.format ?? "",
    `${about.inPlace ? "in-place" : "out-of-place"} ${about.collective}`,
    counted(ranks, "rank"),
    about.root === null ? "" : `root ${about.root}`,
    about.ranksPerNode === null ? "" : `${about.ranksPerNode} on each node`,
    about.protocol,
    about.instances > 1 ? `one of ${about.instances} instances` : "",
    counted(lanes.length, "block"),
    counted(steps.length, STEP),
    counted(transfersOf([...steps.keys()]), "transfer"),
    ...plan.times.facts,
    ...(about.warnings ?? []),
  ];
  element("facts", HTMLElement).append(...facts.filter(Boolean).map((fact) => make("li", fact)));
}

function writeLegend() {
  const used = new Set(steps.map((step) => step.op));
  const legend = element("legend", HTMLElement);
  for (const [op, { name, colour }] of Object.entries(OPS)) {
    if (!used.has(op)) continue;
    const swatch = make("b", op);
    swatch.style.background = `var(--${colour})`;
    legend.append(make("li", swatch, name));
  }
  if (isMscclpp) legend.append(make("li", "solid: signal or packet"), make("li", "dashed: semaphore or barrier"));
  else if (steps.some((step) => step.after)) legend.append(make("li", "dashed: dependence"));
  if (everRuns.size < steps.length) legend.append(make("li", "hollow: never runs"));
}

/** @param {(finding: Finding) => void} choose @returns {HTMLElement[]} */
function writeFindings(choose) {
  const buttons = plan.findings.map((finding) =>
    button(() => choose(finding), make("b", finding.kind), finding.message),
  );
  element("findings-panel", HTMLElement).hidden = buttons.length === 0;
  element("findings", HTMLElement).append(...buttons.map((item) => make("li", item)));
  return buttons;
}

/** @param {number | undefined} id @param {(id: number) => void} select */
function writeStep(id, select) {
  element("step-panel", HTMLElement).hidden = id === undefined;
  if (id === undefined) return;
  const { op, lane, count, sender, after = [], source, moves } = steps[id];
  const links = (/** @type {(number | undefined)[]} */ ids) =>
    listed(ids.filter((other) => other !== undefined), (other) => button(() => select(other), stepName(other)));
  /** @type {[string, (Node | string)[]][]} */
  const rows = [
    [capitalised(STEP), [moves ? OPS[op].name : `${OPS[op].name} of ${counted(count, "chunk")}`]],
    ["Effect", [stepEffect(id)].filter(Boolean)],
    ["Starts", [everRuns.has(id) ? momentName(spans[id][0]) : "never"]],
    ["Ends", isSimulated ? [momentName(spans[id][1])] : []],
    ["Channel", moves ? [] : [String(lanes[lane].channel)]],
    ["Sender", links([sender])],
    ["Receiver", links([receivers.get(id)])],
    ["Waits for", links(after)],
    ["Source", source ? [source] : []],
  ];
  element("step-title", HTMLElement).textContent = capitalised(stepName(id));
  const shown = rows.filter(([, values]) => values.length > 0);
  element("step", HTMLElement).replaceChildren(
    ...shown.flatMap(([term, values]) => [make("dt", term), make("dd", ...values)]),
  );
}

/** @param {Journey | undefined} journey @param {(id: number) => void} select */
function writeJourney(journey, select) {
  const ids = [...(journey?.steps ?? [])].sort((a, b) => spans[a][0] - spans[b][0] || a - b);
  const stop = (/** @type {number} */ id) =>
    make("li", button(() => select(id), make("span", `rank ${rankOf(id)}`), stepEffect(id)));
  element("itinerary", HTMLElement).replaceChildren(...listed(ids, stop));

  let summary = "Pick an input chunk to see where it goes, or an output chunk to see what makes it.";
  if (journey) {
    const { chunk, ends } = journey;
    const transfers = transfersOf(ids);
    const endRanks = counted(new Set(ends.map((end) => end.rank)).size, "rank");
    const outcome =
      chunk.buffer === INPUT
        ? `ends up in ${counted(ends.length, "output chunk")} on ${endRanks}`
        : `is made of ${counted(ends.length, "input chunk")} from ${endRanks}`;
    summary = `${capitalised(chunkName(chunk))} ${outcome}, after ${counted(transfers, "transfer")}.`;
  }
  element("journey", HTMLElement).textContent = summary;
}

/** @param {Link} link */
function linkSummary({ from, to, chunks, transfers }) {
  return `rank ${from} → rank ${to}: ${counted(chunks, "chunk")} in ${counted(transfers, "transfer")}`;
}

/** @param {Link | undefined} chosen */
function writeTraffic(chosen) {
  const total = (/** @type {Link[]} */ links) => links.reduce((sum, link) => sum + link.chunks, 0);
  const sent = new Array(ranks).fill(0);
  plan.links.forEach((link) => (sent[link.from] += link.chunks));
  const buffers = Number((Math.max(...sent) / Math.max(...about.chunks)).toPrecision(3));
  const node = (/** @type {number} */ rank) => Math.floor(rank / (about.ranksPerNode ?? ranks));
  const crossing = total(plan.links.filter((link) => node(link.from) !== node(link.to)));
  element("traffic", HTMLElement).textContent = chosen
    ? `${capitalised(linkSummary(chosen))}.`
    : `${counted(total(plan.links), "chunk")} over ${counted(plan.links.length, "link")}` +
      `${crossing ? `, ${crossing.toLocaleString("en")} of them between nodes` : ""}. ` +
      `The busiest rank sends ${buffers}× its larger buffer.`;
}
