// One instance of the module: its memory, and the conversion of values to and from its words.

import { errorNamed, Match, REASONS } from "./values.mjs";

export const NO_TIME = -(2n ** 63n);
export const UNUSUAL = -2; // in place of the code of a value that cannot be a key or a label
const [INT, STR, BYTES, BOOL, BIG_INT, TUPLE] = [1, 2, 3, 4, 5, 6];
const [encoder, decoder] = [new TextEncoder(), new TextDecoder("utf-8", { ignoreBOM: true })];
const C_LIBRARY = {
  ...Object.fromEntries(Object.getOwnPropertyNames(Math).map((name) => [name, Math[name]])),
  round: (x) => Math.sign(x) * Math.round(Math.abs(x)),
  fmin: (x, y) => (x < y || Number.isNaN(y) ? x : y),
  fmax: (x, y) => (x > y || Number.isNaN(y) ? x : y),
  fmod: (x, y) => x % y,
  exp2: (x) => 2 ** x,
  exp10: (x) => 10 ** x,
  ldexp: (x, n) => x * 2 ** n,
};

export const narrowed = (big) => (Number.isSafeInteger(Number(big)) ? Number(big) : big);

export class Machine {
  records = new Map(); // those that patterns refer to, by "slot position"
  sample = null; // a time of the kind that came in
  flags = {}; // the entries of a restored snapshot that only the next snapshot needs
  undelivered = null; // the rows that such a snapshot held
  error = null;
  view = new DataView(new ArrayBuffer(0));
  bytes = new Uint8Array(0);
  #room = 0;
  #scratch = 0;

  /** `host` has the functions that compiled code calls. They cannot throw through it. */
  constructor(module, manifest, host, functions) {
    const memory = new WebAssembly.Memory({ initial: manifest.pages });
    const env = {
      ...C_LIBRARY,
      __linear_memory: memory,
      __stack_pointer: new WebAssembly.Global(
        { value: "i32", mutable: true },
        manifest.pages << 16,
      ),
      __indirect_function_table: new WebAssembly.Table({
        element: "anyfunc",
        initial: manifest.routines + 1,
      }),
    };
    const grow = (pages) => {
      const size = memory.grow(pages) * 2 ** 16;
      this.view = new DataView(memory.buffer); // Growing detaches the old views.
      this.bytes = new Uint8Array(memory.buffer);
      return size;
    };
    const raised = (info) => {
      const start = this.view.getUint32(info, true);
      const [, name, text] = this.text(start, this.bytes.indexOf(0, start) - start).match(
        /(\w+): (.*)/s,
      );
      throw errorNamed(name, text);
    };
    for (const [name, call] of Object.entries({ ...host, grow, raised })) {
      env[`host_${name}`] = (...values) => {
        try {
          return call(...values) ?? 1;
        } catch (error) {
          this.error = error;
          return 0;
        }
      };
    }
    /** @type {any} */
    this.wasm = new WebAssembly.Instance(module, { env }).exports;
    this.manifest = manifest;
    this.functions = functions;
    this.at = manifest.at;
    grow(0);
    this.out = this.allocate(24);
    for (const table of [this.at.labels, ...manifest.scopes.map((scope) => scope.keys)]) {
      if (table)
        this.bytes.set(crypto.getRandomValues(new Uint8Array(16)), table + manifest.seedOffset);
    }
    for (const label of manifest.constants) this.code(this.at.labels, label);
    manifest.setUp?.(this);
  }

  /** The result of a compiled function, which is NaN if it raised. */
  checked(result) {
    if (Number.isNaN(result)) throw this.error;
    return result;
  }

  allocate(size, previous = 0) {
    const address = this.wasm.reallocate(previous, size);
    if (!address) throw this.error;
    return address;
  }

  int(at) {
    return this.view.getInt32(at + 4, true) * 2 ** 32 + this.view.getUint32(at, true);
  }

  big(at) {
    return this.view.getBigInt64(at, true);
  }

  setInt(at, value) {
    if (typeof value === "bigint") return this.view.setBigInt64(at, value, true);
    this.view.setInt32(at, value, true);
    this.view.setInt32(at + 4, Math.floor(value / 2 ** 32), true);
  }

  text(at, size) {
    return decoder.decode(this.bytes.subarray(at, at + size));
  }

  /** The dictionary code of a key or label. It is -1 for null, and for a new one unless it `adds`. */
  code(table, value, tuples = false, adds = true) {
    if (!(tuples && Array.isArray(value))) return this.#intern(table, value, -1, adds);
    let worst = value.length ? 0 : UNUSUAL;
    for (let n = 0; n < value.length; n++)
      worst = Math.min(worst, this.#intern(table, value[n], n, adds));
    return worst || this.checked(this.wasm.intern(table, TUPLE, 0, 0, -1, adds));
  }

  // Node 20's optimiser crashes if one function reads the length of both text and bytes here.
  #intern(table, value, part, adds) {
    let [kind, size] = [STR, -1];
    if (typeof value === "string") size = this.#putText(value);
    else if (value == null || Number.isNaN(value)) return -1;
    else if (typeof value === "bigint" && BigInt.asIntN(64, value) !== value) {
      [kind, size] = [BIG_INT, this.#putText(value.toString(16).replace(/^-?/, "$&0x"))];
    } else if (Number.isSafeInteger(value) || typeof value === "bigint") {
      this.setInt(this.#reserve(8), value);
      [kind, size] = [INT, 8];
    } else if (typeof value === "boolean") [kind, size] = [BOOL, this.#putBytes([+value])];
    else if (value instanceof Uint8Array) [kind, size] = [BYTES, this.#putBytes(value)];
    if (size < 0) return UNUSUAL;
    return this.checked(this.wasm.intern(table, kind, this.#scratch, size, part, adds));
  }

  #reserve(size) {
    if (size >= this.#room) {
      this.#scratch = this.allocate(2 * size + 64, this.#scratch);
      this.#room = 2 * size + 64;
    }
    return this.#scratch;
  }

  #putBytes(bytes) {
    const at = this.#reserve(bytes.length);
    this.bytes.set(bytes, at);
    return bytes.length;
  }

  /** Gives the size of the text in UTF-8, or -1 if it has none. */
  #putText(text) {
    const at = this.#reserve(3 * text.length);
    const { bytes } = this;
    let size = 0;
    for (; size < text.length && text.charCodeAt(size) < 128; size++)
      bytes[at + size] = text.charCodeAt(size);
    if (size === text.length) return size;
    return text.isWellFormed() ? encoder.encodeInto(text, bytes.subarray(at)).written : -1;
  }

  /** The key or label that has a code, or undefined if the code is free. */
  decoded(table, code) {
    if (!table || code < 0) return null;
    this.wasm.content(table, code, this.out);
    return this.#value(this.int(this.out), this.int(this.out + 8), this.int(this.out + 16));
  }

  #value(kind, at, size) {
    if (kind === STR) return this.text(at, size);
    if (kind === INT) return narrowed(this.big(at));
    if (kind === BOOL) return this.bytes[at] === 1;
    if (kind === BYTES) return this.bytes.slice(at, at + size);
    if (kind === BIG_INT)
      return (this.bytes[at] === 45 ? -1n : 1n) * BigInt(this.text(at, size).replace("-", ""));
    const parts = [];
    for (let next = at; next < at + size; next += 9 + this.int(next + 1)) {
      parts.push(this.#value(this.bytes[next], next + 9, this.int(next + 1)));
    }
    return kind ? parts : undefined;
  }

  key(slot) {
    return this.decoded(this.manifest.scopes.at(-1).keys, slot);
  }

  /** The time at an address, of the kind of `sample`. The duration between Dates is in milliseconds. */
  time(at, sample = this.sample, isSpan = false) {
    const [ns, scale] = [this.big(at), this.manifest.scale];
    if (ns === NO_TIME || !this.manifest.ports[0].time) return null;
    if (typeof sample === "bigint" && scale > 0 && ns % BigInt(scale) === 0n)
      return ns / BigInt(scale);
    if (scale >= 0 && (sample === null || ["number", "bigint"].includes(typeof sample)))
      return this.wasm.time_at(at, scale);
    return isSpan
      ? this.wasm.time_at(at, 1e6)
      : new Date(Number(ns / 1000000n) - +(ns % 1000000n < 0));
  }

  /** The output, field or measure at an address. Its fields are `step` bytes apart. */
  output(kind, at, step = 8) {
    const form = kind.form;
    if (form === "time" || form === "span") return this.time(at, this.sample, form === "span");
    if (form === "int") return narrowed(this.big(at));
    const number = this.view.getFloat64(at, true);
    if (Number.isNaN(number)) return REASONS[this.bytes[at] & 7];
    if (form === "number" || !(form || kind.choices)) return number;
    if (kind.choices) return kind.choices[number];
    if (form === "label") return this.decoded(this.at.labels, number);
    const fields = form === "list" ? kind.fields.slice(0, Math.max(number, 0)) : kind.fields;
    const parts = fields.map((field, n) => [field.name, this.output(field, at + step * (n + 1))]);
    return form === "object"
      ? Object.fromEntries(parts)
      : form === "list"
        ? parts.map((part) => part[1])
        : parts[0][1];
  }

  /** The match whose chain is at an address. `current` is the record that is being pushed. */
  match(pattern, chain, current, measures = []) {
    const [slot, length, taken] = [this.int(chain), this.int(chain + 8), []];
    const end = chain + 16 + 24 * length;
    for (let at = chain + 16; at < end; at += 24) {
      const position = this.int(at);
      const record =
        position < 0
          ? { [this.manifest.ports[0].time?.name ?? "ts"]: this.time(at + 16) }
          : (this.records.get(`${slot} ${position}`) ?? current());
      taken.push([this.int(at + 8), position, record]);
    }
    const [first, last] = [chain + 32, end - 8].map((at) => (length ? this.time(at) : null));
    const values = measures.map((kind, n) => [kind.name, this.output(kind, end + 8 * n)]);
    return new Match(pattern, this.key(slot), first, last, taken, Object.fromEntries(values));
  }
}
