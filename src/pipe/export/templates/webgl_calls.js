// ---- Calls ----

const INT32_LIMIT = 2 ** 31;
const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
let tables;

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
  return names.map((name) => values.get(name));
}

/** `size` and `origin` are x first. For outputs of different shapes, they have an array for each. */
function takeWindow({ dimensions }, index, { size = [], origin = [] }) {
  const [extents, mins] = [size, origin].map((given) => {
    const list = Array.isArray(given) && given.some(Array.isArray) ? given[index] : given;
    if (!Array.isArray(list) || list.length > dimensions || !list.every((n) => n == null || Number.isInteger(n))) {
      refuse(`size and origin must be arrays of up to ${dimensions} whole numbers, x first`);
    }
    return [...list];
  });
  return { extents, mins };
}

const outputName = (i) => manifest.outputs[i - manifest.inputs.length].name;

function move_input(call, i, d, origin) {
  call.arrays[i].mins[d] = Number(origin);
}

/** Gives one dimension of an output its usual min and extent, unless the caller chose others. */
function size_dimension(call, i, d, min, extent) {
  const { mins, extents } = call.arrays[i];
  if (extents[d] < 0) refuse(`size must not be negative, but is ${extents[d]}`);
  mins[d] ??= Number(min);
  extents[d] ??= Math.max(Number(extent), 0);
  if (mins[d] < -INT32_LIMIT || mins[d] + extents[d] > INT32_LIMIT || extents[d] >= INT32_LIMIT) {
    throw new PipeError("bounds", `output '${outputName(i)}' would leave Int(32); ask for less`);
  }
}

function lack_usual_extent(call, i, d) {
  if (call.arrays[i].extents[d] == null) {
    refuse(`output '${outputName(i)}' has no usual extent in dimension ${d}; give a size`);
  }
  size_dimension(call, i, d, 0, 0);
}

function lay_out_output(call, i) {
  call.arrays[i] = denseArray(null, call.arrays[i].extents, call.arrays[i].mins);
}

function runOn(device, images, params, window) {
  if (images.length !== manifest.inputs.length) {
    refuse(`${images.length} images were given, but the inputs are: ${manifest.inputs.map(({ name }) => name).join(", ")}`);
  }
  const call = { device, params: takeParams(params), number: {}, textures: [] };
  const funcs = [...new Set(manifest.outputs.map(({ func }) => func))];
  call.arrays = [
    ...manifest.inputs.map((spec, i) => takeInput(images[i], spec)),
    ...manifest.outputs.map((spec) => takeWindow(spec, funcs.indexOf(spec.func), window)),
  ];
  place_inputs(call);
  size_outputs(call);
  const outputs = call.arrays.slice(images.length), isEmpty = outputs.every(({ extents }) => product(extents) === 0);
  if (!isEmpty) check_bounds(call);
  const results = outputs.map((array, i) => {
    const [width = 1, height = 1, channels = 1] = array.extents;
    array.data = newArray(ARRAY_TYPES[manifest.outputs[i].type], product(array.extents));
    return { data: array.data, shape: array.extents, width, height, channels };
  });
  tables ??= manifest.tables.map(({ file }) => Uint8Array.from(atob(tablesInBase64[file]), (c) => c.charCodeAt(0)));
  call.memory = [...call.arrays.map(({ data }) => data), ...tables];
  try {
    if (!isEmpty) dispatch(call);
  } finally {
    device.trim();
  }
  return results.length === 1 ? results[0] : results;
}
