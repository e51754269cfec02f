
// The lanes. Only what is in view is drawn, on a canvas that lies over an empty scrolling box.

/**
 * What the reader has chosen to look at. Everything else is faded.
 * @typedef {object} Focus
 * @property {Set<number>} steps
 * @property {number[]} [lanes] Involved as a whole.
 * @property {[number, number][]} [conflicts] Pairs of steps to join as faults.
 *
 * @typedef {{x: number, y: number, width: number, height: number}} Box
 * @typedef {[from: number, to: number]} Arrow
 */

const GUTTER = 168;
const AXIS = 24;
const END_MARGIN = 12;
const MOST_ROW_HEIGHT = 64;
const LEGIBLE_ROW_HEIGHT = 15;
const LEGIBLE_STEP_WIDTH = 7;
const MOST_STEP_WIDTH = 190;
/** More than this hide the steps, and make scrolling slow. */
const MOST_ARROWS = 10000;
/** Browsers cannot scroll much further. */
const MOST_EXTENT = 2 ** 24;

const faultySteps = new Set(plan.findings.flatMap((finding) => finding.steps));
const faultyLanes = new Set(plan.findings.flatMap((finding) => finding.lanes));
const duration = spans.reduce((latest, [, end]) => Math.max(latest, end), 0) || 1;
const meanStep = spans.reduce((sum, [start, end]) => sum + end - start, 0) / spans.length || 1;

const awaited = steps.flatMap(({ after = [] }, id) => after.map((from) => /** @type {Arrow} */ ([from, id])));
const isBetweenRanks = (/** @type {Arrow} */ [from, to]) => rankOf(from) !== rankOf(to);

class Timeline {
  scroller = element("scroller", HTMLElement);
  canvas = element("lanes", HTMLCanvasElement);
  /** @type {Arrow[]} */
  transfers = [...receivers, ...awaited.filter(isBetweenRanks)];
  /** @type {Arrow[]} */
  dependences = awaited.filter((arrow) => !isBetweenRanks(arrow));
  /** @type {Focus | undefined} */
  focus;
  /** @type {number | undefined} */
  selected;
  /** @type {number[]} The lanes shown. */
  rows = [];
  /** By lane: its row, or -1. */
  rowOf = new Int32Array(lanes.length);
  rowHeight = 1;
  /** Pixels for each unit of time. */
  scale = 1;
  /** As of the last drawing; reading it from the page is slow. */
  view = { left: 0, top: 0, width: 0, height: 0 };
  isDue = false;

  /** @param {number[]} rows */
  setRows(rows) {
    if (rows.length === this.rows.length && rows.every((lane, row) => lane === this.rows[row])) return;
    this.rows = rows;
    this.rowOf.fill(-1);
    rows.forEach((lane, row) => (this.rowOf[lane] = row));
    this.resize(LEGIBLE_STEP_WIDTH / meanStep, LEGIBLE_ROW_HEIGHT);
    this.scroller.scrollTo(0, 0);
  }

  /** Neither goes below what fills the view. @param {number} scale @param {number} rowHeight */
  resize(scale, rowHeight) {
    const extent = element("extent", HTMLElement).style;
    // A scroll bar that appears or goes changes the room, so the second pass has the last word.
    for (let pass = 0; pass < 2; pass++) {
      const fitScale = (this.scroller.clientWidth - GUTTER - END_MARGIN) / duration;
      const fitHeight = (this.scroller.clientHeight - AXIS - 1) / (this.rows.length || 1);
      const mostScale = Math.min(MOST_STEP_WIDTH / meanStep, MOST_EXTENT / duration);
      const mostHeight = Math.min(MOST_ROW_HEIGHT, MOST_EXTENT / this.rows.length);
      this.scale = Math.min(Math.max(scale, fitScale), mostScale);
      this.rowHeight = Math.min(Math.max(rowHeight, fitHeight), mostHeight);
      extent.width = `${Math.floor(GUTTER + duration * this.scale + END_MARGIN)}px`;
      extent.height = `${Math.floor(AXIS + this.rows.length * this.rowHeight)}px`;
    }
    this.invalidate();
  }

  /** Keeps the point (`x`, `y`) of the view where it is.
   * @param {number} timeFactor @param {number} laneFactor */
  zoom(timeFactor, laneFactor, x = GUTTER, y = AXIS) {
    const time = (this.scroller.scrollLeft + x - GUTTER) / this.scale;
    const row = (this.scroller.scrollTop + y - AXIS) / this.rowHeight;
    this.resize(this.scale * timeFactor, this.rowHeight * laneFactor);
    this.scroller.scrollTo(time * this.scale - x + GUTTER, row * this.rowHeight - y + AXIS);
  }

  /** Scrolls to a step, unless it is in view. @param {number} id */
  reveal(id) {
    this.measure();
    const { x, y, width, height } = this.box(id);
    const view = this.view;
    const across = x < GUTTER || x + width > view.width ? x - (GUTTER + view.width) / 2 : 0;
    this.scroller.scrollBy(across, y < AXIS || y + height > view.height ? y - view.height / 2 : 0);
  }

  measure() {
    const { scrollLeft: left, scrollTop: top, clientWidth: width, clientHeight: height } = this.scroller;
    this.view = { left, top, width, height };
  }

  /** @param {number} row */
  rowTop(row) {
    return AXIS + row * this.rowHeight - this.view.top;
  }

  /** @param {number} time */
  timeLeft(time) {
    return GUTTER + time * this.scale - this.view.left;
  }

  /** Part of its time is left clear for arrows. @param {number} id @returns {Box} */
  box(id) {
    const [start, end] = spans[id];
    const room = (end - start) * this.scale;
    const [width, height] = [Math.max(room * 0.68, 1), clamp(this.rowHeight * 0.8, 1, 30)];
    const y = this.rowTop(this.rowOf[steps[id].lane]) + (this.rowHeight - height) / 2;
    return { x: this.timeLeft(start) + (room - width) / 2, y, width, height };
  }

  /** @param {number} x @param {number} y */
  stepAt(x, y) {
    this.measure();
    const lane = this.rows[Math.floor((y - this.rowTop(0)) / this.rowHeight)];
    const time = (x - this.timeLeft(0)) / this.scale;
    if (x < GUTTER || y < AXIS || lane === undefined) return undefined;
    return stepsByLane[lane].find((id) => spans[id][0] <= time && time < spans[id][1]);
  }

  invalidate() {
    if (!this.isDue) requestAnimationFrame(() => this.draw());
    this.isDue = true;
  }

  draw() {
    this.isDue = false;
    this.measure();
    const { top, width, height } = this.view;
    const pen = blank(this.canvas, width, height);
    this.canvas.style.width = `${width}px`;
    const first = Math.max(0, Math.floor(top / this.rowHeight));
    const rows = this.rows.slice(first, Math.ceil((top + height) / this.rowHeight));

    this.drawBands(pen, rows, width);
    const complete = [
      element("transfers", HTMLInputElement).checked ? this.drawArrows(pen, this.transfers, []) : true,
      element("dependences", HTMLInputElement).checked ? this.drawArrows(pen, this.dependences, [4, 3]) : true,
    ];
    element("notice", HTMLElement).textContent = complete.includes(false)
      ? "Too many arrows are in view: zoom in or follow a chunk to see them."
      : "";
    this.stroke(pen, (this.focus?.conflicts ?? []).filter((pair) => this.isInView(pair)), "fault", 2, []);
    this.drawSteps(pen, rows);
    this.drawGutter(pen, rows);
    this.drawAxis(pen);
  }

  /** @param {CanvasRenderingContext2D} pen @param {number[]} rows @param {number} width */
  drawBands(pen, rows, width) {
    for (const lane of rows) {
      const isFaulty = faultyLanes.has(lane);
      if (!isFaulty && lanes[lane].rank % 2 === 0) continue;
      const [y, next] = [0, 1].map((more) => Math.round(this.rowTop(this.rowOf[lane] + more)));
      pen.globalAlpha = isFaulty ? 0.16 : 1;
      pen.fillStyle = colour(isFaulty ? "fault" : "band");
      pen.fillRect(0, y, width, next - y);
    }
    pen.globalAlpha = 1;
  }

  /** Whether both ends are in shown lanes, and it may cross the view. @param {Arrow} arrow */
  isInView([from, to]) {
    const [a, b] = [this.rowOf[steps[from].lane], this.rowOf[steps[to].lane]];
    const isRowInView = (/** @type {number} */ row) =>
      this.rowTop(row + 1) > AXIS && this.rowTop(row) < this.view.height;
    return (
      a >= 0 && b >= 0 && (isRowInView(a) || isRowInView(b)) &&
      this.timeLeft(Math.max(spans[from][1], spans[to][1])) > GUTTER &&
      this.timeLeft(Math.min(spans[from][0], spans[to][0])) < this.view.width
    );
  }

  /** @param {CanvasRenderingContext2D} pen @param {Arrow[]} all @param {number[]} dashes
   * @returns {boolean} Whether there were few enough to draw. */
  drawArrows(pen, all, dashes) {
    const { focus, selected } = this;
    const arrows = all.filter((arrow) => this.isInView(arrow));
    const chosen = arrows.filter(
      ([from, to]) => from === selected || to === selected || (focus?.steps.has(from) && focus.steps.has(to)),
    );
    const thinning = (/** @type {Arrow[]} */ some) => clamp(9 / Math.sqrt(some.length), 0.1, 1);
    pen.globalAlpha = thinning(arrows) * (focus ? 0.26 : 0.7);
    if (arrows.length <= MOST_ARROWS) this.stroke(pen, arrows, "arrow", 1, dashes);
    pen.globalAlpha = thinning(chosen);
    if (chosen.length <= MOST_ARROWS) this.stroke(pen, chosen, "ink", dashes.length ? 1.1 : 1.5, dashes);
    pen.globalAlpha = 1;
    return (focus ? chosen : arrows).length <= MOST_ARROWS;
  }

  /** @param {CanvasRenderingContext2D} pen @param {Arrow[]} arrows
   * @param {string} ink @param {number} weight @param {number[]} dashes */
  stroke(pen, arrows, ink, weight, dashes) {
    const isRoomy = this.scale * meanStep >= 28 && this.rowHeight >= 8;
    const head = isRoomy ? 3 + weight * 1.5 : 0;
    pen.strokeStyle = pen.fillStyle = colour(ink);
    pen.lineWidth = weight;
    // Dashes along thousands of pixels are slow, and at this distance unreadable.
    pen.setLineDash(arrows.length < 2000 ? dashes : []);
    for (const [from, to] of arrows) {
      const [a, b] = [this.box(from), this.box(to)];
      const [x0, y0, x1, y1] = [a.x + a.width, a.y + a.height / 2, b.x, b.y + b.height / 2];
      // Only a fault points back in time, and it dips to stay clear of the steps on its way.
      const [bend, dip] = x1 > x0 ? [Math.min((x1 - x0 - head) * 0.6, 60), 0] : [120, this.rowHeight];
      pen.beginPath();
      pen.moveTo(x0, y0);
      if (isRoomy) pen.bezierCurveTo(x0 + bend, y0 + dip, x1 - head - bend, y1 + dip, x1 - head, y1);
      else pen.lineTo(x1, y1);
      pen.stroke();
      if (!isRoomy) continue;
      pen.beginPath();
      pen.moveTo(x1, y1);
      pen.lineTo(x1 - head, y1 - head * 0.6);
      pen.lineTo(x1 - head, y1 + head * 0.6);
      pen.fill();
    }
    pen.setLineDash([]);
  }

  /** @param {CanvasRenderingContext2D} pen @param {number[]} rows */
  drawSteps(pen, rows) {
    const inView = rows.flatMap((lane) => stepsByLane[lane]).filter(
      (id) => this.timeLeft(spans[id][1]) > GUTTER && this.timeLeft(spans[id][0]) < this.view.width,
    );
    const isChosen = (/** @type {number} */ id) => id === this.selected || (this.focus?.steps.has(id) ?? true);
    setText(pen, "on-step", "center", 600);
    inView.filter((id) => !isChosen(id)).forEach((id) => this.drawStep(pen, id, true));
    inView.filter(isChosen).forEach((id) => this.drawStep(pen, id, false));
    pen.globalAlpha = 1;
    pen.lineWidth = 2;
    for (const id of inView.filter((id) => id === this.selected || faultySteps.has(id))) {
      const { x, y, width, height } = this.box(id);
      pen.strokeStyle = colour(id === this.selected ? "ink" : "fault");
      pen.beginPath();
      pen.roundRect(x - 2.5, y - 2.5, width + 5, height + 5, 6);
      pen.stroke();
    }
  }

  /** One that never runs is hollow.
   * @param {CanvasRenderingContext2D} pen @param {number} id @param {boolean} isFaded */
  drawStep(pen, id, isFaded) {
    const { op } = steps[id];
    const { x, y, width, height } = this.box(id);
    const runs = everRuns.has(id);
    pen.globalAlpha = isFaded ? (runs ? 0.17 : 0.4) : 1;
    pen.fillStyle = pen.strokeStyle = colour(OPS[op].colour);
    if (width < 6 || height < 6) return pen.fillRect(x, y, width, height);
    pen.lineWidth = 1;
    pen.beginPath();
    pen.roundRect(x, y, width, height, Math.min(4, height / 4));
    if (runs) pen.fill();
    else pen.stroke();

    if (height < 11) return;
    const run = stepLabel(id);
    const fits = (/** @type {string} */ text) => text.length * 6 + 4 <= width;
    const choices = run ? [[`${op} ${run}`], height >= 26 ? [op, run] : [op], [op]] : [[op]];
    if (isMscclpp) choices.push([op.replace(/^(rlx|sem_)/, "").slice(0, 3)]);
    const lines = choices.find((choice) => choice.every(fits)) ?? [];
    pen.globalAlpha = isFaded ? 0.55 : 1;
    if (runs && !isFaded) pen.fillStyle = colour("on-step");
    lines.forEach((line, at) => {
      pen.fillText(line, x + width / 2, y + height / 2 + 0.5 + (at - (lines.length - 1) / 2) * 12);
    });
  }

  /** @param {CanvasRenderingContext2D} pen @param {number[]} rows */
  drawGutter(pen, rows) {
    pen.fillStyle = colour("paper");
    pen.fillRect(0, 0, GUTTER, this.view.height);
    this.drawBands(pen, rows, GUTTER);
    pen.fillStyle = colour("rule");
    pen.fillRect(GUTTER - 1, 0, 1, this.view.height);
    let [labelled, clearFrom] = [-1, 0];
    for (const lane of rows) {
      const { rank, block, recvFrom, sendTo } = lanes[lane];
      const y = this.rowTop(this.rowOf[lane] + 0.5);
      if (rank !== labelled && y >= Math.max(clearFrom, AXIS + 5)) {
        setText(pen, "ink", "left", 600);
        pen.fillText(`rank ${rank}`, 12, y);
        [labelled, clearFrom] = [rank, y + 12];
      }
      if (this.rowHeight < 11) continue;
      setText(pen, faultyLanes.has(lane) ? "fault" : "muted", "left", 400, 10);
      pen.fillText(String(block), 68, y);
      pen.textAlign = "center";
      pen.fillText(String(recvFrom ?? ""), 114, y, 30);
      pen.fillText(String(sendTo ?? ""), 147, y, 30);
    }
  }

  /** @param {CanvasRenderingContext2D} pen */
  drawAxis(pen) {
    const { left, width } = this.view;
    pen.fillStyle = colour("paper");
    pen.fillRect(0, 0, width, AXIS);
    pen.fillStyle = colour("rule");
    pen.fillRect(0, AXIS - 1, width, 1);
    setText(pen, "muted", "left", 400, 10);
    pen.fillText("block", 62, AXIS / 2);
    if (!isMscclpp) {
      pen.fillText("from", 103, AXIS / 2);
      pen.fillText("to", 142, AXIS / 2);
    }
    const interval = roundInterval(Math.max(48 / this.scale, meanStep));
    const first = Math.ceil(left / this.scale / interval);
    for (let tick = first; tick * interval < duration && this.timeLeft(tick * interval) < width; tick++) {
      const x = Math.round(this.timeLeft(tick * interval));
      pen.fillRect(x - 1, AXIS - 7, 1, 6);
      pen.fillText((tick === first ? momentName : timeName)(tick * interval), x + 4, AXIS / 2);
    }
  }
}
