// Makes the calls in a JSON file on an exported graph, and prints what each gave or threw.

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const tflo = await import(pathToFileURL(`${process.argv[2]}/index.mjs`));

const READERS = {
  float: Number,
  int: BigInt,
  time: (ms) => new Date(ms),
  bytes: (text) => new Uint8Array(Buffer.from(text, "base64")),
  code: (source) => new Function(...Object.keys(tflo), `return ${source}`)(...Object.values(tflo)),
};
const read = (_, value) => (value?.$ ? READERS[value.$](value.is) : value);

function written(name, converted) {
  const value = this[name];
  const tagged = ($, is) => ({ $, is });
  if (Object.is(value, -0)) return tagged("float", "-0.0");
  if (typeof value === "number" && !Number.isFinite(value)) return tagged("float", `${value}`);
  if (typeof value === "bigint") return tagged("int", `${value}`);
  if (value instanceof Date) return tagged("time", +value);
  if (value instanceof Uint8Array) return tagged("bytes", Buffer.from(value).toString("base64"));
  if (value instanceof tflo.Absent) return tagged("absent", value.name);
  if (value instanceof tflo.Match) return { ...value, records: value.all() };
  if (value instanceof Error) return { error: value.name, message: value.message };
  return converted ?? null;
}

async function run({ pattern, options, calls }) {
  const results = [];
  const all = { ...options, onError: (error) => results.push({ reported: error }) };
  let graph;
  try {
    graph = await (pattern ? pattern().load(all) : tflo.load(all));
  } catch (error) {
    return [error];
  }
  for (const [name, ...values] of calls) {
    try {
      if (name === "reload") {
        const bytes = graph.snapshot();
        graph = await (pattern ? pattern().load(all) : tflo.load(all));
        results.push(graph.restore(bytes));
      } else if (name === "evaluate") results.push(await values[0](graph));
      else results.push(name === "stats" ? graph.stats : graph[name](...values));
    } catch (error) {
      results.push(error);
    }
  }
  return results;
}

const results = [];
for (const script of JSON.parse(readFileSync(0, "utf8"), read)) results.push(await run(script));
process.stdout.write(JSON.stringify(results, written));
