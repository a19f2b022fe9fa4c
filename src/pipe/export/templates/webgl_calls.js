// ---- Calls ----

const INT32_LIMIT = 2 ** 31;
const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
const decodedTables = new Map();

function refuse(message) {
  throw new PipeError("input", message);
}

/** The channels are innermost, then x, y and the rest. */
function denseArray(data, extents, mins = extents.map(() => 0)) {
  const order = [...extents.keys()].sort((a, b) => (b === 2) - (a === 2)), strides = [];
  order.reduce((stride, d) => (strides[d] = stride) * extents[d], 1);
  return { data, extents, mins, strides };
}

function takeInput(image, { name, type, dimensions }) {
  const { data, width, height } = image ?? {}, Type = ARRAY_TYPES[type];
  if (!(data instanceof Type || (type === "u8" && data instanceof Uint8ClampedArray))) {
    refuse(`input '${name}' must have its data in a ${Type.name}, not ${data?.constructor.name ?? "nothing"}`);
  }
  const channels = image.channels ?? (data.length / (width * height) || 1);
  const shape = [...(image.shape ?? [width, height, channels])];
  if (shape.length === 3 && dimensions === 2 && shape[2] === 1) shape.pop();
  if (!shape.every((extent) => Number.isInteger(extent) && extent >= 0) || product(shape) !== data.length) {
    refuse(`input '${name}' has ${data.length} values, which do not make ${shape.join(" x ")}`);
  }
  if (shape.length !== dimensions) {
    refuse(`input '${name}' must have ${dimensions} dimensions but is ${shape.join(" x ")}`);
  }
  return denseArray(data, shape);
}

function takeParams(given) {
  const names = manifest.params.map(({ name }) => name), values = new Map(Object.entries(given));
  for (const name of values.keys()) {
    if (!names.includes(name)) refuse(`there is no Param named '${name}'; there are: ${names.join(", ") || "none"}`);
  }
  for (const { name, type, default: usual, min, max } of manifest.params) {
    if (!values.has(name) && usual === null) refuse(`Param '${name}' has no default; give it a value`);
    const value = values.has(name) ? values.get(name) : parsed(type, usual);
    const isNumber = ["number", "bigint", "boolean"].includes(typeof value);
    if (!isNumber || (!isFloat(type) && !(Number.isInteger(Number(value)) && fitted(type, value) == value))) {
      refuse(`Param '${name}' must be a ${isFloat(type) ? "" : "whole "}number that fits ${type}, not ${value}`);
    }
    const taken = fitted(type, isFloat(type) ? Number(value) : value);
    if ((min !== null && !(taken >= parsed(type, min))) || (max !== null && !(taken <= parsed(type, max)))) {
      refuse(`Param '${name}' is ${value}, outside its range of ${min ?? "any"} to ${max ?? "any"}`);
    }
    values.set(name, taken);
  }
  return values;
}

function allocate(type, count) {
  try {
    return new ARRAY_TYPES[type](count);
  } catch {
    throw new PipeError("limit", `there is no memory for ${count} values; ask for a smaller size at a time`);
  }
}

/** `size` and `origin` are x first. For outputs of different shapes, they have an array for each. */
function placeOutput({ name, window }, index, { size = [], origin = [] }, evaluate) {
  const [extents, mins] = [size, origin].map((given) => {
    const list = Array.isArray(given) && given.some(Array.isArray) ? given[index] : given;
    if (!Array.isArray(list) || list.length > window.length || !list.every((n) => n == null || Number.isInteger(n))) {
      refuse(`size and origin must be arrays of up to ${window.length} whole numbers, x first`);
    }
    return [...list];
  });
  window.forEach((usual, d) => {
    if (!usual && extents[d] == null) refuse(`output '${name}' has no usual extent in dimension ${d}; give a size`);
    if (extents[d] < 0) refuse(`size must not be negative, but is ${extents[d]}`);
    mins[d] ??= usual ? Number(evaluate(usual.min)) : 0;
    extents[d] ??= Math.max(Number(evaluate(usual.extent)), 0);
    if (mins[d] < -INT32_LIMIT || mins[d] + extents[d] > INT32_LIMIT || extents[d] >= INT32_LIMIT) {
      throw new PipeError("bounds", `output '${name}' would leave Int(32); ask for less`);
    }
  });
  return denseArray(null, extents, mins);
}

/** Gives a buffer's memory by name. A stage gets its own only if it has to pass through the host. */
function memoryOf(variant, arrays, evaluate) {
  const stages = new Map(variant.passes.flatMap((pass) => pass.allocate).map((spec) => [spec.buffer, { ...spec }]));
  return (name) => {
    if (arrays.has(name)) return arrays.get(name).data;
    const stage = stages.get(name);
    if (stage) return (stage.data ??= allocate(stage.type, Number(evaluate(stage.count))));
    const { file } = manifest.tables.find((table) => table.name === name);
    if (!decodedTables.has(file)) decodedTables.set(file, Uint8Array.from(atob(tablesInBase64[file]), (c) => c.charCodeAt(0)));
    return decodedTables.get(file);
  };
}

function call(device, images, params, window) {
  if (images.length !== manifest.inputs.length) {
    refuse(`${images.length} images were given, but the inputs are: ${manifest.inputs.map(({ name }) => name).join(", ")}`);
  }
  const values = takeParams(params);
  const arrays = new Map(manifest.inputs.map((spec, i) => [spec.name, takeInput(images[i], spec)]));
  const numbers = {
    param: (name) => values.get(name),
    array_min: (name, d) => arrays.get(name).mins[d],
    array_extent: (name, d) => arrays.get(name).extents[d],
    array_whole: (name, d) => arrays.get(name).extents[d],
    array_stride: (name, d) => arrays.get(name).strides[d],
    array_offset: () => 0,
  };
  const evaluate = evaluator(numbers);
  for (const { name, origin } of manifest.inputs) arrays.get(name).mins = origin.map((min) => Number(evaluate(min)));
  const funcs = [...new Set(manifest.outputs.map(({ func }) => func))];
  for (const spec of manifest.outputs) arrays.set(spec.name, placeOutput(spec, funcs.indexOf(spec.func), window, evaluate));
  const isEmpty = manifest.outputs.every(({ name }) => product(arrays.get(name).extents) === 0);
  if (!isEmpty) enforce(manifest.checks, evaluate);
  const results = manifest.outputs.map(({ name, type }) => {
    const array = arrays.get(name), [width = 1, height = 1, channels = 1] = array.extents;
    array.data = allocate(type, product(array.extents));
    return { data: array.data, shape: array.extents, width, height, channels };
  });
  if (!isEmpty) {
    const variant = manifest.variants.find(({ when }) => when.every(evaluate));
    if (!variant) refuse("the pipeline was not exported for this number of channels");
    enforce(variant.checks, evaluate);
    try {
      new Drawing(device, variant, numbers, memoryOf(variant, arrays, evaluate)).run();
    } finally {
      device.trim();
    }
  }
  return results.length === 1 ? results[0] : results;
}
