// ---- Formulas. Every integer is a BigInt. A Bool is a BigInt or a boolean. ----

const ARRAY_TYPES = {
  bool: Uint8Array, u8: Uint8Array, u16: Uint16Array, u32: Uint32Array, u64: BigUint64Array,
  i8: Int8Array, i16: Int16Array, i32: Int32Array, i64: BigInt64Array,
  f16: Uint16Array, f32: Float32Array, f64: Float64Array,
};

const isFloat = (type) => type[0] === "f";
const bitsOf = (type) => ({ bool: 1, index: 64 })[type] ?? Number(type.slice(1));
const magnitude = (a) => (a < 0 ? -a : a);

function roundToEven(a) {
  const nearest = Math.round(a);
  return nearest - a === 0.5 && nearest % 2 ? nearest - 1 : nearest;
}

/** The distance between the Float(16)s around a number. */
const halfStep = (a) => 2 ** (Math.max(Math.floor(Math.log2(Math.abs(a))), -14) - 10);

function halfToBits(a) {
  const sign = a < 0 || Object.is(a, -0) ? 0x8000 : 0;
  if (!Number.isFinite(a)) return Number.isNaN(a) ? 0x7e00 : sign | 0x7c00;
  return sign | (Math.abs(a) / halfStep(a) + (Math.round(Math.log2(halfStep(a))) + 24) * 1024);
}

function halfFromBits(bits) {
  const exponent = (bits >> 10) & 31, fraction = bits & 1023, sign = bits >> 15 ? -1 : 1;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? fraction + 1024 : fraction) * 2 ** (Math.max(exponent, 1) - 25);
}

/** Rounds or wraps a value to a type. */
function fitted(type, a) {
  if (type === "f16") {
    const rounded = Number.isFinite(a) ? roundToEven(a / halfStep(a)) * halfStep(a) : a;
    return Math.abs(rounded) > 65504 ? rounded * Infinity : rounded;
  }
  if (isFloat(type)) return type === "f32" ? Math.fround(a) : a;
  if (type === "index") return BigInt(a);
  return (type[0] === "i" ? BigInt.asIntN : BigInt.asUintN)(bitsOf(type), BigInt(a));
}

function limitsOf(type) {
  const low = type[0] === "i" ? -(1n << BigInt(bitsOf(type) - 1)) : 0n;
  return [low, low + (1n << BigInt(bitsOf(type))) - 1n];
}

/** A number as the manifest gives it, which may be as text. */
function parsed(type, number) {
  return isFloat(type) ? ({ inf: Infinity, "-inf": -Infinity }[number] ?? Number(number)) : BigInt(number);
}

function cast(type, a) {
  if (isFloat(type)) return Number(a);
  if (type === "bool") return a != 0;
  if (typeof a === "bigint") return a;
  const [low, high] = limitsOf(type);
  return Number.isNaN(a) ? 0n : a <= low ? low : a >= high ? high : BigInt(Math.trunc(a));
}

function reinterpret(type, from, a) {
  const bits = from === "f16" ? halfToBits(a) : isFloat(from) || bitsOf(from) === 64 ? a : Number(a);
  const [value] = new ARRAY_TYPES[type](ARRAY_TYPES[from].of(bits).buffer);
  return type === "f16" ? halfFromBits(value) : value;
}

const modulo = (a, b) => (b ? ((a % b) + magnitude(b)) % magnitude(b) : 0n);
const divide = (a, b) => (b ? (a - modulo(a, b)) / b : 0n);
const lesser = (a, b) => (b < a || a !== a ? b : a);
const greater = (a, b) => (b > a || a !== a ? b : a);
const shiftLeft = (a, b) => a << (b > 64n ? 64n : b < -64n ? -64n : b);

const OPS = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  neg: (a) => -a,
  min: lesser,
  max: greater,
  lt: (a, b) => a < b,
  le: (a, b) => a <= b,
  eq: (a, b) => a === b,
  ne: (a, b) => a !== b,
  and: (a, b) => a & b,
  or: (a, b) => a | b,
  xor: (a, b) => a ^ b,
  not: (a) => ~a,
  shl: shiftLeft,
  shr: (a, b) => shiftLeft(a, -b),
  round: roundToEven,
  exp2: (a) => 2 ** a,
  fma: (a, b, c) => a * b + c,
};

function exactly(op, type, from, values) {
  const [a, b] = values;
  const digits = () => BigInt.asUintN(bitsOf(from), a).toString(2).replace(/^0$/, "");
  switch (op) {
    case "cast": return cast(type, a);
    case "reinterpret": return reinterpret(type, from, a);
    case "abs": return isFloat(from) ? Math.abs(a) : magnitude(a);
    case "div": return isFloat(type) ? a / b : divide(a, b);
    case "mod": return isFloat(type) ? a - fitted(type, b * Math.floor(fitted(type, a / b))) : modulo(a, b);
    case "pow": return a === 1 || (a === -1 && Math.abs(b) === Infinity) ? 1 : a ** b;
    case "popcount": return digits().replace(/0/g, "").length;
    case "clz": return bitsOf(from) - digits().length;
    default: return (OPS[op] ?? Math[op])(...values);
  }
}

/** Computes an op whose first operand has the type `from`, and rounds or wraps the result to `type`. */
function apply(op, type, from, ...values) {
  return fitted(type, exactly(op, type, from, values.map((a) => (typeof a === "boolean" ? BigInt(a) : a))));
}
