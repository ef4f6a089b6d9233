// Reads a record's key, time and fields into the columns of its source's port.

import { NO_TIME, UNUSUAL } from "./machine.mjs";
import { errorNamed, FieldError, isPlain, show } from "./values.mjs";

const LEFT_OUT = Symbol();
const TYPES = { string: "str", boolean: "bool", bigint: "int", number: "float" };
const isInt = (value) => Number.isInteger(value) || typeof value === "bigint";
const same = (a, b) => typeof a === typeof b && String(a) === String(b);

/** The text that spells an int, the int that a text spells, or else undefined. */
function lookAlike(value) {
  if (typeof value !== "string") return isInt(value) ? String(value) : undefined;
  if (value.charCodeAt(0) > 57 || !/^(0|-?[1-9]\d{0,99})$/.test(value)) return undefined;
  return Number.isSafeInteger(+value) ? +value : BigInt(value);
}

/** The names of an object's properties, with those of its classes' getters. */
function fieldNames(object) {
  const parent = Object.getPrototypeOf(object);
  const inherited = parent && parent !== Object.prototype ? fieldNames(parent) : [];
  return new Set([...Object.getOwnPropertyNames(object), ...inherited]);
}

/** The item in hand, and how it is read. */
export class Reader {
  port = null;
  record = null;
  key = null;
  ts = null;
  isPeek = false;
  types = []; // by column, the types of label that have been seen: 1 for ints and 2 for text

  constructor(machine) {
    this.machine = machine;
    this.wording = machine.manifest.wording;
  }

  /** An error about the item in hand. */
  error(error, head, tail, field) {
    const { machine, port, key } = this;
    const place = this.isPeek ? "peek" : port.title;
    const position = place ? null : machine.int(machine.at.records);
    const message = `${head} ${place ? `in the ${place}` : `at position ${position}`}${tail}`;
    const made = error ? errorNamed(error, message) : new FieldError(message);
    return Object.assign(made, { position, key, field: field?.name ?? null, source: port.source });
  }

  #refuse(field, value, reason) {
    const type = Number.isSafeInteger(value)
      ? "int"
      : (TYPES[typeof value] ?? (Array.isArray(value) ? "list" : value.constructor?.name));
    throw this.error(
      null,
      `The ${field.title} has ${show(value)} (${type})`,
      `, but ${reason}${reason.endsWith("?") ? "" : "."}`,
      field,
    );
  }

  #fetch(field) {
    const { record } = this;
    if (field.function) {
      const lacks = this.isPeek && field.reads.some((name) => !(name in record));
      return lacks ? LEFT_OUT : this.machine.functions[field.function](record);
    }
    const value = record[field.name];
    if (value !== undefined || field.name in record) return value;
    const inner = field.name
      .split(".")
      .reduce((outer, name) => (outer == null ? outer : outer[name]), record);
    if (inner !== undefined) return inner;
    if (this.isPeek) return LEFT_OUT;
    throw this.error(
      null,
      "The record",
      ` has no field ${show(field.name)}. It has ${show(Object.keys(record))}.`,
      field,
    );
  }

  #code(table, field, value, tuples) {
    const code = this.machine.code(table, value, tuples);
    if (code !== UNUSUAL) return code;
    const isLarge = [value]
      .flat()
      .some((part) => Number.isInteger(part) && !Number.isSafeInteger(part));
    const reason = isLarge ? "roundedId" : tuples && !Array.isArray(value) ? "key" : "label";
    return this.#refuse(field, value, this.wording[reason]);
  }

  /** Gives the slot of a key. The graph's own becomes `this.key`. */
  #slot(field, isOwn) {
    const { machine } = this;
    const key = field.parts ? field.parts.map((part) => this.#fetch(part)) : this.#fetch(field);
    if (key === LEFT_OUT || (field.parts && key.includes(LEFT_OUT))) {
      if (!isOwn) machine.wasm.leave_out(this.port.address, field.column);
      return -1;
    }
    const slot = this.#code(field.table, field, key, true);
    if (isOwn && slot >= 0) this.key = key;
    if (slot >= 0 && machine.wasm.is_doubtful(field.table)) {
      let spellings = [[]];
      for (const part of [key].flat().slice(0, 10)) {
        const both = [part, lookAlike(part)].filter((one) => one !== undefined);
        spellings = spellings.flatMap((start) => both.map((one) => [...start, one]));
      }
      for (const parts of spellings.slice(1)) {
        const twin = Array.isArray(key) ? parts : parts[0];
        if (field.peers.every((table) => machine.code(table, twin, true, false) < 0)) continue;
        this.#refuse(
          field,
          key,
          this.wording.keyTwin.replace("{}", () => show(twin, "()")),
        );
      }
    }
    return slot;
  }

  #label(field, label) {
    const { machine, types } = this;
    const code = this.#code(machine.at.labels, field, label, false);
    if (code < 0) return Number.NaN;
    if (field.asCondition && code > 3) {
      const reason = field.asCondition[+(typeof label === "string")].replace("'true'", () =>
        show(label),
      );
      this.#refuse(field, label, reason);
    }
    const twin = field.constants && lookAlike(label);
    if (twin !== undefined && !field.constants.some((one) => same(one, label))) {
      const type = typeof twin === "string" ? 2 : 1;
      const isMet =
        field.peers.some((n) => types[n] & type) &&
        machine.code(machine.at.labels, twin, false, false) >= 0;
      if (isMet || field.constants.some((one) => same(one, twin))) {
        this.#refuse(field, label, this.wording.labelTwin.replace("{}", show(twin)));
      }
    }
    if (twin !== undefined) types[field.column] |= typeof label === "string" ? 2 : 1;
    return code;
  }

  #number(field, value) {
    if (typeof value === "number") return value;
    if (value == null) return Number.NaN;
    if (
      typeof value === "bigint" &&
      !field.rounds &&
      Number.isFinite(Number(value)) &&
      BigInt(Number(value)) !== value
    ) {
      this.#refuse(field, value, this.wording.inexact);
    }
    if (typeof value === "bigint" || typeof value === "boolean") return Number(value);
    return this.#refuse(
      field,
      value,
      this.wording[typeof value === "string" ? "textAsNumber" : "number"],
    );
  }

  /** Set the time of a record or a tick. */
  time(ts) {
    const { machine, port } = this;
    const [isDate, isBig] = [ts instanceof Date, typeof ts === "bigint"];
    if (!(isDate || isBig || typeof ts === "number" || ts == null)) {
      this.#refuse(port.time, ts, "a time is a number or a Date");
    }
    const fits = !isBig || BigInt.asIntN(64, ts) === ts;
    if (isBig) machine.setInt(port.timeAt, ts);
    const number = isBig ? 0 : +(ts ?? Number.NaN);
    if (!fits || !machine.wasm.read_time(port.address, number, isDate ? 1e6 : port.scale, isBig)) {
      this.#refuse(port.time, ts, isDate ? "the time is out of range" : port.time.unusable);
    }
    this.ts = ts ?? null;
    return isBig || !Number.isNaN(number);
  }

  /** Read the record, and give the slot of the graph's key. */
  read() {
    const { machine, port, record } = this;
    if (typeof record !== "object" || record === null || Array.isArray(record)) {
      throw this.error(
        null,
        "The record",
        ` is ${show(record)}. Give records one at a time, each an object with named fields.`,
      );
    }
    if (this.isPeek) machine.wasm.leave_out(port.address, -1);
    const slot = port.key ? this.#slot(port.key, true) : 0;
    const ts = port.time ? this.#fetch(port.time) : null;
    const hasTime = port.time && this.time(ts === LEFT_OUT ? null : ts);
    if (this.isPeek && !hasTime) {
      this.ts = machine.time(machine.at.latest);
      machine.setInt(port.timeAt, NO_TIME);
    } else if (hasTime && !this.isPeek && (machine.sample === null || (slot >= 0 && !port.source)))
      machine.sample = ts;
    for (const field of port.inputs) {
      let value = this.#fetch(field);
      if (value === LEFT_OUT) {
        machine.wasm.leave_out(port.address, field.column);
        value = null;
      }
      const number = field.isLabel ? this.#label(field, value) : this.#number(field, value);
      machine.view.setFloat64(field.at, number, true);
    }
    for (const field of port.scopeKeys) machine.setInt(field.at, this.#slot(field, false));
    return slot;
  }

  /** A copy of the record that later changes to it do not reach. */
  copy() {
    const { record } = this;
    const fields = [];
    for (const name of isPlain(record) ? Object.keys(record) : fieldNames(record)) {
      const value = record[name];
      const isData = Array.isArray(value) || value instanceof Date || isPlain(value);
      if (typeof value !== "function") fields.push([name, isData ? structuredClone(value) : value]);
    }
    return Object.freeze(Object.fromEntries(fields));
  }
}
