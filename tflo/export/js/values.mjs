// The values and errors that an exported graph gives.

/** Stands where a result has no value. Unlike in Python it is truthy, so test `=== true`. */
export class Absent {
  static WarmingUp = new Absent("WarmingUp");
  static DivideByZero = new Absent("DivideByZero");
  static FilteredOut = new Absent("FilteredOut");
  static DomainError = new Absent("DomainError");
  static Missing = new Absent("Missing");
  static Late = new Absent("Late");

  constructor(name) {
    this.name = name;
    Object.freeze(this);
  }

  toString() {
    return `Absent.${this.name}`;
  }
}

/** By the low bits of an absent float, what it stands for. Null is an output that did not tick. */
export const REASONS = [null, ...Object.values(Absent), null];

export class TfloError extends Error {
  name = "TfloError";
}

// The names are spelled out, since a minifier renames classes.
const subclass = (name, Base = TfloError) =>
  class extends Base {
    name = name;
  };
export const FieldError = subclass("FieldError");
export const OutOfOrderError = subclass("OutOfOrderError");
export const GraphStateError = subclass("GraphStateError");
export const LimitError = subclass("LimitError");
export const SnapshotError = subclass("SnapshotError");
export const FingerprintMismatch = subclass("FingerprintMismatch", SnapshotError);
const ERRORS = { OutOfOrderError, LimitError, SnapshotError };

/** The error that has a Python class's name. */
export const errorNamed = (name, message) =>
  Object.assign(new (ERRORS[name] ?? TfloError)(message), { name });

/** The records that a pattern's steps took, in order. */
export class Match {
  #taken;
  #steps;

  /** `taken` has the step, the position and the record of each. */
  constructor(pattern, key, start, end, taken, measures) {
    Object.assign(this, { name: pattern.name, key, start, end, measures });
    this.#steps = pattern.steps;
    this.#taken = taken;
    const steps = new Map(taken.map(([step]) => [pattern.steps[step], []]));
    for (const [step, at] of taken) steps.get(pattern.steps[step]).push(at < 0 ? null : at);
    this.positions = Object.fromEntries(steps);
  }

  first() {
    return this.#taken[0]?.[2];
  }

  last() {
    return this.#taken.at(-1)?.[2];
  }

  all() {
    return this.#taken.map(([, , record]) => record);
  }

  at(name) {
    const index = this.#steps.indexOf(name);
    if (index < 0) throw new RangeError(`The pattern has no step ${show(name)}.`);
    return this.all().filter((_, n) => this.#taken[n][0] === index);
  }
}

export const isPlain = (value) =>
  value != null && Object.getPrototypeOf(value) === Object.prototype;

/** A value as Python's messages show it. */
export function show(value, brackets = "[]") {
  if (value instanceof Date) return String(value.toJSON());
  if (Array.isArray(value))
    return (
      brackets[0] +
      value
        .slice(0, 20)
        .map((v) => show(v))
        .join(", ") +
      brackets[1]
    );
  if (typeof value === "string") return `'${value.slice(0, 80)}'`;
  return Object(value) === value ? "{...}" : String(value);
}
