// Shows the samples that /utilization sends.

/**
 * @typedef {object} Sample
 * @property {string} device
 * @property {number | null} busy
 * @property {string | null} unavailable
 * @property {number | null} memory_used
 * @property {number | null} memory_total
 * @property {number | null} power_watts
 * @property {number | null} temperature
 * @property {number} in_flight
 * @property {number} completed
 * @property {number} failed
 */

/** @type {{ at: number, busy: number | null }[]} */
let points = [];

/** @type {(id: string, text: string) => void} */
const show = (id, text) => document.getElementById(id)?.replaceChildren(text);

/** @type {(value: number | null, unit: string) => string} */
const figure = (value, unit) => (value === null ? "–" : Math.round(value).toLocaleString() + unit);

/** @type {(bytes: number | null) => string} */
const gibibytes = (bytes) => (bytes === null ? "–" : (bytes / 2 ** 30).toFixed(1));

/**
 * Adds a point to the line. A missing figure is a gap, not a zero.
 * @param {number | null} busy
 */
function plot(busy) {
  const now = performance.now() / 1000;
  points = [...points.filter(({ at }) => now - at <= 60), { at: now, busy }];
  const steps = points.map(({ at, busy }, index) => {
    const joined = index > 0 && points[index - 1].busy !== null;
    return busy === null ? "" : `${joined ? "L" : "M"}${60 - (now - at)} ${100 - busy}h0`;
  });
  document.getElementById("plot")?.setAttribute("d", steps.join(""));
}

show("origin", location.origin);
const events = new EventSource("utilization");
events.addEventListener("message", (event) => {
  /** @type {Sample} */
  const sample = JSON.parse(event.data);
  show("device", sample.device);
  show("status", sample.unavailable === null ? "Live" : `Utilization is unavailable: ${sample.unavailable}`);
  show("busy", figure(sample.busy, "%"));
  show("memory", `${gibibytes(sample.memory_used)} of ${gibibytes(sample.memory_total)} GiB`);
  show("power", figure(sample.power_watts, " W"));
  show("temperature", figure(sample.temperature, " °C"));
  show("in-flight", figure(sample.in_flight, ""));
  show("completed", figure(sample.completed, ""));
  show("failed", figure(sample.failed, ""));
  plot(sample.busy);
});
events.addEventListener("error", () => {
  show("status", "Disconnected; trying again…");
  show("busy", "–");
  plot(null);
});
