// What is chosen, and the panes that show it.

// A message, a node of its tree and a byte. `isByte` says that the byte was chosen itself, and not
// as the node's first. `found` is the size of a search's match that starts there.
let chosen;
let theme; // undefined while the page follows the system

const panes = [
  new Sequence(byId("sequence"), (index) => choose(messageAt(index))),
  new Tree(byId("fields"), (node) => choose(chosen.message, node)),
  new PlainDump(byId("plain"), (byte) => chooseByte(chosen.message, byte)),
  new WireDump(byId("wire"), ({ wire }) => chooseWire(chosen.message, wire)),
  new Datagrams(byId("datagrams"), (index) => choose(messageAt(index))),
  new About(),
];

function messageAt(index) {
  return chosen?.message.index === index ? chosen.message : new Message(index);
}

function choose(message, node = message.root, byte = undefined, found = undefined) {
  if (message !== chosen?.message) {
    showHeadings(message);
    showSteps(data.messages[message.index].steps);
  }
  chosen = { message, node, byte: byte ?? message.firstByte(node), isByte: Boolean(byte), found };
  showPosition();
  showPanes();
}

function chooseByte(message, byte, found) {
  choose(message, message.nodeAt(byte), byte, found);
}

// The byte may belong to another message of the same record.
function chooseWire(from, wire, found) {
  const owner = from.pieceAt(wire)?.message ?? from.index;
  const message = owner === from.index ? from : messageAt(owner);
  chooseByte(message, message.byteAtWire(wire), found);
}

function chooseFinding(finding) {
  const message = messageAt(finding.message);
  const node = message.nodeSpanning(finding.range);
  const first = finding.differing[0] ?? finding.range[0];
  choose(message, node, first === node.plain[0] ? undefined : message.byteAt(first));
}

function chooseMatch({ message: index, trail, plain, wire, size }) {
  const message = messageAt(index);
  if (trail) choose(message, trail.reduce((node, position) => node.fields[position], message.top));
  else if (plain !== undefined) chooseByte(message, message.byteAt(plain), size);
  else chooseWire(message, wire, size);
}

function showPanes() {
  for (const pane of panes) pane.show(chosen);
}

function showHeadings({ name, sender, line, epoch, hidden, original, bytes, pieces, wireSize, matchesWire }) {
  const keys = epoch === null ? "in the clear" : epoch === "encrypted" ? epoch : `${epoch} keys`;
  Object.assign(byId("title"), { textContent: name, className: sender });
  byId("where").textContent = `from the ${sender}, line ${line}, ${keys}`;
  byId("original").hidden = original === undefined;
  byId("original").textContent = `Repeats line ${data.messages[original]?.line}`;
  const isRebuilt = !matchesWire || pieces[0].unsent > 0;
  byId("bytes-pane").classList.toggle("both", (epoch !== null && !hidden) || isRebuilt);
  byId("plain-title").textContent = `${epoch ? "Decrypted" : "Message"}: ${counted(bytes.length, "byte")}`;
  byId("wire-title").textContent = `On the wire: ${counted(wireSize, "byte")}`;
}

// Each step of the key schedule is a heading, and then a line for each input and for its value.
function showSteps(steps) {
  const [summary, list] = byId("steps").children;
  byId("steps").hidden = !steps.length;
  summary.textContent = `Key schedule: ${counted(steps.length, "step")}`;
  list.replaceChildren(...steps.flatMap(([heading, ...lines]) => [
    element("dt", "", heading),
    ...lines.map((line) => element("dd", "", line.trim())),
  ]));
}

function showPosition() {
  const { message, byte } = chosen;
  const wire = byte.wire ?? message.pieces[0].wire[0];
  const flows = data.flows[message.sender];
  const [start, number] = flows[lastUpTo(flows, ([first]) => first, wire)];
  byId("position").textContent = `flow ${number}, offset ${hex(wire - start, 8)}`;
}

function findingItem({ level, line, text, rule, message }, index) {
  const button = element("button", level, line ? `${level} at line ${line}` : level);
  const item = element("li", level, button, element("span", "", text));
  if (rule) item.append(" ", element("cite", "", `rule ${rule.id}, ${rule.reference}`));
  if (message === undefined) button.disabled = true;
  else item.dataset.at = index;
  return item;
}

function showReport() {
  byId("verdict").append(
    element("b", data.status, data.status),
    element("b", data.outcome, data.outcome),
    ...data.facts.map((fact) => element("span", "", fact)),
  );
  data.findings.forEach((finding, index) => byId("findings").append(findingItem(finding, index)));
  byId("secrets").firstChild.textContent = counted(data.secrets.length, "secret");
  for (const entry of data.secrets) {
    const line = element("dt", "", entry.join(" "));
    byId("secrets").lastChild.append(line, element("dd", "", explain(entry[0])));
  }
}

function setTheme(name) {
  theme = name;
  document.documentElement.className = name ?? "";
}

// With no place in its address, the page opens at the first error.
function followAddress() {
  const address = readAddress();
  const cause = data.findings.find(({ level, message }) => level === "error" && message !== undefined);
  setTheme(address.theme ?? theme);
  if (address.message) choose(address.message, address.node, address.byte);
  else if (cause) chooseFinding(cause);
  else choose(messageAt(0));
}

showReport();
document.body.classList.toggle("has-datagrams", data.hasDatagrams);
onClick(byId("findings"), (index) => chooseFinding(data.findings[index]));
byId("original").addEventListener("click", () => {
  choose(messageAt(chosen.message.original));
  byId("fields").focus();
});
byId("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((theme ?? system) === "dark" ? "light" : "dark");
});

if (data.messages.length) {
  new SearchBox(chooseMatch);
  followAddress();
  addEventListener("hashchange", followAddress);
  byId("steps").addEventListener("toggle", showPanes);
  new ResizeObserver(showPanes).observe(document.querySelector("main"));
  // Browsers limit how often an address may change, so a key that is held changes it once.
  for (const type of ["click", "keyup", "input"]) {
    addEventListener(type, () => writeAddress(chosen, theme));
  }
} else {
  for (const part of document.querySelectorAll("main, search")) part.remove();
}
