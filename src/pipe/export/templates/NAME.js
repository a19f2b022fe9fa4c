// The image pipeline NAME, exported by pipe for the target @target@. It depends on nothing.
//
//     import { create } from "./NAME.js";
//     const pipeline = create();
//     const { data, width, height, channels } = pipeline.run(imageData, { /* Params by name */ });
//     pipeline.destroy();

/** `kind` is "input", "bounds", "limit", "no_device" or "device". */
export class PipeError extends Error {
  constructor(kind, message) {
    super(message);
    this.name = "PipeError";
    this.kind = kind;
  }
}

/**
 * Makes a pipeline with a WebGL context of its own. It tiles above `maxTextureSize`, or the device's limit.
 *
 * `run(images, params, { size, origin })` takes an image for each input, and gives one for each output; several
 * go in an array. An image is `{ data, width, height }`, as an ImageData is, with its channels interleaved in a
 * typed array. For any number of dimensions, give `shape`, x first, in place of the width and the height.
 */
export function create({ maxTextureSize = LARGEST_SIDE } = {}) {
  if (!Number.isInteger(maxTextureSize) || maxTextureSize < 4) {
    throw new PipeError("input", `maxTextureSize must be a whole number of 4 or more, not ${maxTextureSize}`);
  }
  let device = new Device(maxTextureSize);
  return {
    run(images = [], params = {}, window = {}) {
      if (!device) throw new PipeError("input", "the pipeline has been destroyed; create another");
      if (device.gl.isContextLost()) device = new Device(maxTextureSize);
      return runOn(device, [images].flat(), params, window);
    },
    destroy() {
      device?.destroy();
      device = null;
    },
  };
}

@parts@

// ---- The pipeline ----

const @buffers@;
const FIRST_STAGE = @first_stage@;

@pipeline@

/** As manifest.json has it. Its `inputs`, `params` and `outputs` tell what a run takes and gives. */
export const manifest = @manifest@;

const shaderLines = @shaders@;

const tablesInBase64 = @tables@;
