// Pushes a file's records through an exported graph, once for each line of its input, and prints
// how many rows that gave and the sum of their values or, for matches, of their times.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [folder, file] = process.argv.slice(2);
const { load } = await import(pathToFileURL(`${folder}/index.mjs`));
const records = JSON.parse(readFileSync(file, "utf8"));

for await (const _ of createInterface({ input: process.stdin })) {
  const graph = await load();
  let [count, total] = [0, 0];
  for (const record of records) {
    for (const { ts, value } of graph.push(record)) {
      count += 1;
      total += typeof value === "number" ? value : ts;
    }
  }
  console.log(JSON.stringify([count, total]));
}
