// ---- The operations of the host program. Each takes the call, and a buffer's number. ----

const [HOST, DEVICE] = [false, true];
const [NORMALIZED, UNSIGNED, SIGNED, FLOATING] = ["normalized", "unsigned", "signed", "floating"];

function newArray(Type, count) {
  try {
    return new Type(count);
  } catch {
    throw new PipeError("limit", `there is no memory for ${count} values; ask for a smaller size at a time`);
  }
}

function allocate(call, id, side, bytes) {
  call.memory[id] ??= newArray(Uint8Array, Number(bytes));
}

function release(call, id) {
  if (id >= FIRST_STAGE) call.memory[id] = null;
}

function swap(call, first, second) {
  [call.memory[first], call.memory[second]] = [call.memory[second], call.memory[first]];
}

function is_any_set(call, id) {
  return call.memory[id].some(Boolean);
}

function move_texture(call, from, to) {
  drop_texture(call, to);
  [call.textures[from], call.textures[to]] = [null, call.textures[from]];
}

function drop_texture(call, id) {
  if (call.textures[id]) call.textures[id].isTaken = false;
  call.textures[id] = null;
}

function new_texture(call, id, width, height, components, size, kind) {
  drop_texture(call, id);
  [width, height, components] = [Number(width), Number(height), hasOnlyBytes() || components === 3 ? 4 : components];
  call.textures[id] = call.device.takeTexture({ width, height, components, size, kind });
}

function copy_box(call, id, isUpload, box) {
  const [extents, strides, across, down] = [box.extents, box.strides, box.across, box.down].map((all) => all.map(Number));
  const pixels = { data: asBits(call.memory[id], box.size), offset: Number(box.offset), strides, extents };
  call.device.move(call.textures[id], pixels, { across, down, channel: box.channel, perTexel: box.per_texel }, isUpload);
}

function draw(call, file, target, sources, viewport, values) {
  const gl = call.device.gl, { setters, setViewport } = call.device.use(file);
  sources.forEach((source, unit) => {
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(gl.TEXTURE_2D, call.textures[source].name);
  });
  call.device.aimAt(call.textures[target]);
  values.forEach((value, i) => setters[i](Number(value)));
  setViewport(...viewport.map(Number));
  gl.drawArrays(gl.TRIANGLES, 0, 3);
}

/** Halves a box until each tile fits, each time along the dimension that helps most, and runs `body` on each. */
function for_each_tile(call, count, tile, measure, body, otherwise) {
  const number = call.number;
  function excessOfHalf(span) {
    const extent = number[span.extent];
    number[span.extent] = (extent + 1n) / 2n;
    measure(call);
    number[span.extent] = extent;
    return number.excess;
  }
  function visit(run) {
    measure(call);
    if (!number.excess) return run();
    const [best] = tile
      .filter((span) => number[span.extent] > span.smallest)
      .map((span) => ({ span, excess: excessOfHalf(span), extent: number[span.extent] }))
      .sort((a, b) => Number(a.excess - b.excess || b.extent - a.extent));
    if (!best) return false;
    const { span, extent } = best, min = number[span.min], first = (extent + 1n) / 2n;
    const fits = [[min, first], [min + first, extent - first]].every((half) => {
      [number[span.min], number[span.extent]] = half;
      return visit(run);
    });
    [number[span.min], number[span.extent]] = [min, extent];
    return fits;
  }
  if (visit(() => !number.is_wasteful)) visit(() => (body(call), true));
  else otherwise(call);
}
