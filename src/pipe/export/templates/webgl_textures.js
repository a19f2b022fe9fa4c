// ---- The device: its textures, its programs, and copies ----

const LARGEST_SIDE = 1 << 15;
const MOST_SPARE_BYTES = 2 ** 29;
const hasOnlyBytes = () => manifest.glsl === "100";

/** Copies a box between two typed arrays. Each side has `data`, `offset` and `strides`. */
function copyBox(to, from, extents) {
  const order = [...extents.keys()].sort((a, b) => (extents[b] > 4) - (extents[a] > 4) || to.strides[a] - to.strides[b]);
  const [inner, ...outer] = order, [target, source] = [to.data, from.data];
  const [count, toStep, fromStep] = order.length ? [extents[inner], to.strides[inner], from.strides[inner]] : [1, 0, 0];
  (function copy(depth, a, b) {
    if (depth < 0) {
      for (let i = 0; i < count; i++) target[a + i * toStep] = source[b + i * fromStep];
      return;
    }
    const d = outer[depth];
    for (let i = 0; i < extents[d]; i++) copy(depth - 1, a + i * to.strides[d], b + i * from.strides[d]);
  })(outer.length - 1, to.offset, from.offset);
}

/** A view of the same memory as unsigned integers, which keeps every bit of a float. */
function asBits(array, size) {
  return new ARRAY_TYPES[`u${8 * size}`](array.buffer, array.byteOffset, array.byteLength / size);
}

class Device {
  constructor(maxTextureSize) {
    const canvas = globalThis.document ? document.createElement("canvas") : new OffscreenCanvas(1, 1);
    canvas.width = canvas.height = 1;
    const gl = (this.gl = canvas.getContext(manifest.target, { antialias: false, depth: false }));
    if (!gl) throw new PipeError("no_device", `this browser has no ${manifest.target}, or it is turned off`);
    if (gl.getShaderPrecisionFormat(gl.FRAGMENT_SHADER, gl.HIGH_FLOAT).precision < 23) {
      throw new PipeError("no_device", "this device's highp floats have too few bits for exact results");
    }
    const limits = [gl.getParameter(gl.MAX_TEXTURE_SIZE), ...gl.getParameter(gl.MAX_VIEWPORT_DIMS)];
    this.limit = Math.min(maxTextureSize, LARGEST_SIDE, ...limits);
    this.programs = new Map();
    this.textures = [];
    gl.disable(gl.DITHER);
    gl.pixelStorei(gl.PACK_ALIGNMENT, 1);
    gl.pixelStorei(gl.UNPACK_ALIGNMENT, 1);
    gl.bindFramebuffer(gl.FRAMEBUFFER, gl.createFramebuffer());
    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ARRAY_BUFFER, Float32Array.of(-1, -1, 3, -1, -1, 3), gl.STATIC_DRAW);
    gl.vertexAttribPointer(0, 2, gl.FLOAT, false, 0, 0);
    gl.enableVertexAttribArray(0);
  }

  /** Losing the context frees all that is in it. */
  destroy() {
    this.gl.getExtension("WEBGL_lose_context")?.loseContext();
  }

  check(action) {
    const code = this.gl.getError();
    if (code === this.gl.OUT_OF_MEMORY) {
      throw new PipeError("limit", `WebGL has no memory to ${action}; lower maxTextureSize`);
    }
    if (this.gl.isContextLost()) throw new PipeError("device", "the WebGL context was lost; run it again");
    if (code) throw new PipeError("device", `WebGL could not ${action}: error 0x${code.toString(16)}`);
  }

  /** A texture's `kind` is as in the manifest, and its `size` is that of a component. */
  format({ kind, size, components }) {
    const gl = this.gl, name = ["R", "RG", "", "RGBA"][components - 1];
    const integer = [, "BYTE", "SHORT", , "INT"][size];
    const [ending, type, array] = {
      normalized: ["", "UNSIGNED_BYTE", "u"],
      unsigned: ["UI", `UNSIGNED_${integer}`, "u"],
      signed: ["I", integer, "i"],
      floating: ["F", size === 2 ? "HALF_FLOAT" : "FLOAT", "f"],
    }[kind];
    return {
      internal: hasOnlyBytes() ? gl.RGBA : gl[`${name}${8 * size}${ending}`],
      format: gl[name.replace(/^R$/, "RED") + (ending.endsWith("I") ? "_INTEGER" : "")],
      type: gl[type],
      Array: ARRAY_TYPES[`${array}${8 * size}`],
    };
  }

  takeTexture(form) {
    const gl = this.gl, key = JSON.stringify(form);
    let texture = this.textures.find((each) => !each.isTaken && each.key === key);
    if (!texture) {
      const spare = this.textures.filter((each) => !each.isTaken);
      if (spare.reduce((sum, each) => sum + each.bytes, 0) > MOST_SPARE_BYTES) this.deleteTextures(spare);
      const { internal, format, type } = this.format(form), { width, height, components, size } = form;
      texture = { ...form, key, bytes: width * height * components * size, name: gl.createTexture() };
      gl.bindTexture(gl.TEXTURE_2D, texture.name);
      for (const way of ["MIN", "MAG"]) gl.texParameteri(gl.TEXTURE_2D, gl[`TEXTURE_${way}_FILTER`], gl.NEAREST);
      for (const axis of "ST") gl.texParameteri(gl.TEXTURE_2D, gl[`TEXTURE_WRAP_${axis}`], gl.CLAMP_TO_EDGE);
      gl.texImage2D(gl.TEXTURE_2D, 0, internal, width, height, 0, format, type, null);
      this.check("make a texture");
      this.textures.push(texture);
    }
    texture.isTaken = texture.wasTaken = true;
    return texture;
  }

  deleteTextures(textures) {
    for (const texture of textures) this.gl.deleteTexture(texture.name);
    this.textures = this.textures.filter((each) => !textures.includes(each));
  }

  /** Takes every texture back after a run, and deletes those that it had no use for. */
  trim() {
    this.deleteTextures(this.textures.filter((each) => !each.wasTaken));
    for (const texture of this.textures) texture.isTaken = texture.wasTaken = false;
  }

  aimAt(texture) {
    const gl = this.gl;
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture.name, 0);
  }

  /**
   * Copies between a texture and `pixels`: a box of `extents` in `data`, with an `offset` and `strides`.
   * `where` has the steps `across` and `down` of each dimension and then of a plane, the
   * `channel` dimension, and channels `perTexel`.
   */
  move(texture, pixels, where, isUpload) {
    // Only four full-width components can be read on every device.
    const form = isUpload ? texture : { ...texture, components: 4, size: texture.kind === "normalized" ? 1 : 4 };
    const gl = this.gl, { format, type, Array } = this.format(form), { width, height } = form;
    const size = pixels.data.BYTES_PER_ELEMENT, texel = (form.components * form.size) / size;
    const step = (d) => (where.across[d] + where.down[d] * width) * texel;
    const strides = pixels.extents.map((_, d) => (d === where.channel ? Math.max(form.size / size, 1) : step(d)));
    const count = width * height * texel, channels = pixels.extents[where.channel] ?? 1;
    const isDirect = pixels.extents.reduce((a, b) => a * b, 1) === count && channels <= where.perTexel
      && strides.every((stride, d) => pixels.extents[d] === 1 || stride === pixels.strides[d]);
    const data = isDirect ? pixels.data.subarray(pixels.offset, pixels.offset + count) : new pixels.data.constructor(count);
    const typed = new Array(data.buffer, data.byteOffset, data.byteLength / form.size);
    if (!isUpload) {
      this.aimAt(texture);
      gl.readPixels(0, 0, width, height, format, type, typed);
      this.check("run the shaders");
    }
    for (let first = 0; !isDirect && first < channels; first += where.perTexel) {
      const extents = pixels.extents.map((n, d) => (d === where.channel ? Math.min(n - first, where.perTexel) : n));
      const theirs = { ...pixels, offset: pixels.offset + first * (pixels.strides[where.channel] ?? 0) };
      const ours = { data, strides, offset: (first / where.perTexel) * step(extents.length) };
      copyBox(isUpload ? ours : theirs, isUpload ? theirs : ours, extents);
    }
    if (isUpload) {
      gl.bindTexture(gl.TEXTURE_2D, texture.name);
      gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, width, height, format, type, typed);
    }
  }

  /** Builds a shader's program when it is first needed, and gives the functions that set its uniforms. */
  use(file) {
    if (!this.programs.has(file)) this.programs.set(file, this.build(file));
    this.gl.useProgram(this.programs.get(file).program);
    return this.programs.get(file);
  }

  build(file) {
    const shadersOf = (pass) => pass.shaders ?? [...pass.step, ...pass.test].flatMap(shadersOf);
    const shaders = manifest.variants.flatMap(({ passes }) => passes.flatMap(shadersOf));
    const { samplers, uniforms } = shaders.find((shader) => shader.file === file);
    const gl = this.gl, program = gl.createProgram();
    const stages = [[gl.VERTEX_SHADER, manifest.vertex_shader], [gl.FRAGMENT_SHADER, file]].map(([kind, name]) => {
      const stage = gl.createShader(kind);
      gl.shaderSource(stage, shaderLines[name].join("\n"));
      gl.compileShader(stage);
      gl.attachShader(program, stage);
      return stage;
    });
    gl.bindAttribLocation(program, 0, "corner");
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      this.check("build a shader");
      const logs = [...stages.map((stage) => gl.getShaderInfoLog(stage)), gl.getProgramInfoLog(program)];
      throw new PipeError("device", `WebGL could not build ${file}:\n${logs.join("")}`);
    }
    gl.useProgram(program);
    samplers.forEach(({ name }, unit) => gl.uniform1i(gl.getUniformLocation(program, name), unit));
    const setter = (name, suffix) => gl[`uniform${suffix}`].bind(gl, gl.getUniformLocation(program, name));
    const setters = uniforms.map(({ name, type }) => setter(name, { float: "1f", int: "1i", uint: "1ui" }[type]));
    const setUniform = setter("viewport", "4f");
    return { program, setters, setViewport: (...rectangle) => (setUniform(...rectangle), gl.viewport(...rectangle)) };
  }
}
