// Names and values enter the page only as text nodes and properties, never as markup.
const MAX_DISPLAYED_CLASSES = 10;

const schema = await (await fetch("form")).json();
const form = document.getElementById("fields");
const errorMessage = document.getElementById("error");
const cardContainer = document.getElementById("models");

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function addField({ name, role, example, choices }, index) {
  const input = createElement(role === "text" ? "textarea" : "input", { value: example, dir: "auto" });
  const note = createElement("small", { id: `note${index}` });
  const label = createElement("label", { className: role }, name, input, note);
  input.setAttribute("aria-describedby", note.id);
  if (choices.length) {
    const options = choices.map((value) => createElement("option", { value }));
    label.append(createElement("datalist", { id: `choices${index}` }, ...options));
    input.setAttribute("list", `choices${index}`);
  }
  form.append(label);
  return { name, input, note };
}

function markFields(problems) {
  for (const { name, input, note } of fields) {
    const { severity = "", message = "" } = Object.hasOwn(problems, name) ? problems[name] : {};
    note.textContent = message;
    input.className = note.className = severity;
    input.ariaInvalid = severity === "error";
  }
}

function renderOutput([name, value]) {
  const createSpan = (text) => createElement("span", {}, text);
  if (!schema.probabilities) {
    return createElement("div", {}, createSpan(name), createSpan(String(Number(value.toPrecision(5)))));
  }
  const label = createSpan(schema.positive === null ? name : `${name} = ${schema.positive}`);
  const percentage = createSpan(`${(100 * value).toFixed(1)}%`);
  return createElement("div", {}, label, createElement("progress", { value }), percentage);
}

function renderCard([runName, { prediction, values }]) {
  const card = createElement("article", {}, createElement("h2", {}, runName));
  const labels = Object.entries(prediction).filter(([, cell]) => typeof cell === "string");
  if (labels.length) card.append(createElement("p", {}, labels.map((entry) => entry.join(": ")).join(", ")));
  let outputs = Object.entries(values);
  if (schema.task === "multiclass") outputs = outputs.sort((a, b) => b[1] - a[1]).slice(0, MAX_DISPLAYED_CLASSES);
  card.append(...outputs.map(renderOutput));
  return card;
}

// Returns an error message, or "" on success.
async function fetchAndRenderPredictions() {
  const body = JSON.stringify(Object.fromEntries(fields.map(({ name, input }) => [name, input.value])));
  const postRow = (path) => fetch(path, { method: "POST", headers: { "Content-Type": "application/json" }, body });
  try {
    const [response, checkResponse] = await Promise.all([postRow("predict"), postRow("check")]);
    markFields(checkResponse.ok ? await checkResponse.json() : {});
    const result = await response.json();
    if (!response.ok) return result.error;
    cardContainer.replaceChildren(...Object.entries(result).map(renderCard));
    return "";
  } catch {
    return "The server did not respond. Check its terminal output.";
  }
}

// At most one request is in flight. Edits made meanwhile are coalesced into the next.
let isRequestInFlight = false;
let isDirty = false;
async function updatePredictions() {
  isDirty = true;
  cardContainer.classList.add("stale");
  if (isRequestInFlight) return;
  isRequestInFlight = true;
  while (isDirty) {
    isDirty = false;
    errorMessage.textContent = await fetchAndRenderPredictions();
    errorMessage.hidden = !errorMessage.textContent;
  }
  cardContainer.classList.toggle("stale", !errorMessage.hidden);
  isRequestInFlight = false;
}

document.title = document.getElementById("title").textContent = schema.title;
const fields = schema.fields.map(addField);
form.addEventListener("input", updatePredictions);
form.addEventListener("submit", (event) => event.preventDefault());
updatePredictions();
