// The box that looks a key up in a sink, or scores an event.

import { byId, clipped, element, empty, fill } from "./dom.js";
import { request } from "./server.js";

let preparedFor = null;
let questions = [];

/** Keeps a number as it was written, since a BIGINT or a DECIMAL may not fit a double. */
const exactly = (_, value, context) => (typeof value === "number" && context ? JSON.rawJSON(context.source) : value);

const post = (path, sink, body) => request(`v1/${path}/${encodeURIComponent(sink)}`, { body, reviver: exactly });

function lookup({ name, lookup: { key } }) {
  const inputs = key.map((column) => Object.assign(element("input"), { placeholder: column, ariaLabel: column }));
  const ask = async () => (await post("features", name, JSON.stringify({ keys: [inputs.map((input) => input.value)] }))).rows[0]?.row;
  return { label: `Look up a key in ${name}`, inputs, ask, none: "That key has no row." };
}

function example(type, now) {
  if (/^TIMESTAMP/i.test(type)) return now;
  if (/^STRING/i.test(type)) return "";
  return /^(\w*INT|DOUBLE|FLOAT|DECIMAL)/i.test(type) ? 1 : null;
}

function score({ name, score: { table, fields } }) {
  let now = new Date().toISOString();
  const value = `{${fields.map((field) => `${JSON.stringify(field.name)}: ${JSON.stringify(example(field.type, now))}`).join(", ")}}`;
  const event = Object.assign(element("textarea"), { value, rows: 3, spellcheck: false, ariaLabel: `An event of ${table}` });
  const ask = async () => {
    // A time that the user has left alone keeps up with the clock, or the event would be late.
    const before = now;
    now = new Date().toISOString();
    event.value = event.value.replaceAll(before, now);
    return (await post("score", name, event.value)).row;
  };
  return { label: `Score an event for ${name}`, inputs: [event], ask, none: "The job gives that event no row." };
}

const chosen = () => questions[byId("question").selectedIndex];

function choose() {
  byId("fields").replaceChildren(...chosen().inputs);
  byId("answer").replaceChildren();
}

/** Asks once in each run what its sinks can answer. */
export async function prepareQuestions({ phase, started_ms }) {
  if (phase !== "running" || preparedFor === started_ms) return;
  const { sinks } = await request("v1/sinks").catch(() => ({}));
  if (!sinks || preparedFor === started_ms) return;
  preparedFor = started_ms;
  questions = [...sinks.filter((sink) => sink.lookup).map(lookup), ...sinks.filter((sink) => sink.score).map(score)];
  byId("question").replaceChildren(...questions.map(({ label }) => new Option(label)));
  byId("ask").hidden = questions.length === 0;
  if (questions.length > 0) return choose();
  const reasons = sinks.map((sink) => element("p.faint", `${sink.name}: ${sink.not_scored}`));
  fill(byId("answer"), empty("No sink has 'connector' = 'serve', and none can be scored."), reasons);
}

byId("question").addEventListener("change", choose);

byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { ask, none } = chosen();
  const feature = ([name, value]) => element("div.item", clipped("span.faint", name), clipped("code.value", typeof value === "string" ? value : JSON.stringify(value)));
  const shown = await ask().then(
    (row) => (row ? Object.entries(row).map(feature) : empty(none)),
    (error) => element("p.bad", error.message),
  );
  fill(byId("answer"), shown);
});
