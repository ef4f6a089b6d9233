// Moves the state of keys between a machine's blocks and the columns that a snapshot has.

import { SnapshotError } from "./values.mjs";

export const range = (count) => Array.from({ length: count }, (_, n) => n);

export function require(condition, what) {
  if (!condition) throw new SnapshotError(`The snapshot is damaged: ${what} failed a check.`);
}

/** Columns of words in a machine's memory, which last until `free`. */
export class Columns {
  #all = [];

  constructor(machine) {
    this.machine = machine;
  }

  /** A column of some ints, or with room for so many. */
  of(values) {
    const size = values.length ?? values;
    const at = this.machine.allocate(8 * size);
    for (let n = 0; n < values.length; n++) this.machine.setInt(at + 8 * n, values[n]);
    this.#all.push(at);
    return { at, size };
  }

  /** A column of saved words. They may have been narrowed, if their count is known. */
  load(data, name, count = data?.length / 8) {
    const width = count ? data?.length / count : 8;
    require(data instanceof Uint8Array &&
      data.length === count * width &&
      Number.isInteger(count) &&
      [1, 2, 4, 8].includes(width), `the size of '${name}'`);
    const Narrow = { 1: Int8Array, 2: Int16Array, 4: Int32Array }[width];
    const column = this.of(Narrow ? new Narrow(new Uint8Array(data).buffer) : count);
    if (!Narrow) this.machine.bytes.set(data, column.at);
    return column;
  }

  bytes = ({ at, size }) => this.machine.bytes.slice(at, at + 8 * size);
  ints = ({ at, size }) => range(size).map((n) => this.machine.int(at + 8 * n));

  /** Replace each label in every `step`-th word. */
  relabel({ at, size }, change, first = 0, step = 1) {
    for (let place = at + 8 * first; place < at + 8 * size; place += 8 * step) {
      const label = this.machine.view.getFloat64(place, true);
      if (!Number.isNaN(label)) this.machine.view.setFloat64(place, change(label), true);
    }
  }

  /** Copy columns and rings into the blocks of some slots, or out of them. */
  move(scope, slots, columns, rings, inward) {
    const { machine } = this;
    const table = this.of(
      Object.entries(columns).flatMap(([name, { at }]) => [scope.columns[name], at]),
    );
    machine.wasm.move_words(scope.core, slots.at, slots.size, table.at, table.size / 2, inward);
    for (const [name, [offset, stride, width]] of Object.entries(scope.rings)) {
      if (!inward) rings[name] = this.of(this.entries(columns, name) * width);
      if (rings[name])
        machine.checked(
          machine.wasm.move_entries(
            scope.core,
            slots.at,
            slots.size,
            offset,
            stride,
            width,
            rings[name].at,
            inward,
          ),
        );
    }
  }

  entries(columns, name) {
    const [head, end] = [columns[`${name}.head`], columns[`${name}.end`]];
    return this.machine.wasm.count_entries(head.at, end.at, head.size);
  }

  relabelState(scope, columns, rings, change) {
    for (const name of scope.labelled) if (columns[name]) this.relabel(columns[name], change);
    for (const [name, ring] of Object.entries(rings)) {
      const [, , width, words] = scope.rings[name];
      for (const word of words) this.relabel(ring, change, word, width);
    }
  }

  /** The time, position and row's address of each buffered record, in the order in which they run. */
  waiting() {
    const { machine } = this;
    const { at, size } = this.of(3 * machine.int(machine.at.waiting));
    if (size) machine.wasm.list_waiting(machine.manifest.core, at);
    const rowSize = 8 * (machine.manifest.snapshot.inputs.length + machine.manifest.scopes.length);
    const items = range(size / 3).map((n) => at + 24 * n);
    return items
      .map((item) => [
        machine.big(item),
        machine.big(item + 8),
        machine.int(machine.at.pool) + rowSize * machine.int(item + 16),
      ])
      .sort((a, b) => Number(a[0] - b[0] || a[1] - b[1]));
  }

  /** The names of the stored records that the keys' state refers to. */
  inRings() {
    const { wasm, manifest } = this.machine;
    const scope = manifest.scopes.at(-1);
    return scope.positions.flatMap((place) => {
      const list = (out) =>
        wasm.list_words(scope.core, 0, this.machine.int(scope.slots), ...place, out);
      const pairs = this.of(2 * list(0));
      list(pairs.at);
      const words = this.ints(pairs);
      return range(pairs.size / 2).map((n) => `${words[2 * n]} ${words[2 * n + 1]}`);
    });
  }

  inBuffer() {
    return this.waiting().map(([, position, row]) => `${this.machine.int(row)} ${position}`);
  }

  digest(bytes) {
    const [data, work] = [this.of(Math.ceil(bytes.length / 8)), this.of(40)];
    this.machine.bytes.set(bytes, data.at);
    this.machine.wasm.sha256(data.at, bytes.length, work.at);
    return this.bytes({ at: work.at, size: 4 });
  }

  free() {
    for (const at of this.#all) this.machine.wasm.free(at);
  }
}

/** The names of records, without repeats, and without those of timers and side records. */
export const distinct = (names) => [...new Set(names)].filter((name) => !name.includes("-"));

/** The names of the records that a machine must keep. */
export function heldRecords(machine) {
  const memory = new Columns(machine);
  const names = distinct([...memory.inRings(), ...memory.inBuffer()]);
  memory.free();
  return machine.manifest.snapshot.keepsRecords ? names : [];
}
