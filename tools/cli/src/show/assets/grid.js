
// A small table of coloured cells, with a row for each rank.

/** @typedef {{row: number, column: number, ink: string, strength: number, label?: string}} Mark */

class Grid {
  static MARGIN = { left: 22, top: 14 };

  /**
   * @param {string} id
   * @param {number} columns
   * @param {number} mostHeight
   * @param {(row: number, column: number) => string} describe
   * @param {(row: number, column: number) => void} choose
   */
  constructor(id, columns, mostHeight, describe, choose) {
    this.canvas = element(id, HTMLCanvasElement);
    this.columns = columns;
    this.rowHeight = Math.min(mostHeight / ranks, 24);
    this.canvas.onmousemove = (event) => {
      const cell = this.cellAt(event);
      showTip(event, cell && describe(...cell));
    };
    this.canvas.onmouseleave = (event) => showTip(event);
    this.canvas.onclick = (event) => {
      const cell = this.cellAt(event);
      if (cell) choose(...cell);
    };
  }

  get columnWidth() {
    return (this.canvas.clientWidth - Grid.MARGIN.left) / this.columns;
  }

  /** @param {MouseEvent} event @returns {[row: number, column: number] | undefined} */
  cellAt(event) {
    const row = Math.floor((event.offsetY - Grid.MARGIN.top) / this.rowHeight);
    const column = Math.floor((event.offsetX - Grid.MARGIN.left) / this.columnWidth);
    return row >= 0 && row < ranks && column >= 0 && column < this.columns ? [row, column] : undefined;
  }

  /** @param {Mark[]} marks */
  draw(marks) {
    const { left, top } = Grid.MARGIN;
    const [width, height] = [this.columnWidth, this.rowHeight];
    const pen = blank(this.canvas, this.canvas.clientWidth, top + ranks * height);
    pen.fillStyle = colour("band");
    pen.fillRect(left, top, this.columns * width, ranks * height);

    for (const { row, column, ink, strength, label } of marks) {
      const [x, right] = [column, column + 1].map((at) => Math.round(left + at * width));
      const [y, bottom] = [row, row + 1].map((at) => Math.round(top + at * height));
      pen.globalAlpha = strength;
      pen.fillStyle = colour(ink);
      pen.fillRect(x, y, Math.max(right - x, 1), Math.max(bottom - y, 1));
      pen.globalAlpha = 1;
      if (label && height >= 12 && width >= 7 * label.length + 2) {
        setText(pen, strength > 0.7 ? "on-step" : "ink", "center", 500, 10);
        pen.fillText(label, x + width / 2, y + height / 2);
      }
    }
    pen.fillStyle = colour("paper");
    for (let row = 1; height >= 5 && row < ranks; row++) {
      pen.fillRect(left, Math.round(top + row * height) - 1, this.columns * width, 1);
    }
    for (let column = 1; width >= 5 && column < this.columns; column++) {
      pen.fillRect(Math.round(left + column * width) - 1, top, 1, ranks * height);
    }

    const powerOfTwo = (/** @type {number} */ least) => 2 ** Math.max(0, Math.ceil(Math.log2(least)));
    setText(pen, "muted", "right", 400, 9);
    for (let row = 0; row < ranks; row += powerOfTwo(10 / height)) {
      pen.fillText(String(row), left - 4, top + (row + 0.5) * height);
    }
    pen.textAlign = "center";
    const labelWidth = 7 * String(this.columns - 1).length + 5;
    for (let column = 0; column < this.columns; column += powerOfTwo(labelWidth / width)) {
      pen.fillText(String(column), left + (column + 0.5) * width, top / 2);
    }
  }
}
