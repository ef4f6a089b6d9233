export type Label = string | number | bigint | boolean | Uint8Array;
export type Key = Label | Label[];
/** A number in the unit of the graph's timestamp, or a Date. */
export type Time = number | bigint | Date;

/** Stands where a result has no value. It is truthy, so test a condition with `=== true`. */
export class Absent {
  private constructor();
  readonly name: "WarmingUp" | "DivideByZero" | "FilteredOut" | "DomainError" | "Missing" | "Late";
  static readonly WarmingUp: Absent;
  static readonly DivideByZero: Absent;
  static readonly FilteredOut: Absent;
  static readonly DomainError: Absent;
  static readonly Missing: Absent;
  static readonly Late: Absent;
}

export class TfloError extends Error {
  /** How many records came before the one at fault. */
  position?: number | null;
  field?: string | null;
  key?: Key | null;
  source?: string | null;
}
export class FieldError extends TfloError {}
export class OutOfOrderError extends TfloError {}
export class GraphStateError extends TfloError {}
export class LimitError extends TfloError {}
export class SnapshotError extends TfloError {}
export class FingerprintMismatch extends SnapshotError {}

/** The records that a pattern's steps took, in order. */
export class Match<R = any, Measures = unknown> {
  private constructor();
  readonly name: string;
  readonly key: Key | null;
  readonly start: Time | null;
  readonly end: Time | null;
  /** For each step that took records, their positions in the input. */
  readonly positions: Record<string, (number | null)[]>;
  readonly measures: Measures;
  first(): R;
  last(): R;
  all(): R[];
  at(step: string): R[];
}

export interface Row<Value> {
  key: Key | null;
  ts: Time | null;
  value: Value;
}

export interface Options {
  /** The module, its bytes or its URL, if it is not beside `index.mjs`. */
  wasm?: WebAssembly.Module | BufferSource | URL | string;
  /** Gets each error of a timer or of a buffered record. By default those are thrown later. */
  onError?: (error: unknown) => void;
}

export interface Graph<R, Value, Sources = unknown> {
  /** Takes one record, and gives the rows that follow. If it throws, nothing has changed. */
  push(record: R): Row<Value>[];
  push<Name extends keyof Sources>(record: Sources[Name], source: Name): Row<Value>[];
  /** Moves the watermark with no record, and gives the rows of the timers that fire. */
  advance(ts: Time): Row<Value>[];
  /** Ends the input, and gives the rows of what was still open. */
  flush(): Row<Value>[];
  /** The row that a record would get. It changes nothing. */
  peek(record: Partial<R>): Row<Value>;
  /** All of the state, with any plain data as a cursor. */
  snapshot(cursor?: unknown): Uint8Array;
  /** Replaces the state, and gives the cursor. If it throws, nothing has changed. */
  restore(snapshot: BufferSource | Uint8Array): any;
  readonly stats: { records: number; late: number; keys: number; timers: number; bytes: number };
}
