// ---- The page ----

/** The fewest channels that each input works with. */
const leastChannels = @channels@;
const WHITES = { bool: 1, u8: 255, u16: 65535, f16: 1, f32: 1 };
const byId = (id) => document.getElementById(id);
const pictures = manifest.inputs.map(() => samplePicture());
const settings = new Map();
let pipeline, isDue = false, fileName = "picture";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function report(text, isError = false) {
  byId("status").textContent = text;
  byId("status").classList.toggle("error", isError);
}

/** Colours, edges and fine lines, to show until a picture is chosen. */
function samplePicture() {
  const [width, height] = [768, 512], pen = element("canvas", { width, height }).getContext("2d");
  for (let x = 0; x < width; x++) {
    pen.fillStyle = `hsl(${(300 * x) / width} 60% 50%)`;
    pen.fillRect(x, 0, 1, height);
    pen.fillStyle = `hsl(0 0% ${(100 * x) / width}%)`;
    pen.fillRect(x, height - 64, 1, 64);
  }
  for (let ring = 1; ring <= 16; ring++) {
    Object.assign(pen, { strokeStyle: ring % 2 ? "#eee" : "#222", lineWidth: ring / 3 });
    pen.beginPath();
    pen.arc(width / 2, height / 2 - 32, 12 * ring, 0, 2 * Math.PI);
    pen.stroke();
  }
  return pen.getImageData(0, 0, width, height);
}

/** Some channels of a picture, in an input's type. */
function asInput({ data: bytes, width, height }, type, first, channels) {
  const data = new ARRAY_TYPES[type](width * height * channels);
  const levels = Array.from({ length: 256 }, (_, byte) => (byte / 255) * WHITES[type])
    .map((level) => (type === "f16" ? halfToBits(fitted(type, level)) : isFloat(type) ? level : Math.round(level)));
  for (let pixel = 0, at = 0; pixel < width * height; pixel++) {
    for (let c = 0; c < channels; c++) data[at++] = levels[bytes[4 * pixel + first + c]];
  }
  return { data, width, height, channels };
}

/** Runs the pipeline on the colours, or on each of them if it takes just one. Alpha is carried past it. */
function filtered() {
  const [output] = manifest.outputs, params = Object.fromEntries(settings);
  const turns = pictures.length && [...manifest.inputs, output].every(({ dimensions }) => dimensions === 2) ? 3 : 1;
  const usualSize = [pictures[0]?.width ?? 768, pictures[0]?.height ?? 512, 3];
  const size = manifest.outputs.map(({ window }) => window.map((usual, d) => (usual ? null : usualSize[d])));
  const results = Array.from({ length: turns }, (_, turn) => {
    const images = manifest.inputs.map(({ type, dimensions }, i) =>
      asInput(pictures[i], type, turn, dimensions === 2 ? 1 : Math.max(leastChannels[i], 3)));
    return [pipeline.run(images, params, { size: size.filter((_, i) => manifest.outputs[i].func !== manifest.outputs[i - 1]?.func) })].flat()[0];
  });
  const { width, height, channels } = results[0];
  if (!width || !height) throw new Error("the result is empty; choose a larger picture");
  const picture = new ImageData(width, height), scale = 255 / WHITES[output.type];
  if (pictures[0]?.width === width && pictures[0].height === height) picture.data.set(pictures[0].data);
  else picture.data.fill(255);
  for (let c = 0; c < (channels === 4 ? 4 : 3); c++) {
    const { data } = results[c % turns], first = Math.min(c, channels - 1);
    for (let pixel = 0; pixel < width * height; pixel++) {
      const value = data[pixel * channels + first];
      picture.data[4 * pixel + c] = scale * (output.type === "f16" ? halfFromBits(value) : value);
    }
  }
  return picture;
}

function show(id, picture) {
  Object.assign(byId(id), { width: picture.width, height: picture.height }).getContext("2d").putImageData(picture, 0, 0);
}

function render() {
  isDue = false;
  byId("save").disabled = true;
  try {
    const odd = [...manifest.inputs, manifest.outputs[0]].find(({ type, dimensions }) =>
      !(type in WHITES) || dimensions < 2 || dimensions > 3);
    if (odd) throw new Error(`'${odd.name}' is not a picture, so use NAME.js from a page of your own`);
    pipeline ??= create();
    const start = performance.now(), picture = filtered();
    show("after", picture);
    if (pictures.length) show("before", pictures[0]);
    byId("view").style.setProperty("--ratio", picture.width / picture.height);
    byId("view").hidden = byId("save").disabled = false;
    report(`${picture.width} × ${picture.height} in ${Math.round(performance.now() - start)} ms`);
  } catch (error) {
    report(error.message, true);
  }
}

function renderSoon() {
  if (!isDue) setTimeout(render);
  isDue = true;
}

async function choose(index, file) {
  if (!file) return;
  try {
    const bitmap = await createImageBitmap(file), { width, height } = bitmap;
    const pen = element("canvas", { width, height }).getContext("2d");
    pen.drawImage(bitmap, 0, 0);
    pictures[index] = pen.getImageData(0, 0, width, height);
    if (index === 0) fileName = file.name.replace(/\.\w+$/, "");
    renderSoon();
  } catch {
    report(`${file.name} is not a picture that this browser can read`, true);
  }
}

/** With no set_range, a slider runs from 0 to twice the default, and the box beside it takes any value. */
function control({ name, type, ...given }) {
  const [usual, min, max] = [given.default, given.min, given.max].map((n) => (n === null ? NaN : Number(parsed(type, n))));
  const value = [usual, min, Math.min(max, 0), 0].find((n) => !Number.isNaN(n));
  const set = (number) => (settings.set(name, number), renderSoon());
  if (given.default === null) settings.set(name, value);
  if (type === "bool") {
    return element("label", {}, name, element("input", { type: "checkbox", checked: value, oninput() { set(this.checked); } }));
  }
  const reach = Number.isFinite(value) && value ? Math.abs(value) : isFloat(type) ? 1 : 10;
  const [least, most] = isFloat(type) ? [-Infinity, Infinity] : limitsOf(type).map(Number);
  const low = Number.isFinite(min) ? min : Math.max(Math.min(value - reach, 0), least);
  const high = Number.isFinite(max) ? max : Math.min(Math.max(value + reach, 0), most);
  const short = (number) => (isFloat(type) ? Number(number.toPrecision(5)) : number), step = isFloat(type) ? "any" : 1;
  const slider = element("input", { type: "range", min: low, max: high, step, value, ariaLabel: name });
  const box = element("input", { type: "number", step, value: short(value) });
  slider.oninput = () => ((box.value = short(slider.valueAsNumber)), set(slider.valueAsNumber));
  box.oninput = () => box.value && ((slider.value = box.value), set(box.valueAsNumber));
  return element("label", {}, name, box, slider);
}

function compare(percent) {
  byId("split").value = percent;
  byId("view").style.setProperty("--split", `${pictures.length ? byId("split").value : 0}%`);
}

byId("pictures").append(...manifest.inputs.map(({ name }, index) =>
  element("label", {}, pictures.length > 1 ? name : "Choose a picture, or drop one",
    element("input", { type: "file", accept: "image/*", onchange() { choose(index, this.files[0]); } }))));
byId("params").append(...manifest.params.map(control));
byId("comparison").hidden = byId("divider").hidden = !pictures.length;
byId("split").oninput = ({ target }) => compare(target.value);
byId("view").onpointerdown = byId("view").onpointermove = ({ buttons, clientX }) => {
  const { left, width } = byId("view").getBoundingClientRect();
  if (buttons) compare((100 * (clientX - left)) / width);
};
byId("save").onclick = () => byId("after").toBlob((blob) => {
  const link = element("a", { href: URL.createObjectURL(blob), download: `${fileName}-NAME.png` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
});
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") [...event.dataTransfer.files].slice(0, pictures.length).forEach((file, i) => choose(i, file));
  });
}
compare(50);
render();
