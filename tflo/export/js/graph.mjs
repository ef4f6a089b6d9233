// A tflo graph. All of its logic is in graph.wasm, and these modules only convert values.

import { heldRecords } from "./columns.mjs";
import { Machine } from "./machine.mjs";
import { unpack } from "./msgpack.mjs";
import { Reader } from "./records.mjs";
import { restore, save } from "./snapshot.mjs";
import { Absent, GraphStateError, LimitError, REASONS, show, TfloError } from "./values.mjs";

export {
  Absent,
  FieldError,
  FingerprintMismatch,
  GraphStateError,
  LimitError,
  Match,
  OutOfOrderError,
  SnapshotError,
  TfloError,
} from "./values.mjs";

const [RECORD, TICK, END, PEEK] = [0, 1, 2, 3];
const [BROKEN, FLUSHED] = [2, 3];
const ABSENT_TAG = 0x7ff87f1000000000n;
const [TIMER, SKIPPED] = [-1, -1];
let compiled;

/** The compiled module and its manifest. `wasm` is a module, its bytes or its URL. */
export async function loadModule(wasm) {
  let source = wasm ?? compiled ?? new URL("graph.wasm", import.meta.url);
  if (source.protocol === "file:") {
    const files = "node:fs/promises"; // A bundler for browsers must not look for it.
    source = await (await import(/* webpackIgnore: true */ /* @vite-ignore */ files)).readFile(
      source,
    );
  } else if (typeof source === "string" || source instanceof URL) {
    const response = await fetch(source);
    if (!response.ok) throw new TfloError(`Fetching ${source} gave the status ${response.status}.`);
    source = await response.arrayBuffer();
  }
  const module = source instanceof WebAssembly.Module ? source : await WebAssembly.compile(source);
  if (!wasm) compiled = module;
  return [module, unpack(new Uint8Array(WebAssembly.Module.customSections(module, "tflo")[0]))];
}

/** A new graph with no state. */
export async function load(options = {}) {
  const [module, manifest] = await loadModule(options.wasm);
  return new Graph(module, manifest, options);
}

function throwLater(error) {
  queueMicrotask(() => {
    throw error;
  });
}

export class Graph {
  #reader;
  #newMachine;
  #onError;
  #rows = [];
  #decoded = [];
  #errors = [];
  #capacity = 64;
  #isBusy = false;

  constructor(module, manifest, { functions = {}, onError = throwLater }) {
    const missing = manifest.functions.filter((name) => typeof functions[name] !== "function");
    if (missing.length) {
      throw new TfloError(
        `The graph calls ${missing.join(", ")}. Give load() each in { functions }.`,
      );
    }
    const host = { ...this.#rowHost(manifest), ...this.#functionHost(manifest, functions) };
    this.#newMachine = () => new Machine(module, manifest, host, functions);
    this.#reader = new Reader(this.#newMachine());
    this.#onError = onError;
  }

  /** What compiled code calls to give rows and errors. */
  #rowHost({ outputs, container, scopes, wording }) {
    const blank = Object.fromEntries(outputs.map(({ name }) => [name, null]));
    return {
      give_row: (isPushed, slot, ts, places) => {
        const { machine, key, ts: pushed } = this.#reader;
        const step = machine.int(machine.at.count) * 8 || 8;
        let value = container === "object" ? { ...blank } : container && [];
        for (let n = 0; n < outputs.length; n++) {
          const [kind, at] = [outputs[n], machine.int(places + 8 * n)];
          let part = at ? machine.output(kind, at, kind.isEvent ? 8 : step) : null;
          if (kind.pattern >= 0 && typeof part === "number") part = this.#decoded[part - 1];
          if (container) value[container === "object" ? kind.name : n] = part;
          else value = part;
        }
        const own = isPushed || slot < 0 || !scopes.at(-1).keys;
        this.#rows.push({
          key: own ? key : machine.key(slot),
          ts: isPushed ? pushed : machine.time(ts),
          value,
        });
      },
      refuse: (why, behind) => {
        const { machine, port, key, ts, isPeek } = this.#reader;
        const [kind, what, tail] = (isPeek ? wording.peekOrder : wording.order)[why];
        const who = key === null ? "The stream" : `${wording.keyTitle} ${show(key, "()")}`;
        const move = `from ${show(machine.time(behind, ts))} to ${show(ts)}`;
        throw this.#reader.error(kind, `${who} ${what.replace("{}", move)}`, tail, port.time);
      },
      count_rejections: () => this.#errors.length,
      report: (_guard, slot, item, reported) => {
        const { machine } = this.#reader;
        const { at, error } = machine;
        this.#errors.length = reported; // The timers that fired for this record will fire again.
        const isPushed = item !== TIMER && !machine.int(at.buffers);
        const place = (column) => machine.int(column) + 8 * item;
        const position =
          item === TIMER ? -1 : machine.int(isPushed ? at.records : place(at.positions));
        const ts = isPushed
          ? this.#reader.ts
          : machine.time(item === TIMER ? at.timerTime : place(at.times));
        const about = { key: machine.key(slot), ts, position: position < 0 ? null : position };
        if (error instanceof Error && Object.isExtensible(error)) Object.assign(error, about);
        if (!isPushed) return this.#errors.push(error);
        machine.records.delete(`${slot} ${position}`);
        throw error;
      },
    };
  }

  /** What compiled code calls to reach the user's functions and records. */
  #functionHost({ outputs, patterns, calls, onLate }, functions) {
    const patternAt = (shape) => patterns.find((pattern) => pattern.shape === shape);
    const current = () => this.#reader.copy();
    return {
      report_late: () => void functions[onLate]?.(this.#reader.record),
      keep_record: (_guard, _core, slot) => {
        const { machine } = this.#reader;
        machine.records.set(`${slot} ${machine.int(machine.at.records)}`, current());
      },
      call_function: (_core, number, _position, scans, isLabel, state, x, out) => {
        const { machine } = this.#reader;
        const [call, sample] = [
          functions[calls[number]],
          isLabel ? machine.decoded(machine.at.labels, x) : x,
        ];
        const result = (scans ? call(state, sample) : call(sample)) ?? Absent.Missing;
        if (result instanceof Absent)
          machine.setInt(out, ABSENT_TAG + BigInt(REASONS.indexOf(result)));
        else if (["number", "boolean", "bigint"].includes(typeof result))
          machine.view.setFloat64(out, Number(result), true);
        else
          throw new TypeError(`${calls[number]} must return a number, but gave ${show(result)}.`);
      },
      call_closures: (shape, slot, position, mask, chain) => {
        const [{ machine, record }, pattern] = [this.#reader, patternAt(shape)];
        const seen = machine.int(machine.at.buffers)
          ? machine.records.get(`${slot} ${position}`)
          : record;
        const match = chain ? machine.match(pattern, chain, current) : undefined;
        for (let step = 0; step < pattern.tests.length; step++) {
          const [at, bit] = [mask + (step >> 3), 1 << (step & 7)];
          const holds = machine.bytes[at] & bit && functions[pattern.tests[step]](seen, match);
          if (holds instanceof Promise) throw new TypeError("A condition cannot be async.");
          if (!holds) machine.bytes[at] &= ~bit;
        }
      },
      overflow: (shape, slot) => {
        const key = this.#reader.machine.key(slot);
        const whose = key === null ? "in a graph with no key" : `for the key ${show(key, "()")}`;
        throw new LimitError(patternAt(shape).overflow.replace("{}", () => whose));
      },
      decode: (_guard, number, event) => {
        const [{ machine }, pattern] = [this.#reader, patterns[outputs[number - 1].pattern]];
        const chain = machine.int(machine.at.extras) + 8 * machine.int(event + 32);
        const match = machine.match(pattern, chain, current, pattern.measures);
        try {
          return this.#decoded.push(pattern.emit ? functions[pattern.emit](match) : match);
        } catch (error) {
          // If the record that only ended the match's wait were rejected, the next would be too.
          if (!machine.wasm.is_only_released(machine.manifest.core, event + 24)) throw error;
          this.#errors.push(error);
          return SKIPPED;
        }
      },
    };
  }

  /** The machine, if it is free and its status is ready or `also`. */
  #machine(also = 0) {
    const { machine, wording } = this.#reader;
    const status = machine.bytes[machine.at.status];
    if (!this.#isBusy && (!status || status === also || also === BROKEN)) return machine;
    throw new GraphStateError(
      wording[this.#isBusy ? "busy" : status === FLUSHED ? "flushed" : "broken"],
    );
  }

  #feed(mode, record, port = this.#reader.machine.manifest.ports[0]) {
    const [reader, machine] = [this.#reader, this.#machine(mode >= END ? FLUSHED : 0)];
    const { manifest, sample, wasm } = machine;
    const rows = mode === PEEK ? [] : (machine.undelivered?.rows.slice() ?? []);
    this.#rows = rows;
    this.#isBusy = true;
    reader.port = port;
    reader.record = record;
    reader.key = reader.ts = null;
    reader.isPeek = mode === PEEK;
    try {
      if (mode === TICK && port.time && !reader.time(record)) {
        throw new RangeError(`The watermark cannot be moved to ${record}, which is not a time.`);
      }
      const slot = mode === RECORD || mode === PEEK ? reader.read() : 0;
      const isOver = mode === END && machine.bytes[machine.at.status] === FLUSHED;
      if (!isOver) machine.checked(wasm.feed(port.address, mode, slot));
    } catch (error) {
      machine.sample = sample;
      throw error;
    } finally {
      this.#isBusy = false;
      if (this.#decoded.length) this.#decoded = [];
      machine.checked(wasm.tidy(manifest.core, manifest.constants.length, manifest.labelPlaces));
    }
    if (mode !== PEEK) machine.undelivered = null;
    if (machine.records.size > this.#capacity) {
      machine.records = new Map(
        heldRecords(machine).map((name) => [name, machine.records.get(name)]),
      );
      this.#capacity = 64 + 3 * machine.records.size + this.stats.keys / 8;
    }
    if (this.#errors.length) this.#report();
    return rows;
  }

  #report() {
    for (const error of this.#errors.splice(0)) {
      try {
        this.#onError(error);
      } catch (thrown) {
        throwLater(thrown); // Throwing it now would lose this call's rows.
      }
    }
  }

  push(record, source) {
    if (source === undefined) return this.#feed(RECORD, record);
    const port = this.#reader.machine.manifest.ports.find((one) => one.source === source);
    if (!port) throw new RangeError(`The graph has no source ${show(source)}.`);
    return this.#feed(RECORD, record, port);
  }

  advance(ts) {
    return this.#feed(TICK, ts);
  }

  flush() {
    return this.#feed(END, null);
  }

  peek(record) {
    return this.#feed(PEEK, record)[0];
  }

  snapshot(cursor = null) {
    return save(this.#machine(FLUSHED), cursor);
  }

  restore(bytes) {
    this.#machine(BROKEN);
    const machine = this.#newMachine();
    const { cursor, errors, types } = restore(machine, bytes);
    this.#reader = Object.assign(new Reader(machine), { types });
    this.#errors = errors;
    this.#report();
    return cursor;
  }

  get stats() {
    const { machine } = this.#reader;
    const [records, sides, late, timers] = ["records", "side_records", "late", "timers"].map(
      (name) => machine.int(machine.at[name]),
    );
    const keys = machine.int(machine.manifest.scopes.at(-1).keyCount);
    return { records: records + sides, late, keys, timers, bytes: machine.bytes.length };
  }
}
