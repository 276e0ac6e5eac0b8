"use strict";
// Whatever a peer sent is only ever set as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const ROW_BYTES = 16;
const HEADER_BYTES = 5;
const OPEN_UP_TO = 40;
const MARKS = { error: "✖", unchecked: "?", note: "•" };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

const hex = (number, digits) => number.toString(16).padStart(digits, "0");
const holds = ([start, end], at) => start <= at && at < end;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const explain = (name) => (Object.hasOwn(data.glossary, name) ? data.glossary[name] : "");

// Rows of one height, of which only those in view exist, so size does not slow the page.
class Rows {
  constructor(box, height, render) {
    Object.assign(this, { box, height, render, count: 0 });
    this.window = element("div", "window");
    this.spacer = element("div", "");
    box.append(this.spacer, this.window);
    box.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(box);
  }

  get page() {
    return Math.max(1, Math.floor(this.box.clientHeight / this.height));
  }

  show(count, row) {
    this.count = count;
    this.spacer.style.height = `${count * this.height}px`;
    const top = row * this.height;
    const { scrollTop, clientHeight } = this.box;
    if (top < scrollTop || top + this.height > scrollTop + clientHeight) {
      this.box.scrollTop = top - clientHeight / 3;
    }
    this.draw();
  }

  draw() {
    const first = Math.max(0, Math.floor(this.box.scrollTop / this.height) - 8);
    const length = Math.max(0, Math.min(this.count - first, this.page + 18));
    this.window.style.top = `${first * this.height}px`;
    this.window.replaceChildren(...Array.from({ length }, (_, i) => this.render(first + i)));
  }

  // Calls `go` with the position that a key leads to. `across` positions make one row.
  onKeys(across, current, count, go) {
    this.box.addEventListener("keydown", (event) => {
      const steps = {
        ArrowUp: -across,
        ArrowDown: across,
        PageUp: -across * this.page,
        PageDown: across * this.page,
        Home: -Infinity,
        End: Infinity,
        ...(across > 1 && { ArrowLeft: -1, ArrowRight: 1 }),
      };
      if (!(event.key in steps) || event.altKey || event.metaKey || !count()) return;
      event.preventDefault();
      go(Math.max(0, Math.min(count() - 1, current() + steps[event.key])));
    });
  }

  onClick(go) {
    this.box.addEventListener("click", (event) => {
      const target = event.target.closest("[data-at]");
      if (target) go(Number(target.dataset.at), event.target);
    });
  }
}

function choice(row, role, at, selected) {
  row.id = `${role}-${at}`;
  row.dataset.at = at;
  row.setAttribute("role", role);
  row.setAttribute("aria-selected", selected);
  return row;
}

const streams = { client: decode(data.streams.client), server: decode(data.streams.server) };
const findingsOf = (index) => data.findings.filter((finding) => finding.message === index);

// One message, and the two ways to count its bytes: in itself, and in its sender's stream.
class Shown {
  constructor(index) {
    Object.assign(this, data.messages[index], { index, findings: findingsOf(index) });
    this.plain = decode(this.bytes);
    this.stream = streams[this.sender];
    let offset = 0;
    this.records = this.pieces.map(([framed, start, body, trailer, end, from, to]) => {
      offset += to - from;
      return { framed, start, body, trailer, end, from, to, offset: offset - (to - from) };
    });
    this.span = [this.records[0].start, this.records.at(-1).end];
    this.roots = [this.fieldNode([this.name, "", 0, this.plain.length, this.fields], null)];
    for (const record of this.records) if (record.framed) this.roots.push(this.recordNode(record));
    for (const finding of this.findings) {
      finding.node = this.nodeAt(finding.offset, true);
      finding.node.finding ??= finding;
    }
  }

  fieldNode([name, value, start, end, children], parent) {
    const node = { name, value, parent, plain: [start, end], level: parent ? parent.level + 1 : 1 };
    node.children = children.map((child) => this.fieldNode(child, node));
    node.children.forEach((child, index) => (child.number = `#${index + 1}`));
    const isCertificate = (child) => child.name === "sha256" || child.children.some(isCertificate);
    const heading = node.level === 1 || name === "extensions" || isCertificate(node);
    node.open = heading && children.length <= OPEN_UP_TO;
    return node;
  }

  recordNode({ start, body, trailer, end }) {
    const [type, major, minor] = this.stream.subarray(start);
    const version = major * 256 + minor;
    const parts = [
      ["content_type", data.contentTypes[type] ?? `${type}`, start, start + 1],
      ["record_version", data.versions[version] ?? hex(version, 4), start + 1, start + 3],
      ["length", `${end - start - HEADER_BYTES}`, start + 3, start + HEADER_BYTES],
      ["explicit_nonce", "", start + HEADER_BYTES, body],
      [this.epoch ? "ciphertext" : "content", "", body, trailer],
      ["trailer", "", trailer, end],
    ].filter(([, , from, to]) => from < to);
    const value = `${parts[0][1]}, ${counted(end - start, "byte")}`;
    const node = { name: "Record", value, wire: [start, end], level: 1, open: false };
    node.children = parts.map(([name, text, from, to]) => {
      const value = text || counted(to - from, "byte");
      return { name, value, wire: [from, to], parent: node, level: 2, children: [] };
    });
    return node;
  }

  recordAt(wire) {
    return this.records.findLast((record) => record.start <= wire);
  }

  toPlain(wire) {
    const { from, to, offset } = this.recordAt(wire);
    return holds([from, to], wire) ? offset + wire - from : -1;
  }

  toWire(plain) {
    const { from, offset } = this.records.findLast((record) => record.offset <= plain);
    return from + plain - offset;
  }

  // The innermost field that has the byte to itself; for a finding, the outermost it starts.
  nodeAt(offset, outermost = false) {
    let node = this.roots[0];
    while (!(outermost && node.plain[0] === offset)) {
      const holders = node.children.filter((child) => holds(child.plain, offset));
      if (holders.length === 0 || (holders.length > 1 && node.level > 1)) break;
      node = holders[0];
    }
    return node;
  }

  nodeAtWire(wire) {
    if (this.toPlain(wire) >= 0) return this.nodeAt(this.toPlain(wire));
    const record = this.roots.find((root) => root.wire && holds(root.wire, wire));
    return record?.children.find((child) => holds(child.wire, wire)) ?? this.roots[0];
  }

  visibleNodes() {
    const unfold = (node) => [node, ...(node.open ? node.children.flatMap(unfold) : [])];
    return this.roots.flatMap(unfold);
  }
}

let shown, node, nodes, cursor; // the cursor is an offset in the sender's stream

const sequence = new Rows(byId("sequence"), 46, (index) => {
  const { sender, name, caption, epoch, hidden } = data.messages[index];
  const words = element("div", "", element("b", "", name), element("small", "", caption));
  const row = element("div", `rung ${sender}`, words);
  row.classList.toggle("sealed", epoch !== "");
  row.classList.toggle("hidden", hidden);
  row.title = `${name} from the ${sender}${epoch ? ", encrypted" : ""}`;
  const [finding] = findingsOf(index);
  if (finding) row.append(element("i", finding.level, MARKS[finding.level]));
  return choice(row, "option", index, index === shown.index);
});

const tree = new Rows(byId("fields"), 24, (index) => {
  const { name, value, level, children, open, finding, number } = nodes[index];
  const twist = element("span", "twist", children.length ? (open ? "▾" : "▸") : "");
  const label = element("span", name ? "name" : "number", name || number);
  const row = element("div", "field", twist, label);
  if (finding) row.append(element("em", finding.level, MARKS[finding.level]));
  row.append(element("span", "value", open && children.length ? "" : value));
  row.style.paddingLeft = `${level * 14 - 8}px`;
  row.setAttribute("aria-level", level);
  if (children.length) row.setAttribute("aria-expanded", open);
  return choice(row, "treeitem", index, nodes[index] === node);
});

function hexRow(row, bytes, wireOf) {
  const [digits, letters] = [element("span", "digits"), element("span", "")];
  const start = row * ROW_BYTES;
  bytes.subarray(start, start + ROW_BYTES).forEach((byte, column) => {
    const className = byteClass(wireOf(start + column));
    const letter = byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".";
    for (const [box, text] of [[digits, hex(byte, 2)], [letters, letter]]) {
      box.appendChild(element("span", className, text)).dataset.at = start + column;
    }
  });
  return element("div", "row", element("span", "offset", hex(start, 4)), digits, letters);
}

function byteClass(wire) {
  const offset = shown.toPlain(wire);
  const { body, trailer } = shown.recordAt(wire);
  const finding = shown.findings.find((found) => found.offset === offset);
  return [
    (node.wire ? holds(node.wire, wire) : holds(node.plain, offset)) && "on",
    offset < 0 && (holds([body, trailer], wire) ? "other" : "frame"),
    wire === cursor && "cursor",
    finding && `mark ${finding.level}`,
  ].filter(Boolean).join(" ");
}

const plain = new Rows(byId("plain"), 20, (row) =>
  hexRow(row, shown.plain, (at) => shown.toWire(at)));
const wire = new Rows(byId("wire"), 20, (row) =>
  hexRow(row, shown.stream.subarray(...shown.span), (at) => shown.span[0] + at));

function selectMessage(index) {
  shown = new Shown(index);
  const { name, sender, line, epoch, hidden } = shown;
  const keys = { "": "in the clear", encrypted: "encrypted" }[epoch] ?? `${epoch} keys`;
  byId("title").textContent = name;
  byId("title").className = sender;
  byId("where").textContent = `from the ${sender}, line ${line}, ${keys}`;
  byId("bytes-pane").classList.toggle("both", epoch !== "" && !hidden);
  byId("plain-title").textContent = `Decrypted: ${counted(shown.plain.length, "byte")}`;
  byId("wire-title").textContent = `On the wire: ${counted(shown.span[1] - shown.span[0], "byte")}`;
  for (const rows of [tree, plain, wire]) rows.box.scrollTop = 0;
  select(shown.roots[0]);
  sequence.show(data.messages.length, index);
  sequence.box.setAttribute("aria-activedescendant", `option-${index}`);
}

function select(chosen, at = chosen.wire ? chosen.wire[0] : shown.toWire(chosen.plain[0])) {
  [node, cursor] = [chosen, at];
  for (let above = node.parent; above; above = above.parent) above.open = true;
  nodes = shown.visibleNodes();
  const row = (offset) => Math.floor(Math.max(0, offset) / ROW_BYTES);
  const rows = (size) => Math.ceil(size / ROW_BYTES);
  tree.show(nodes.length, nodes.indexOf(node));
  tree.box.setAttribute("aria-activedescendant", `treeitem-${nodes.indexOf(node)}`);
  plain.show(rows(shown.plain.length), row(shown.toPlain(cursor)));
  wire.show(rows(shown.span[1] - shown.span[0]), row(cursor - shown.span[0]));
  describe();
}

function describe() {
  const [start, end] = node.wire ?? node.plain;
  let named = node;
  while (!named.name) named = named.parent;
  const name = node.name || `${named.name} ${node.number}`;
  // What is read out of a certificate has no bytes of its own.
  const derived = node.parent?.children.length > 1 && `${node.plain}` === `${node.parent.plain}`;
  const size = derived && !node.wire ? "" : ` takes ${counted(end - start, "byte")}`;
  byId("about").replaceChildren(
    ...shown.findings.filter((finding) => finding.node === node)
      .map((finding) => element("span", finding.level, finding.text)),
    element("span", "", element("b", "", name), `${size}. `, explain(named.name)),
    element("code", "", node.value),
  );
  const [flowStart, flow] = data.flows[shown.sender].findLast(([first]) => first <= cursor);
  byId("position").textContent = `flow ${flow}, offset ${hex(cursor - flowStart, 8)}`;
}

function selectWire(at) {
  select(shown.nodeAtWire(at), at);
}

// A record may hold other messages too.
function clickWire(at) {
  const owns = ({ sender, pieces }) =>
    sender === shown.sender && pieces.some((piece) => holds(piece.slice(-2), at));
  const owner = data.messages.findIndex(owns);
  if (owner >= 0 && owner !== shown.index) selectMessage(owner);
  selectWire(at);
}

function fold(target, open) {
  target.open = open && target.children.length > 0;
  select(target);
}

function showFinding(finding) {
  selectMessage(finding.message);
  select(finding.node, shown.toWire(finding.offset));
}

sequence.onClick(selectMessage);
sequence.onKeys(1, () => shown.index, () => data.messages.length, selectMessage);
tree.onKeys(1, () => nodes.indexOf(node), () => nodes.length, (index) => select(nodes[index]));
tree.onClick((index, target) => {
  const toggles = target.className === "twist" || nodes[index] === node;
  fold(nodes[index], toggles ? !nodes[index].open : true);
});
tree.box.addEventListener("keydown", (event) => {
  if (event.altKey || event.metaKey) return;
  if (event.key === "ArrowRight") node.open ? select(node.children[0] ?? node) : fold(node, true);
  else if (event.key === "ArrowLeft") node.open ? fold(node, false) : select(node.parent ?? node);
  else if (event.key === "Enter" || event.key === " ") fold(node, !node.open);
  else return;
  event.preventDefault();
});
const selectPlain = (at) => selectWire(shown.toWire(at));
plain.onClick(selectPlain);
plain.onKeys(ROW_BYTES, () => shown.toPlain(cursor), () => shown.plain.length, selectPlain);
wire.onClick((at) => clickWire(shown.span[0] + at));
wire.onKeys(ROW_BYTES, () => cursor - shown.span[0], () => shown.span[1] - shown.span[0], (at) =>
  selectWire(shown.span[0] + at));

byId("verdict").append(
  element("b", data.status, data.status),
  element("b", data.outcome, data.outcome),
  ...data.facts.map((fact) => element("span", "", fact)),
);
for (const finding of data.findings) {
  const label = finding.line ? `${finding.level} at line ${finding.line}` : finding.level;
  const button = element("button", finding.level, element("b", "", label));
  button.append(element("span", "", finding.text));
  button.disabled = finding.message === undefined;
  button.addEventListener("click", () => showFinding(finding));
  byId("findings").append(element("li", "", button));
}
byId("secrets").firstChild.textContent = counted(data.secrets.length, "secret");
for (const entry of data.secrets) {
  const line = element("dt", "", entry.join(" "));
  byId("secrets").lastChild.append(line, element("dd", "", explain(entry[0])));
}
byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.className = (root.className || system) === "dark" ? "light" : "dark";
});

const cause = data.findings.find(({ level, message }) => level === "error" && message >= 0);
if (cause) showFinding(cause);
else if (data.messages.length) selectMessage(0);
