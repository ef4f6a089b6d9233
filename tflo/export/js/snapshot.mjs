// Turns a machine's state into a snapshot and back. Compiled code copies and checks the columns.

import { Columns, distinct, heldRecords, range, require } from "./columns.mjs";
import { NO_TIME } from "./machine.mjs";
import { isNaive, pack, unpack } from "./msgpack.mjs";
import { FingerprintMismatch, isPlain, Match, SnapshotError, TfloError } from "./values.mjs";

const [FLUSHED, KEYLESS, LABELS] = [3, -6, -1];
const START = pack(["format", "tflo snapshot"]).subarray(1);
const THROUGH_PYTHON = "Restore it in Python, and take a new snapshot there.";
const mapped = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));

/** Gives each code a dense number. `packed` then gives the values of those codes. */
function numbering(machine, table) {
  const numbers = new Map();
  const number = (code) =>
    code < 0 ? code : (numbers.get(code) ?? numbers.set(code, numbers.size).size - 1);
  return {
    number,
    packed: () => pack([...numbers.keys()].map((code) => machine.decoded(table, code))),
  };
}

export function save(machine, cursor) {
  const { at, manifest } = machine;
  const { scopes, snapshot: format } = manifest;
  const memory = new Columns(machine);
  const records = (names, keys) =>
    pack(
      (format.keepsRecords ? distinct(names) : []).map((name) => {
        const [slot, position] = name.split(" ").map(Number);
        return [keys.number(slot), position, machine.records.get(name)];
      }),
    );
  function part(scope, index) {
    const [keys, labels, rings] = [
      numbering(machine, scope.keys),
      numbering(machine, at.labels),
      {},
    ];
    const slots = range(machine.int(scope.slots)).filter(
      (slot) => machine.decoded(scope.keys, slot) !== undefined,
    );
    const columns = mapped(scope.columns, () => memory.of(slots.length));
    slots.forEach(keys.number);
    memory.move(scope, memory.of(slots), columns, rings, false);
    memory.relabelState(scope, columns, rings, labels.number);
    const state = { columns: mapped(columns, memory.bytes), rings: mapped(rings, memory.bytes) };
    const held = records(scope === scopes.at(-1) ? memory.inRings() : [], keys);
    return { scope: index, keys: keys.packed(), labels: labels.packed(), ...state, records: held };
  }
  try {
    const [items, labels] = [memory.waiting(), numbering(machine, at.labels)];
    const keys = scopes.map((scope) => numbering(machine, scope.keys));
    const slots = (word, own) =>
      memory.of(items.map(([, , row]) => own.number(machine.int(row + 8 * word))));
    const [time, position] = [0, 1].map((n) => memory.of(items.map((item) => item[n])));
    const waiting = { key: slots(0, keys.at(-1)), time, position };
    for (const n of range(format.inputs.length + scopes.length - 1)) {
      const scope = keys[n - format.inputs.length];
      const column = scope
        ? slots(n + 1, scope)
        : memory.of(items.map(([, , row]) => machine.big(row + 8 + 8 * n)));
      if (format.inputs[n]) memory.relabel(column, labels.number);
      waiting[`input ${n}`] = column;
    }
    const waits = ({ waits: [start, count] }) =>
      range(count).map((n) => [n, machine.big(start + 8 * n)]);
    const bytes = pack({
      format: "tflo snapshot",
      version: format.version,
      ...format.graph,
      cursor: pack(cursor),
      flushed: machine.int(at.status) === FLUSHED,
      shared_clock: format.sharedClock,
      counters: Object.fromEntries(format.counters.map((name) => [name, machine.big(at[name])])),
      time_sample: pack(machine.sample),
      ...machine.flags,
      held: scopes.map((scope) => scope.held),
      waits: scopes.map((scope) => waits(scope).filter(([, since]) => since !== NO_TIME)),
      labels: labels.packed(),
      waiting: mapped(waiting, memory.bytes),
      waiting_keys: keys.map((each) => each.packed()),
      records: records(memory.inBuffer(), keys.at(-1)),
      rows: machine.undelivered?.saved ?? pack([]),
      parts: scopes.map(part),
      checksum: new Uint8Array(32),
    });
    bytes.set(memory.digest(bytes.subarray(0, -32)), bytes.length - 32);
    return bytes;
  } catch (error) {
    if (!(error instanceof TypeError || error instanceof RangeError)) throw error;
    throw new SnapshotError(
      `The cursor, or a record that a pattern holds, cannot be saved: ${error.message}.`,
    );
  } finally {
    memory.free();
  }
}

/** The entries of a snapshot that is whole, and of this machine's graph. */
function opened(memory, bytes) {
  const format = memory.machine.manifest.snapshot;
  const starts = (offset) => START.every((byte, n) => bytes[offset + n] === byte);
  if (![1, 3, 5].some(starts))
    throw new SnapshotError("This is not a tflo snapshot, or its start is damaged.");
  if (String(memory.digest(bytes.subarray(0, -32))) !== String(bytes.subarray(-32))) {
    throw new SnapshotError("The snapshot is damaged or cut short: its checksum is wrong.");
  }
  const head = unpack(bytes);
  if (head.version !== format.version) {
    const advice =
      head.version < format.version ? THROUGH_PYTHON : "Export the graph with a newer tflo.";
    throw new SnapshotError(
      `The snapshot has format version ${head.version}, and this module reads ${format.version}. ${advice}`,
    );
  }
  const differs = (name) => JSON.stringify(head[name]) !== JSON.stringify(format.graph[name]);
  if (["graph", "scopes", "sources"].some(differs) || format.sharedClock > head.shared_clock) {
    const advice = memory.machine.manifest.builder
      ? "Load the pattern, with the options and version, that it was taken with."
      : "To migrate it, restore it in Python with migrate=True, and take a new snapshot there.";
    throw new FingerprintMismatch(`The snapshot is of another graph. ${advice}`);
  }
  for (const name of ["stored", "lookahead", "unread"]) {
    if (name in head)
      throw new SnapshotError(
        `The snapshot has the entry '${name}', which only Python can go on from.`,
      );
  }
  return head;
}

/** An output of a row that Python had computed and not yet given. */
function savedValue(machine, kind, key, saved) {
  if (!Array.isArray(saved)) return saved;
  const named = (kinds, parts) => Object.fromEntries(kinds.map(({ name }, n) => [name, parts[n]]));
  if (kind.form) return kind.form === "object" ? named(kind.fields, saved) : saved;
  const [[chain, records, ...measures], pattern] = [saved, machine.manifest.patterns[kind.pattern]];
  const [start, end] = [chain[2], chain.at(-1)].map((ns) => {
    machine.setInt(machine.out, ns);
    return machine.time(machine.out);
  });
  const taken = records.map((record, n) => [chain[3 * n + 1], chain[3 * n], record]);
  const match = new Match(pattern, key, start, end, taken, named(pattern.measures, measures));
  return pattern.emit ? machine.functions[pattern.emit](match) : match;
}

function load(memory, head) {
  const { machine } = memory;
  const { at, manifest, wasm } = machine;
  const { scopes, snapshot: format } = manifest;
  const values = format.counters.map(
    (name) => head.counters[name] ?? (["side_records", "given_up"].includes(name) ? 0 : null),
  );
  const isWord = (value) => BigInt.asIntN(64, BigInt(value ?? 0.5)) === BigInt(value);
  require(values.every(isWord) && typeof head.flushed === "boolean", "its counters");
  const counters = memory.of(values);
  const failed = wasm.failed_counter_check(counters.at);
  require(failed < 0, format.counterChecks[failed]);
  for (const [n, name] of format.counters.entries()) machine.setInt(at[name], values[n]);

  const labelTypes = new Set();
  function check(checks, columns, count) {
    for (const [what, rule, name, limit, other, first, step] of checks) {
      const { at: words, size } = columns[name] ?? { at: 0, size: 0 };
      require(wasm.passes(
        rule,
        limit === LABELS ? count : limit,
        words,
        size,
        first,
        step,
        columns[other]?.at ?? 0,
        counters.at,
      ), what);
    }
  }
  const codesOf = (labels) =>
    unpack(labels).map((label) => {
      const code = machine.code(at.labels, label);
      require(code >= 0, "a label");
      labelTypes.add(typeof label === "string" ? 2 : typeof label === "boolean" ? 0 : 1);
      return code;
    });
  function slotsOf(scope, saved) {
    const keys = saved.ints ? new BigInt64Array(new Uint8Array(saved.ints).buffer) : unpack(saved);
    const slots = Array.from(keys, (key) => {
      const slot = scope.keys ? machine.code(scope.keys, key, true) : key === null ? 0 : -1;
      require(slot >= 0 &&
        (!scope.width || (Array.isArray(key) && key.length === scope.width)), "its keys");
      return slot;
    });
    if (slots.length) machine.checked(wasm.add_blocks(manifest.core));
    return slots;
  }
  function store(records, slots) {
    for (const [key, position, fields] of unpack(records.slice())) {
      require(key in slots && isPlain(fields), "a record");
      machine.records.set(`${slots[key]} ${position}`, Object.freeze(fields));
    }
  }

  const counts = scopes.map(() => 0);
  for (const part of head.parts) {
    const scope = scopes[part.scope];
    const [slots, codes, columns, rings] = [
      slotsOf(scope, part.keys),
      codesOf(part.labels),
      {},
      {},
    ];
    require(slots.every((slot) => slot === counts[part.scope]++), "its keys");
    require(Object.keys(part.columns).every(
      (name) => name in scope.columns || scope.optional.includes(name),
    ), "a column");
    for (const name in scope.columns) {
      const mayLack =
        scope.optional.includes(name) || scope.optional.includes(name.replace(/\.\w+$/, ""));
      require(part.columns[name] || mayLack, `its column '${name}'`);
      if (part.columns[name]) columns[name] = memory.load(part.columns[name], name, slots.length);
    }
    for (const [name, [, , width]] of Object.entries(scope.rings)) {
      if (!columns[`${name}.head`] && !columns[`${name}.end`]) continue;
      rings[name] = memory.load(part.rings[name], name);
      require(memory.entries(columns, name) * width ===
        rings[name].size, `the bounds of '${name}'`);
    }
    check(scope.checks, { ...columns, ...rings }, codes.length);
    memory.relabelState(scope, columns, rings, (index) => codes[index]);
    memory.move(scope, memory.of(slots), columns, rings, true);
    store(part.records, slots);
  }

  const [waiting, codes] = [
    mapped(head.waiting, (data, name) => memory.load(data, name)),
    codesOf(head.labels),
  ];
  const columns = [
    ...range(format.inputs.length + scopes.length - 1).map((n) => waiting[`input ${n}`]),
    waiting.key,
  ];
  const { time, position } = waiting;
  require([position, ...columns].every(({ size }) => size === time.size), "its buffered records");
  if (time.size && !machine.int(at.buffers)) {
    throw new SnapshotError(
      `The snapshot holds ${time.size} buffered records, and this graph has no buffer.`,
    );
  }
  check(format.bufferChecks, waiting, codes.length);
  if (memory.ints(waiting.key).includes(-1))
    throw new SnapshotError(`The snapshot is one shard's. ${THROUGH_PYTHON}`);
  for (const [n, column] of columns.entries()) {
    const index = n - format.inputs.length;
    if (format.inputs[n]) memory.relabel(column, (label) => codes[label]);
    if (index < 0) continue;
    const [slots, [what, rule, name, , ...rest]] = [
      slotsOf(scopes[index], head.waiting_keys[index]),
      format.keyCheck,
    ];
    check([[what, rule, name, slots.length, ...rest]], { key: column, position });
    columns[n] = memory.of(
      memory.ints(column).map((key) => slots[key] ?? (column === waiting.key ? KEYLESS : -1)),
    );
    if (column === waiting.key) store(head.records, slots);
  }
  const inputs = memory.of(columns.map((column) => column.at));
  if (time.size)
    machine.checked(
      wasm.hold_all(manifest.core, time.size, columns.at(-1).at, time.at, position.at, inputs.at),
    );
  for (const [index, scope] of scopes.entries()) {
    for (const [node, since] of head.waits[index]) {
      require(node in range(scope.waits[1]) && isWord(since), "its waits");
      machine.setInt(scope.waits[0] + 8 * node, since);
    }
    machine.checked(wasm.revive(scope.core, scope.revivals));
  }
  require(heldRecords(machine).every((name) => machine.records.has(name)), "its list of records");
  labelTypes.delete(0);
  return format.inputs.map(() => (labelTypes.size === 1 ? [...labelTypes][0] : 0));
}

/** Load a snapshot into a new machine, which is of no use if that throws. */
export function restore(machine, given) {
  if (!(given instanceof ArrayBuffer || ArrayBuffer.isView(given))) {
    throw new TypeError("A snapshot is a Uint8Array or an ArrayBuffer.");
  }
  const bytes =
    given instanceof ArrayBuffer
      ? new Uint8Array(given)
      : new Uint8Array(given.buffer, given.byteOffset, given.byteLength);
  const [memory, { outputs, container }] = [new Columns(machine), machine.manifest];
  try {
    const head = opened(memory, bytes);
    const value = (name) => (name in head ? unpack(head[name].slice()) : []);
    const types = load(memory, head);
    machine.setInt(machine.at.status, head.flushed ? FLUSHED : 0);
    machine.sample = value("time_sample");
    machine.flags = { naive_times: head.naive_times ?? isNaive(machine.sample) };
    if (head.text_types) machine.flags.text_types = head.text_types;
    const rows = value("rows").map(([key, ts, saved]) => {
      const parts = outputs.map((kind, n) => [kind.name, savedValue(machine, kind, key, saved[n])]);
      const list = parts.map((part) => part[1]);
      return {
        key,
        ts,
        value: container === "object" ? Object.fromEntries(parts) : container ? list : list[0],
      };
    });
    machine.undelivered = rows.length ? { rows, saved: head.rows.slice() } : null;
    const errors = value("rejections").map(([text, key, ts, position]) =>
      Object.assign(new TfloError(text), { key, ts, position }),
    );
    memory.free();
    return { cursor: value("cursor"), errors, types };
  } catch (error) {
    if (error instanceof SnapshotError) throw error;
    throw new SnapshotError(`The snapshot is damaged: ${error}.`, { cause: error });
  }
}
