// A message, its fields and its records. Every position comes from the data: no layout is known here.
// A byte has up to two offsets: `plain` in its message, and `wire` in its sender's stream. One that
// it lacks is null.

const OPEN_UP_TO = 40;
const GROUP_SIZE = 100;

const streams = { client: atob(data.streams.client), server: atob(data.streams.server) };
const findingsByMessage = Map.groupBy(data.findings, (finding) => finding.message);

// A piece is the part of a record that belongs to one message. The `unsent` bytes of the message
// that follow it are in no record.
const records = data.records.map(([start, end, layout]) => (
  { start, end, layout: data.layouts[layout], pieces: [] }
));
const piecesByMessage = data.messages.map(({ pieces }, message) => {
  let size = 0;
  return pieces.map(([number, start, end, unsent = 0]) => {
    const piece = { message, record: records[number], wire: [start, end], offset: size, unsent };
    size += end - start + unsent;
    piece.record.pieces.push(piece);
    return piece;
  });
});

// In the order of the stream, which need not be that of the message's pieces.
function recordsOf(index) {
  const distinct = new Set(piecesByMessage[index].map((piece) => piece.record));
  return [...distinct].sort((a, b) => a.start - b.start);
}

// The field arrays at the top of a message's tree: the message's own, then one for each record.
// The offsets in a record's array count from `base`.
function topFields(index, size) {
  const { name, fields } = data.messages[index];
  const framed = recordsOf(index).filter((record) => record.layout);
  return [
    { field: [name, "", 0, size, fields], base: null },
    ...framed.map((record) => ({ field: record.layout, base: record.start })),
  ];
}

// A row of the tree. `fields` are the fields within it. `children` are the rows below it: the same,
// unless there are so many that they are put into groups.
function fieldNode([name, text, start, end, inner, form, value], base) {
  const range = base === null ? { plain: [start, end] } : { wire: [base + start, base + end] };
  const node = { name, text, form, value, ...range };
  adopt(node, inner.map((field) => fieldNode(field, base)));
  node.hasCertificate = name === "sha256" || node.fields.some((field) => field.hasCertificate);
  node.open = (name === "extensions" || node.hasCertificate) && inner.length <= OPEN_UP_TO;
  return node;
}

// Gives each field a `key` that no sibling has, for the page's address.
function adopt(owner, fields) {
  const seen = new Map();
  fields.forEach((field, index) => {
    const count = (seen.get(field.name) ?? 0) + 1;
    seen.set(field.name, count);
    const key = count === 1 ? field.name : `${field.name}*${count}`;
    Object.assign(field, { owner, number: index + 1, key: field.name ? key : `${index + 1}` });
  });
  owner.fields = fields;
  group(owner, fields);
}

// However long a list is, opening one row shows at most GROUP_SIZE more.
function group(parent, fields) {
  let size = 1;
  while (fields.length > size * GROUP_SIZE) size *= GROUP_SIZE;
  parent.children = size === 1 ? fields : Array.from(
    { length: Math.ceil(fields.length / size) },
    (_, index) => groupNode(fields.slice(index * size, (index + 1) * size)),
  );
  for (const child of parent.children) child.parent = parent;
}

function groupNode(fields) {
  const [first, last] = [fields[0], fields.at(-1)];
  const space = first.plain ? "plain" : "wire";
  const range = [first[space][0], last[space][1]];
  const label = `#${first.number} to #${last.number}`;
  const node = { name: "", text: "", label, fields, owner: first.owner, [space]: range };
  group(node, fields);
  return node;
}

class Message {
  constructor(index) {
    const { sender, name, line, epoch, hidden, original, bytes } = data.messages[index];
    Object.assign(this, { index, sender, name, line, epoch, hidden, original, bytes: atob(bytes) });
    this.stream = streams[sender];
    this.pieces = piecesByMessage[index];
    this.records = recordsOf(index);
    // A message that was rebuilt from what was sent cannot be matched with it byte for byte.
    const last = this.pieces.at(-1);
    this.matchesWire = last.offset + last.wire[1] - last.wire[0] + last.unsent === this.bytes.length;

    // The dump of the wire shows the records one after another, without what lies between them.
    this.wireSize = 0;
    this.dumped = this.records.map((record) => {
      const position = this.wireSize;
      this.wireSize += record.end - record.start;
      return { record, position };
    });

    const [own, ...framed] = topFields(index, this.bytes.length)
      .map(({ field, base }) => fieldNode(field, base));
    this.root = Object.assign(own, { open: true });
    this.top = {};
    adopt(this.top, framed); // only the records are numbered and grouped
    Object.assign(own, { owner: this.top, parent: this.top, key: name });
    this.top.fields = [own, ...this.top.fields];
    this.top.children = [own, ...this.top.children];

    this.findings = (findingsByMessage.get(index) ?? []).map((finding) => (
      { ...finding, node: this.nodeSpanning(finding.range) }
    ));
    for (const finding of this.findings) finding.node.finding ??= finding;
  }

  dumpedAt(wire) {
    return this.dumped[lastUpTo(this.dumped, ({ record }) => record.start, wire)];
  }

  toPosition(wire) {
    const { record, position } = this.dumpedAt(wire);
    return holds([record.start, record.end], wire) ? position + wire - record.start : null;
  }

  fromPosition(at) {
    const { record, position } = this.dumped[lastUpTo(this.dumped, (item) => item.position, at)];
    return record.start + at - position;
  }

  // The piece that holds a byte: this message's if it has one there, or else another's, or none.
  pieceAt(wire) {
    const holders = this.dumpedAt(wire).record.pieces.filter((piece) => holds(piece.wire, wire));
    return holders.find((piece) => piece.message === this.index) ?? holders[0];
  }

  byteAtWire(wire) {
    const piece = this.pieceAt(wire);
    const isOwn = this.matchesWire && piece?.message === this.index;
    return { wire, plain: isOwn ? piece.offset + wire - piece.wire[0] : null };
  }

  byteAt(plain) {
    if (!this.bytes) return { plain: null, wire: this.records[0].start };
    plain = Math.min(plain, this.bytes.length - 1); // an empty field may end the message
    const piece = this.pieces[lastUpTo(this.pieces, ({ offset }) => offset, plain)];
    const wire = piece.wire[0] + plain - piece.offset;
    return { plain, wire: this.matchesWire && holds(piece.wire, wire) ? wire : null };
  }

  firstByte(node) {
    return node.wire ? this.byteAtWire(node.wire[0]) : this.byteAt(node.plain[0]);
  }

  // The innermost field that has the byte to itself.
  nodeAt({ plain, wire }) {
    if (plain === null && this.pieceAt(wire)?.message === this.index) return this.root;
    const [space, at] = plain === null ? ["wire", wire] : ["plain", plain];
    let node = this.top;
    for (;;) {
      const holders = node.fields.filter((field) => field[space] && holds(field[space], at));
      if (holders.length === 0 || (holders.length > 1 && node !== this.root)) break;
      node = holders[0];
    }
    return node === this.top ? this.root : node;
  }

  // The outermost field with just these bounds, or else the innermost that includes them.
  nodeSpanning([start, end]) {
    const includes = ({ plain }) => plain[0] <= start && end <= plain[1];
    const matches = ({ plain }) => plain[0] === start && plain[1] === end;
    let node = this.root;
    while (!matches(node) && node.fields.some(includes)) {
      node = node.fields.find(matches) ?? node.fields.find(includes);
    }
    return node;
  }

  bytesOf(node) {
    return node.wire ? this.stream.slice(...node.wire) : this.bytes.slice(...node.plain);
  }

  // A field's value, without its length, up to `most` bytes. A list or structure has a line for each
  // of its fields.
  textOf(node, most = Infinity) {
    if (node.form) {
      const { value } = node;
      const own = this.bytesOf(node);
      const bytes = typeof value === "string" ? atob(value) : own.slice(own.length - value);
      return (node.form === "text" ? escaped : hexOf)(bytes.slice(0, most));
    }
    return node.fields.length ? node.fields.map((field) => this.outline(field)).join("\n") : node.text;
  }

  outline(node) {
    const value = this.textOf(node);
    if (node.form || !node.fields.length) return node.name ? `${node.name}: ${value}` : value;
    return `${node.name || `#${node.number}`}:\n${value.replace(/^/gm, "  ")}`;
  }
}
