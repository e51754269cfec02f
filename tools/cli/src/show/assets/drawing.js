
// What the canvases have in common.

const pageStyle = getComputedStyle(document.documentElement);
const fontFamily = getComputedStyle(document.body).fontFamily;
/** @type {Map<string, string>} Emptied when the theme changes. */
const colours = new Map();

/** One of the style sheet's. @param {string} name */
function colour(name) {
  const value = colours.get(name) ?? pageStyle.getPropertyValue(`--${name}`);
  colours.set(name, value);
  return value;
}

/** Clears a canvas, and gives it a size in CSS pixels.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
function blank(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return pen;
}

/** @param {CanvasRenderingContext2D} pen @param {string} ink @param {CanvasTextAlign} align */
function setText(pen, ink, align, weight = 400, size = 11) {
  pen.fillStyle = colour(ink);
  pen.textAlign = align;
  pen.font = `${weight} ${size}px ${fontFamily}`;
}

/** The least of 1, 2, 5, 10, 20… times a power of ten that is at least `least`. @param {number} least */
function roundInterval(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** @param {number} value @param {number} least @param {number} most */
function clamp(value, least, most) {
  return Math.max(least, Math.min(value, most));
}

/** Shows `text` by the pointer, or nothing. @param {MouseEvent} event @param {string} [text] */
function showTip(event, text) {
  const tip = element("tip", HTMLElement);
  tip.hidden = text === undefined;
  tip.textContent = text ?? "";
  tip.style.left = "0";
  const [width, height] = [tip.offsetWidth, tip.offsetHeight];
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - width - 8)}px`;
  tip.style.top = `${event.clientY + (event.clientY + height + 24 > innerHeight ? -height - 8 : 16)}px`;
}
