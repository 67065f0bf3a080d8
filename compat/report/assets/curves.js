// Loss curves. Phases differ in their dashes as well as their colours.

const PLOT = { width: 300, height: 120, letter: 7.5, right: 8, top: 8, bottom: 20 };
const LINE_STYLES = 4;

const figure = (number) => Number(number.toPrecision(4)).toLocaleString("en", { maximumSignificantDigits: 4 });

// "lora-resumed" goes on from a checkpoint of "lora", and should end as that did. Plain "resumed" continues "train".
const unbrokenName = (phase) => (phase === "resumed" ? "train" : phase.replace(/-resumed$/, ""));

// Adds, from the check's other parts, the runs that resumed ones are to be compared with.
function withUnbrokenRuns(losses, results) {
  const every = Object.assign({}, ...results.map((result) => result.measurements?.losses));
  const unbroken = Object.keys(losses).map(unbrokenName).filter((name) => Object.hasOwn(every, name));
  return { ...Object.fromEntries(unbroken.map((name) => [name, every[name]])), ...losses };
}

function lossChart(losses) {
  const phases = Object.entries(losses).filter(([, curve]) => curve.length > 0);
  const finite = phases.flatMap(([, curve]) => curve).filter(Number.isFinite);
  if (finite.length === 0) return phases.length > 0 && h("p", {}, "No loss was finite.");
  const low = finite.reduce((a, b) => Math.min(a, b));
  const high = finite.reduce((a, b) => Math.max(a, b));
  const steps = Math.max(...phases.map(([, curve]) => curve.length));
  const [right, bottom] = [PLOT.width - PLOT.right, PLOT.height - PLOT.bottom];
  const left = 8 + PLOT.letter * Math.max(figure(low).length, figure(high).length);
  const firstStep = (name) => Math.max(0, (own(losses, unbrokenName(name))?.length ?? 0) - losses[name].length);
  const x = (step) => left + (step / Math.max(steps - 1, 1)) * (right - left);
  const y = (loss) => bottom - ((loss - low) / (high - low || 1)) * (bottom - PLOT.top);

  // A loss that is not finite leaves a gap. "h0" draws a point that has no neighbour.
  const trace = (curve, first) =>
    curve
      .map((loss, step) => {
        if (!Number.isFinite(loss)) return "";
        return `${Number.isFinite(curve[step - 1]) ? "L" : "M"}${x(first + step).toFixed(1)} ${y(loss).toFixed(1)}h0`;
      })
      .join("");
  const line = (d, phase) => svg("path", { class: `curve style-${phase % LINE_STYLES}`, d });
  const label = (text, at) => svg("text", { "text-anchor": "end", ...at }, text);
  const end = (loss) => (Number.isFinite(loss) ? figure(loss) : "not finite");

  return h(
    "figure",
    {},
    svg(
      "svg",
      { class: "chart", viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": "Loss by step" },
      svg("path", { class: "axis", d: `M${left} ${PLOT.top}V${bottom}H${right}` }),
      label(figure(high), { x: left - 5, y: PLOT.top + 4 }),
      label(figure(low), { x: left - 5, y: bottom }),
      label(`loss over ${plural(steps, "step")}`, { x: right, y: PLOT.height - 5 }),
      phases.map(([name, curve], phase) => line(trace(curve, firstStep(name)), phase)),
    ),
    h(
      "figcaption",
      {},
      phases.map(([name, curve], phase) =>
        h(
          "div",
          {},
          svg("svg", { class: "swatch", viewBox: "0 0 24 8", "aria-hidden": "true" }, line("M1 4H23", phase)),
          `${name}${firstStep(name) ? ` (from step ${firstStep(name) + 1})` : ""}: ${end(curve[0])} → ${end(curve.at(-1))}`,
        ),
      ),
    ),
  );
}
