// Runs a page's script without a browser, and prints where each chunk's journey ends: for inputs and
// then outputs, by rank and index, a sorted list of [rank, index].

const { readFileSync } = require("node:fs");
const { Script } = require("node:vm");

const page = readFileSync(0, "utf8");
const [data, script] = [...page.matchAll(/<script[^>]*>(.*?)<\/script>/gs)].map((found) => found[1]);
// All of it must parse, though only the part before the drawing code can run here.
new Script(script);

class HTMLScriptElement {
  text = data;
}
const document = { getElementById: () => new HTMLScriptElement() };
const journeys = `
  [INPUT, OUTPUT].map((buffer) => about.cells.map((buffers, rank) =>
    Array.from({ length: buffers[buffer][1] }, (_, index) => follow({ rank, buffer, index }).ends
      .map((end) => [end.rank, end.index]).sort((a, b) => a[0] - b[0] || a[1] - b[1]))))`;
const model = script.slice(0, script.indexOf("const pageStyle"));
console.log(JSON.stringify(new Script(model + journeys).runInNewContext({ document, HTMLScriptElement })));
