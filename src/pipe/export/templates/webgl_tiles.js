// ---- The draws and copies of a call, in tiles wherever a texture would be too large ----
//
// A box is a [min, extent] for each dimension. A chain is a pass with those producers that serve it alone. A tile
// goes through a whole chain on the device. If no fair tile fits, or tiles would repeat too much of a producer,
// the chain is cut. What crosses the cut is put together in the host's memory, unless one texture holds it.

/** Stands for a dimension: that of the groups of channels that each fill a texel. */
const PLANE = -1;
const LARGEST_TEXTURE_BYTES = 2 ** 28;
/** How many times over the tiles of a chain may compute a producer. */
const MOST_REPEATS = 2;

const unlessEmpty = (box) => (box.every(([, extent]) => extent > 0) ? box : null);
const joined = (first, last) => (a, b) =>
  a.map(([p, m], d) => [first(p, b[d][0]), last(p + m, b[d][0] + b[d][1]) - first(p, b[d][0])]);
const hull = joined(Math.min, Math.max);
const overlap = joined(Math.max, Math.min);

function boxOf({ used, box }, evaluate) {
  return evaluate(used) ? unlessEmpty(box.map(({ min, extent }) => [min, extent].map((end) => Number(evaluate(end))))) : null;
}

function halves(box, along) {
  const [min, extent] = box[along], first = Math.ceil(extent / 2);
  return [[min, first], [min + first, extent - first]].map((half) => box.map((span, d) => (d === along ? half : span)));
}

/** An input, a table or a stage, as textures hold it. */
class Surface {
  constructor(spec, device, memory, evaluate) {
    Object.assign(this, { spec, device, memory, held: null, isBlank: false, textures: [], atlases: [] });
    this.long = [...spec.stored.keys()].filter((d) => d !== spec.channels?.dimension);
    this.sizes = spec.values.map(({ type }) => ARRAY_TYPES[type].BYTES_PER_ELEMENT);
    this.whole = this.withAllChannels(boxOf(spec.whole, evaluate));
    this.stored = spec.stored.map((min) => Number(evaluate(min)));
    this.strides = spec.values.map(({ strides }) => strides.map((stride) => Number(evaluate(stride))));
    this.isOutput = manifest.outputs.some(({ name }) => name === spec.values[0].buffer);
  }

  withAllChannels(box) {
    const channels = this.spec.channels;
    return box && box.map((span, d) => (d === channels?.dimension ? [channels.min, channels.extent] : span));
  }

  perTexel(value) {
    return Math.min(this.spec.channels?.extent ?? 1, hasOnlyBytes() ? 4 / this.sizes[value] : 4);
  }

  /** Where a box lies in a texture. Slices go below each other while there is room. */
  atlas(value, box) {
    const isFolded = this.long.length === 1, row = manifest.table_row, across = {}, down = {};
    let [width = 1, height = 1] = this.long.map((d) => box[d][1]);
    if (isFolded) [width, height] = [Math.min(width, row), Math.ceil(width / row)];
    const slice = [width, height], planes = Math.ceil((this.spec.channels?.extent ?? 1) / this.perTexel(value));
    this.long.slice(0, 2).forEach((d, axis) => ([across[d], down[d]] = [1 - axis, axis]));
    for (const [d, count] of [...this.long.slice(2).map((d) => [d, box[d][1]]), [PLANE, planes]]) {
      const goesBelow = isFolded || height * count <= this.device.limit || height <= width;
      [across[d], down[d]] = goesBelow ? [0, height] : [width, 0];
      [width, height] = goesBelow ? [width, height * count] : [width * count, height];
    }
    return { width, height, slice, across, down };
  }

  /** How many times its textures would have to be halved to hold a box. */
  excess(box) {
    const ratios = this.sizes.flatMap((size, value) => {
      const { width, height } = this.atlas(value, box), bytes = width * height * size * this.perTexel(value);
      return [width / this.device.limit, height / this.device.limit, bytes / LARGEST_TEXTURE_BYTES];
    });
    return ratios.reduce((sum, ratio) => sum + Math.max(Math.log2(ratio), 0), 0);
  }

  drop() {
    for (const texture of this.textures.splice(0)) texture.isTaken = false;
    this.held = null;
  }

  /** Takes new textures, with room for a box. */
  hold(box, isBlank = false) {
    this.drop();
    Object.assign(this, { held: box, isBlank, atlases: this.sizes.map((_, value) => this.atlas(value, box)) });
    this.textures = this.atlases.map(({ width, height }, value) => {
      const channels = this.perTexel(value), { kind } = this.spec.values[value];
      const [components, size] = hasOnlyBytes() ? [4, 1] : [channels === 3 ? 4 : channels, this.sizes[value]];
      return this.device.takeTexture({ width, height, components, size, kind });
    });
  }

  /** Copies the box that it holds, from the host's memory or into it. */
  move(isUpload) {
    this.spec.values.forEach(({ buffer }, value) => {
      const strides = this.strides[value], data = asBits(this.memory(buffer), this.sizes[value]);
      const offset = this.held.reduce((sum, [min], d) => sum + (min - this.stored[d]) * strides[d], 0);
      const where = { ...this.atlases[value], channel: this.spec.channels?.dimension, perTexel: this.perTexel(value) };
      const pixels = { data, offset, strides, extents: this.held.map(([, extent]) => extent) };
      this.device.move(this.textures[value], pixels, where, isUpload);
    });
  }

  /** Sees to it that its textures hold a box. A sampler wants one even if nothing is needed. */
  provide(box) {
    if (!box && !this.held) this.hold(this.withAllChannels(this.stored.map(() => [0, 1])), true);
    if (!box || (this.held && !this.isBlank && `${hull(this.held, box)}` === `${this.held}`)) return;
    this.hold(this.excess(this.whole) ? box : this.whole);
    this.move(true);
  }
}

class Drawing {
  /** `memory` gives a buffer's typed array, by name. */
  constructor(device, variant, numbers, memory) {
    const evaluate = evaluator(numbers);
    Object.assign(this, { device, numbers });
    this.surfaces = new Map(variant.surfaces.map((spec) => [spec.name, new Surface(spec, device, memory, evaluate)]));
    this.passes = variant.passes.map(({ name, reads, shaders }) => ({
      surface: this.surfaces.get(name),
      reads: new Map(reads.map((region) => [this.surfaces.get(region.surface), region])),
      shaders,
    }));
  }

  /** For one box of a pass, and perhaps one slice of it. */
  evaluator(pass, box, slice = {}, corner = []) {
    const seen = (name) => (name === pass.surface.spec.name ? box : this.surfaces.get(name).held);
    const atlas = (name, value) => this.surfaces.get(name).atlases[value];
    return evaluator({
      ...this.numbers,
      box_min: (name, d) => seen(name)[d][0],
      box_extent: (name, d) => seen(name)[d][1],
      width: (name, value) => atlas(name, value).width,
      height: (name, value) => atlas(name, value).height,
      across: (name, value, d) => atlas(name, value).across[d],
      down: (name, value, d) => atlas(name, value).down[d],
      slice: (d) => slice[d],
      corner: (axis) => corner[axis],
    });
  }

  /** What one tile of a chain needs of every surface, and the excess of it all. */
  needs(chain, tile) {
    const boxes = new Map([[chain[chain.length - 1].surface, tile]]);
    for (const pass of [...chain].reverse()) {
      if (!boxes.has(pass.surface)) continue;
      const evaluate = this.evaluator(pass, boxes.get(pass.surface));
      for (const [source, region] of pass.reads) {
        const read = source.whole && boxOf(region, evaluate);
        const part = read && source.withAllChannels(unlessEmpty(overlap(read, source.whole)));
        if (part) boxes.set(source, hull(boxes.get(source) ?? part, part));
      }
    }
    return { boxes, excess: [...boxes].reduce((sum, [surface, box]) => sum + surface.excess(box), 0) };
  }

  /** Halves a tile until it fits, each time along the dimension that helps most. It yields null if none fits. */
  *tiles(chain, tile) {
    const { boxes, excess } = this.needs(chain, tile);
    if (!excess) return yield boxes;
    // Smaller tiles would spend most of their time on the margins that a chain's producers need.
    const smallest = chain.length > 1 ? Math.floor(this.device.limit / 4) : 1;
    const [best] = chain[chain.length - 1].surface.long
      .filter((d, i) => tile[d][1] > (i < 2 ? smallest : 1))
      .map((d) => ({ d, excess: Math.round(1e6 * this.needs(chain, halves(tile, d)[0]).excess) }))
      .sort((a, b) => a.excess - b.excess || tile[b.d][1] - tile[a.d][1]);
    if (!best) return yield null;
    for (const half of halves(tile, best.d)) yield* this.tiles(chain, half);
  }

  chains(cuts) {
    const ends = new Map();
    for (const pass of [...this.passes].reverse()) {
      const served = new Set([...ends].filter(([reader]) => reader.reads.has(pass.surface)).map(([, end]) => end));
      ends.set(pass, cuts.has(pass) || served.size !== 1 || pass.surface.isOutput ? pass : [...served][0]);
    }
    const lasts = this.passes.filter((pass) => ends.get(pass) === pass && pass.surface.whole);
    return lasts.map((end) => this.passes.filter((pass) => ends.get(pass) === end));
  }

  /** The last producer of which a tile has too large a share, if there is one. */
  repeated(chain, result, boxes, whole) {
    const volume = (box) => product(box.map(([, extent]) => extent));
    const share = (surface) => (boxes.has(surface) && whole.has(surface) ? volume(boxes.get(surface)) / volume(whole.get(surface)) : 0);
    return [...chain].reverse().find(({ surface }) => share(surface) > MOST_REPEATS * share(result));
  }

  /** The chains in order, each with its tiles. */
  plan(cuts = new Set()) {
    const planned = [];
    for (const chain of this.chains(cuts)) {
      const result = chain[chain.length - 1].surface, whole = this.needs(chain, result.whole).boxes, tiles = [];
      for (const boxes of this.tiles(chain, result.whole)) {
        if (!boxes && chain.length === 1) {
          const side = this.device.limit;
          throw new PipeError("limit", `what one pixel of '${result.spec.name}' may read does not fit in `
            + `${side} x ${side} texels; use a smaller image`);
        }
        const cut = boxes ? this.repeated(chain, result, boxes, whole) : chain[Math.floor(chain.length / 2) - 1];
        if (cut) return this.plan(cuts.add(cut));
        tiles.push(boxes);
      }
      planned.push({ chain, result, tiles });
    }
    return planned;
  }

  draw(pass, box) {
    const gl = this.device.gl, surface = pass.surface, further = surface.long.slice(2);
    const slices = further.reduce(
      (others, d) => others.flatMap((slice) => Array.from({ length: box[d][1] }, (_, at) => ({ ...slice, [d]: at }))),
      [{}],
    );
    surface.hold(box);
    for (const shader of pass.shaders) {
      const locations = this.device.use(shader), atlas = surface.atlases[shader.value];
      shader.samplers.forEach((sampler, unit) => {
        gl.activeTexture(gl.TEXTURE0 + unit);
        gl.bindTexture(gl.TEXTURE_2D, this.surfaces.get(sampler.surface).textures[sampler.value].name);
      });
      this.device.aimAt(surface.textures[shader.value]);
      for (const slice of slices) {
        const corner = [atlas.across, atlas.down].map((steps) =>
          further.reduce((sum, d) => sum + steps[d] * slice[d], steps[PLANE] * shader.plane));
        const evaluate = this.evaluator(pass, box, slice, corner);
        if (!evaluate(shader.exact)) {
          throw new PipeError("limit", `the coordinates in '${surface.spec.name}' are too large for GLSL `
            + `${manifest.glsl}; use a smaller size or origin`);
        }
        for (const { name, type, value } of shader.uniforms) {
          gl[{ float: "uniform1f", int: "uniform1i", uint: "uniform1ui" }[type]](locations.get(name), Number(evaluate(value)));
        }
        gl.uniform4f(locations.get("viewport"), ...corner, ...atlas.slice);
        gl.viewport(...corner, ...atlas.slice);
        gl.drawArrays(gl.TRIANGLES, 0, 3);
      }
    }
  }

  run() {
    const planned = this.plan(), lastReaders = new Map();
    for (const pass of planned.flatMap(({ chain }) => chain)) {
      for (const source of pass.reads.keys()) lastReaders.set(source, pass);
    }
    for (const { chain, result, tiles } of planned) {
      for (const boxes of tiles) {
        for (const pass of chain.filter(({ surface }) => boxes.has(surface))) {
          const sources = [...pass.reads.keys()];
          for (const source of sources) source.provide(boxes.get(source));
          this.draw(pass, boxes.get(pass.surface));
          for (const source of sources.filter((each) => lastReaders.get(each) === pass)) {
            if (boxes === tiles[tiles.length - 1] || chain.some(({ surface }) => surface === source)) source.drop();
          }
        }
        if (tiles.length > 1 || result.isOutput) result.move(false);
      }
    }
  }
}
