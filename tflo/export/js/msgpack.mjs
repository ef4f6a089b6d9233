// MessagePack, with the tags of tflo's snapshot format.

import { narrowed } from "./machine.mjs";
import { Absent } from "./values.mjs";

const [TUPLE, ABSENT, MEMBER, NAMED_TUPLE, DATETIME, DATE, NUMPY_TIME, PANDAS_TIME] = [
  1, 2, 3, 4, 5, 6, 8, 10,
];
const MILLISECONDS = { D: 864e5, h: 36e5, m: 6e4, s: 1e3, ms: 1, us: 1e-3, ns: 1e-6 };
const [encoder, decoder] = [
  new TextEncoder(),
  new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }),
];

class Tag {
  constructor(number) {
    this.number = number;
  }
}

/** The tagged array behind each value that was read from one, so that it is written back whole. */
const origins = new WeakMap();

function untagged(items) {
  const [{ number: tag }, ...parts] = items;
  if (tag === ABSENT || tag === MEMBER) return tag === ABSENT ? Absent[parts[0]] : parts[1];
  let value = tag === TUPLE ? parts : tag === NAMED_TUPLE ? parts.slice(1) : { tag, parts };
  if (tag === DATETIME) value = new Date((Number(parts[0]) - parts[2]) / 1e3);
  if (tag === DATE) value = new Date((parts[0] - 719163) * 864e5);
  if (tag === NUMPY_TIME || tag === PANDAS_TIME)
    value = new Date(Number(parts[0]) * MILLISECONDS[parts[1]] * parts[2]);
  origins.set(value, items);
  return value;
}

/** Whether a time that Python saved carries no zone. */
export function isNaive(time) {
  if (typeof time === "string") return !/:.*[Z+-]/.test(time);
  const [tag, , , offset, zone] = origins.get(time) ?? [];
  return (
    [DATE, NUMPY_TIME].includes(tag?.number) || (tag?.number === DATETIME ? offset : zone) === null
  );
}

export function unpack(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let at = 0;
  const take = (size) => {
    at += size;
    if (at > bytes.length) throw new RangeError("it is cut short");
    return bytes.subarray(at - size, at);
  };
  const unsigned = (size) => take(size).reduce((sum, byte) => sum * 256 + byte, 0);
  const whole = (size, isSigned) => {
    const big = take(size).reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
    return narrowed(isSigned ? BigInt.asIntN(8 * size, big) : big);
  };
  const extension = (size) => {
    const type = unsigned(1);
    if (size && (type || size > 4096)) throw new RangeError("an extension is out of place");
    return size ? whole(size, true) : new Tag(type);
  };
  const list = (count) => {
    const items = [];
    while (items.length < count) items.push(read());
    return items;
  };
  const array = (count) => {
    const items = list(count);
    return items[0] instanceof Tag ? untagged(items) : items;
  };
  const map = (count) => {
    const pairs = [];
    while (pairs.length < count) pairs.push(list(2));
    return pairs.every(([name]) => typeof name === "string")
      ? Object.fromEntries(pairs)
      : new Map(pairs);
  };
  function read() {
    const type = unsigned(1);
    if (type < 0x80 || type >= 0xe0) return (type << 24) >> 24;
    if (type < 0xa0) return (type < 0x90 ? map : array)(type & 15);
    if (type < 0xc0) return decoder.decode(take(type & 31));
    if (type < 0xc4) return type < 0xc2 ? null : type === 0xc3;
    if (type < 0xc7) return take(unsigned(1 << (type - 0xc4)));
    if (type < 0xca) return extension(unsigned(1 << (type - 0xc7)));
    if (type < 0xcc)
      return view[type === 0xca ? "getFloat32" : "getFloat64"](
        take(type === 0xca ? 4 : 8).byteOffset - bytes.byteOffset,
      );
    if (type < 0xd4) return whole(1 << (type & 3), type >= 0xd0);
    if (type < 0xd9) return extension(1 << (type - 0xd4));
    if (type < 0xdc) return decoder.decode(take(unsigned(1 << (type - 0xd9))));
    return (type < 0xde ? array : map)(unsigned(2 << (type & 1)));
  }
  return read();
}

export function pack(whole) {
  let [bytes, size] = [new Uint8Array(256), 0];
  const view = new DataView(new ArrayBuffer(8));
  const put = (some) => {
    if (size + some.length > bytes.length) {
      const old = bytes;
      bytes = new Uint8Array(2 * (size + some.length));
      bytes.set(old);
    }
    bytes.set(some, size);
    size += some.length;
  };
  const head = (count, long, short = 0, most = 0) =>
    put(count < most ? [short + count] : [long, count >> 24, count >> 16, count >> 8, count]);
  function write(given, room) {
    let value = origins.get(given) ?? given;
    if (value instanceof Date) value = [new Tag(DATETIME), BigInt(+value) * 1000n, 0, 0, null];
    if (value instanceof Absent) value = [new Tag(ABSENT), value.name];
    if (Number.isSafeInteger(value) && !Object.is(value, -0)) value = BigInt(value);
    if (!room) throw new TypeError("it is nested more than 100 deep");
    if (value == null || typeof value === "boolean") put([value == null ? 0xc0 : 0xc2 + +value]);
    else if (value instanceof Tag) put([0xc7, 0, value.number]);
    else if (typeof value === "bigint") {
      const digits = [];
      while (digits.length < 8 || BigInt.asIntN(8 * digits.length, value) !== value) {
        digits.unshift(Number(BigInt.asUintN(8, value >> BigInt(8 * digits.length))));
      }
      if (digits.length > 8) head(digits.length, 0xc9);
      put(value >= 0 && value < 128 ? [Number(value)] : [digits.length > 8 ? 0 : 0xd3, ...digits]);
    } else if (typeof value === "number") {
      view.setFloat64(0, value);
      put([0xcb, ...new Uint8Array(view.buffer)]);
    } else if (typeof value === "string" || value instanceof Uint8Array) {
      const data = typeof value === "string" ? encoder.encode(value) : value;
      head(data.length, ...(data === value ? [0xc6] : [0xdb, 0xa0, 32]));
      put(data);
    } else if (Array.isArray(value)) {
      head(value.length, 0xdd, 0x90, 16);
      for (const item of value) write(item, room - 1);
    } else if (
      value instanceof Map ||
      Object.prototype.toString.call(value) === "[object Object]"
    ) {
      const pairs = value instanceof Map ? [...value] : Object.entries(value);
      head(pairs.length, 0xdf, 0x80, 16);
      for (const item of pairs.flat()) write(item, room - 1);
    } else throw new TypeError(`it holds a ${value.constructor?.name}`);
  }
  write(whole, 100);
  return bytes.slice(0, size);
}
